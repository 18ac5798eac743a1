import json

import numpy as np
import pytest
from support.helpers import assert_same_bytes

import qref
from qref.conformance import select_cases
from qref.conformance.case import Call
from qref.conformance.directory.calls import read_call, write_call

KINDS = [
    "dequantize/q4_k/bfloat16/strided",
    "dequantize/q4_0/float32/no-columns",
    "dequantize/gptq*/float16/one-*",
    "dequantize/bnb*/float16/one-*",
    "dequantize/kv.*/float32/one-block",
    "gather/q8_0/float32/strided",
    "matmul/q8_0/ieee/fused*",
    "rope/*/float32/first",
    "rope/half/float16/strided*",
    "norm/*/bfloat16/ordinary",
    "add_norm/rounded/*/strided*",
    "glu/silu/*/fused*",
    "scale/*/float32/ordinary",
    "route/*/float32/ordinary",
    "experts/q4_k/ieee/shared-gated",
    "experts/q4_k/ieee/gpt-oss",
    "quantize/q4_0/weighted/strided",
    "attention/grouped/ieee/strided-extend",
]


def stored(call, folder):
    return json.loads(json.dumps(write_call(call, folder), allow_nan=False))


@pytest.mark.parametrize("pattern", KINDS)
def test_a_call_comes_back_with_its_values_and_strides(pattern, tmp_path):
    for case in select_cases(pattern):
        call = case.build()
        back = read_call(stored(call, tmp_path), tmp_path)
        assert str(back) == str(call)
        assert list(back.inputs) == list(call.inputs)
        for array, original in zip(back.arrays().values(), call.arrays().values(), strict=True):
            assert_same_bytes(array, original)
            assert original.flags.c_contiguous or array.strides == original.strides


def test_a_file_holds_what_its_keys_say(tmp_path):
    x = np.arange(24, dtype=np.int16).reshape(4, 6)[::2, 1:5:2]
    record = stored(Call({"x": x}), tmp_path)
    assert (record["x.shape"], record["x.strides"], record["x.offset"]) == ([2, 2], [12, 2], 1)
    gaps = [-1] * 9
    on_disk = np.fromfile(tmp_path / record["x.file"], "<i2")
    assert on_disk.tolist() == [-1, 1, -1, 3, *gaps, 13, -1, 15]


@pytest.mark.parametrize("x", [np.arange(6.0)[::-1], np.broadcast_to(1.5, (2, 3)), np.array(2.0)])
def test_views_that_have_no_gaps_to_keep_are_written_dense(x, tmp_path):
    assert_same_bytes(read_call(stored(Call({"x": x}), tmp_path), tmp_path).inputs["x"], x)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x.file": "../x.bin"}, "leads out of"),
        ({"x.file": "inputs/none.bin"}, "is missing"),
        ({"x.file": 3}, "not a path"),
        ({"x.shape": [10**12]}, "has changed"),
        ({"x.shape": [-3]}, "not a list of counts"),
        ({"x.shape": [10**12, 3], "x.strides": [0, 1]}, "stride of 0"),
        ({"x.dtype": "object"}, "not the name of a type"),
        ({"norm.type": "Other"}, "unknown type"),
        ({"norm.colour": 1}, "colour"),
        ({"inputs": ["y"]}, "'y.type' is missing"),
    ],
)
def test_a_bad_record_is_refused(change, message, tmp_path):
    record = stored(Call({"x": np.ones(3, np.float32), "norm": qref.Norm()}), tmp_path)
    with pytest.raises(qref.QrefError, match=message):
        read_call(record | change, tmp_path)
