import copy
import dataclasses
import pickle
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import assert_same_bytes, random_tensor

import qref
from qref.formats import find_format
from qref.formats.selection import select, slices

RAW = random_tensor("q4_0", (2, 3, 64)).parts["data"]


@pytest.mark.parametrize(
    "data",
    [
        RAW.tobytes(),
        bytearray(RAW.tobytes()),
        memoryview(RAW.tobytes()),
        RAW.reshape(-1),
        RAW.view(np.int8),
        find_format("q4_0").parse(RAW),
    ],
    ids=["bytes", "bytearray", "memoryview", "flat", "int8", "records"],
)
def test_data_in_any_form_becomes_rows_of_bytes(data):
    w = qref.QTensor("Q4_0", [2, np.int64(3), 64], {"data": data}, name="w")
    assert (w.shape, w.rows, w.width, w.nbytes) == ((2, 3, 64), 6, 64, 216)
    assert repr(w) == "<QTensor 'w' q4_0 [2, 3, 64]>"
    assert_same_bytes(w.parts["data"], RAW)


def test_rows_of_a_larger_array_are_not_copied():
    values = np.arange(24, dtype=np.float32).reshape(4, 6)
    w = qref.QTensor("f32", (2, 3), {"data": values[::2, 1:4]})
    assert np.shares_memory(w.parts["data"], values)
    assert_same_bytes(qref.dequantize(w), values[::2, 1:4])


def test_a_transposed_array_is_read_in_its_logical_order():
    values = np.arange(6, dtype=np.float32).reshape(2, 3).T
    assert_same_bytes(qref.dequantize(qref.QTensor("f32", (3, 2), {"data": values})), values)


def test_it_can_be_pickled_and_copied():
    w = qref.QTensor("q4_0", (2, 3, 64), {"data": RAW}, name="w")
    for twin in (pickle.loads(pickle.dumps(w)), copy.deepcopy(w)):
        assert (twin.format, twin.shape, twin.name) == (w.format, w.shape, w.name)
        assert_same_bytes(twin.parts["data"], RAW)
        assert not np.shares_memory(twin.parts["data"], RAW)


def test_it_is_frozen():
    w = random_tensor("f32", (1,))
    with pytest.raises(dataclasses.FrozenInstanceError):
        w.shape = (2,)
    with pytest.raises(TypeError):
        w.parts["data"] = b""


@pytest.mark.parametrize(
    ("format", "shape", "parts", "cause"),
    [
        ("q4k", (256,), {"data": b""}, "unknown format 'q4k': did you mean q4_k?"),
        ("q4_k", (1, 29568), {"data": b""}, "a row of 29568 values is no multiple"),
        ("q4_k", (256,), {"data": bytes(143)}, "takes 144 bytes, but the data has 143"),
        ("q4_k", (256,), bytes(144), "the parts of q4_k are one array"),
        ("q4_k", (256,), {"qs": bytes(144)}, "the parts of q4_k are one array"),
        ("q4_k", (256,), {"data": [0] * 144}, "must be bytes or an array, not list"),
        ("bf16", (2,), {"data": np.zeros(2, np.float16)}, "must be bfloat16 or uint8, not float16"),
        ("f32", (2,), {"data": np.zeros(2, ">f4")}, "must be float32 or uint8, not >f4"),
        ("q8_0", (32,), {"data": np.zeros(17, np.float16)}, "must be uint8, not float16"),
        (np.ones((9, 9)), (1,), {"data": b""}, "a format is a name such as 'q4_k', not ndarray"),
        ("f32", np.ones((9, 9)), {"data": b""}, "a sequence of integers"),
        ("f32", (1,) * 65, {"data": bytes(4)}, "65 axes is past the limit of 64"),
        ("f32", (), {"data": bytes(4)}, "at least one axis"),
        ("f32", (-1, -1), {"data": bytes(4)}, "no negative one"),
        ("f32", (1.0,), {"data": bytes(4)}, "a sequence of integers"),
        ("f32", (0, 2**60), {"data": b""}, "past the limit"),
    ],
)
def test_bad_input_names_the_tensor_and_the_cause(format, shape, parts, cause):
    with pytest.raises(qref.QrefError, match=f"^tensor 'w': .*{re.escape(cause)}.*$"):
        qref.QTensor(format, shape, parts, name="w")


@given(st.integers(0, 5), st.integers(0, 5), st.integers(1, 400))
def test_slices_cover_the_tensor_in_order_within_the_limit(rows, blocks, limit):
    w = random_tensor("q8_0", (rows, 32 * blocks))
    pieces = [select(w, *where) for where in slices(w, limit)]
    assert b"".join(p.parts["data"].tobytes() for p in pieces) == w.parts["data"].tobytes()
    assert all(0 < p.rows * p.width <= max(limit, 32) for p in pieces)
