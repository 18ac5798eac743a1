import struct
import tracemalloc

import numpy as np
import pytest
import torch
from oracles import ggml
from support.helpers import FORMATS, assert_same_bytes, random_tensor

import qref
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32, FLOATS, bits_of, unify_nans


def plain(name, values):
    return qref.QTensor(name, values.shape, {"data": values})


@pytest.mark.parametrize("name", ["q4_k", "q5_1", "q8_k", "mxfp4", "f16", "bf16", "f8_e4m3"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_results_are_ggmls_float32_rounded_once_by_torch(name, dtype):
    w = random_tensor(name, (64, 1024))
    actual = qref.dequantize(w, dtype)
    rounded = torch.from_numpy(ggml.dequantize(w)).to(dtype).view(torch.int16).numpy()
    copied = w.format.block_size == 1 and w.format.dtype == actual.dtype  # its NaNs keep their bits
    expected = unify_nans(rounded.view(actual.dtype))
    assert_same_bytes(unify_nans(actual) if copied else actual, expected)


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_slicing_does_not_show(format, monkeypatch):
    w = random_tensor(format, (2, 3, 5 * format.block_size))
    whole = [qref.dequantize(w, dtype) for dtype in format.output_dtypes]
    for limit in (1, 2 * format.block_size, 4 * w.width):
        monkeypatch.setattr("qref.ops.dequantize._SLICE", limit)
        for expected in whole:
            assert_same_bytes(qref.dequantize(w, expected.dtype), expected)


def test_one_very_wide_row_needs_little_beyond_its_result():
    w = random_tensor("q6_k", (2**23 + 256,))
    tracemalloc.start()
    values = qref.dequantize(w)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - values.nbytes < values.nbytes / 8
    assert_same_bytes(values, unify_nans(ggml.dequantize(w)))


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_empty_and_strided_tensors(format):
    for shape in [(0, format.block_size), (3, 0), (2, 0, format.block_size), (0,)]:
        for dtype in format.output_dtypes:
            values = qref.dequantize(random_tensor(format, shape), dtype)
            assert (values.shape, values.dtype) == (shape, dtype)
    w = random_tensor(format, (6, 2 * format.block_size))
    for data in (w.parts["data"][::-2], np.asfortranarray(w.parts["data"][::-2])):
        strided = qref.QTensor(format, (3, w.width), {"data": data})
        assert_same_bytes(qref.dequantize(strided), qref.dequantize(w)[::-2])


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_integers_keep_their_type_and_value(bits):
    limits = np.iinfo(f"int{bits}")
    values = np.array([[limits.min, -1], [limits.max - 1, limits.max]], limits.dtype)
    assert_same_bytes(qref.dequantize(plain(f"i{bits}", values)), values)
    assert_same_bytes(qref.gather(plain(f"i{bits}", values), [1, 0]), values[::-1])


def test_wide_numbers_are_rounded_once():
    # Each lies just above a tie that a first rounding would put it on.
    integer = plain("i64", np.array([2**60 + 2**36 + 1]))
    assert qref.dequantize(integer, FLOAT32).tolist() == [2**60 + 2**37]
    double = plain("f64", np.array([1 + 2**-11 + 2**-40]))
    assert qref.dequantize(double, FLOAT16).tolist() == [1 + 2**-10]


@pytest.mark.parametrize(
    ("name", "dtype"), [("f32", FLOAT32), ("f16", FLOAT16), ("bf16", BFLOAT16)]
)
def test_the_stored_dtype_gives_a_copy_with_every_nan_intact(name, dtype):
    stored = np.full((2, 4 * dtype.itemsize), 0xFF, np.uint8).view(dtype)
    values = qref.dequantize(plain(name, stored), dtype)
    assert_same_bytes(values, stored)
    assert values.flags.writeable and not np.shares_memory(values, stored)


@pytest.mark.parametrize(
    ("dtype", "nan"), list(zip(FLOATS, [0x7FC00000, 0x7E00, 0x7FC0], strict=True))
)
def test_a_computed_nan_is_the_quiet_one(dtype, nan):
    infinity_times_zero = struct.pack("<e32x", np.inf)
    w = qref.QTensor("q8_0", (32,), {"data": infinity_times_zero})
    assert set(bits_of(qref.dequantize(w, dtype)).tolist()) == {nan}


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_gather_is_indexing(format):
    w = random_tensor(format, (5, 2 * format.block_size))
    for dtype in format.output_dtypes:
        whole = qref.dequantize(w, dtype)
        for ids in (4, [], [3, 3, 0], np.array([[1, 4], [0, 1]], np.uint8)):
            assert_same_bytes(qref.gather(w, ids, dtype), whole[np.asarray(ids, int)])


W = qref.QTensor("q8_0", (2, 32), {"data": bytes(68)}, name="w")


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (qref.dequantize, [np.zeros(2)], "expected a QTensor, not ndarray"),
        (qref.dequantize, [W, np.float64], "tensor 'w': q8_0 does not decode to float64"),
        (qref.dequantize, [W, "flaot"], "tensor 'w': 'flaot' is not a dtype"),
        (qref.dequantize, [W, "f16"], "write float16"),
        (qref.gather, [W, [0], np.int8], "tensor 'w': q8_0 does not decode to int8"),
        (qref.gather, [W, [0, 2]], "tensor 'w': row id 2 is outside its 2 rows"),
        (qref.gather, [W, [-1]], "row id -1 is outside"),
        (qref.gather, [W, np.array([2**64 - 1], np.uint64)], "is outside"),
        (qref.gather, [W, [0.0]], "row ids must be integers, not float64"),
        (qref.gather, [W, [[0], [0, 1]]], "tensor 'w': row ids must be a rectangular array"),
        (qref.gather, [W, [True]], "row ids must be integers, not bool"),
        (qref.gather, [random_tensor("f32", (2, 2, 2)), [0]], "expected a matrix"),
    ],
)
def test_bad_arguments(function, arguments, message):
    with pytest.raises(qref.QrefError, match=message):
        function(*arguments)
