"""Decoding KV caches and attending over them, in the interpreter."""

import numpy as np
import pytest
import torch
from support.attention_calls import ragged
from support.helpers import assert_same_bytes
from support.on_device import to_host

import qref
import qref_triton
from qref.formats import CACHE_FORMATS, find_format
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32

pytestmark = pytest.mark.usefixtures("interpreted")


def random_cache(format, shape):
    """Uniformly random bytes, so scales include subnormals, infinities and NaN."""
    format, rng = find_format(format), np.random.default_rng(0)
    parts = {
        name: np.frombuffer(rng.bytes(dtype.itemsize * int(np.prod(axes))), dtype).reshape(axes)
        for name, (dtype, axes) in format.parts(shape).items()
    }
    return qref.QTensor(
        format, shape, parts | ({"scale": np.float32(0.3)} if format.shared else {})
    )


@pytest.mark.parametrize("format", CACHE_FORMATS, ids=str)
def test_dequantize(format):
    w = random_cache(format, (2, 2304))
    dtype = (FLOAT16, FLOAT32, BFLOAT16)[CACHE_FORMATS.index(format) % 3]
    assert_same_bytes(qref_triton.dequantize(w, dtype), qref.dequantize(w, dtype))


@pytest.mark.parametrize(("format", "width"), [("kv.e5m2", 13), ("kv.exl3_q5", 96)])
def test_gather_from_a_prepared_cache(format, width):
    w = random_cache(format, (5, width))
    prepared, expected = qref_triton.prepare(w), qref.gather(w, [4, 0, 0])
    expected[1] = np.nan
    assert qref_triton.prepare(prepared) is prepared
    assert_same_bytes(to_host(qref_triton.gather(prepared, torch.tensor([4, 5, 0]))), expected)


def test_an_empty_cache():
    assert qref_triton.dequantize(random_cache("kv.exl2_q4", (0, 64))).shape == (0, 64)


def test_parts_with_gaps_are_refused():
    parts = qref_triton.prepare(random_cache("kv.exl3_q4", (4, 32))).parts
    w = qref.QTensor("kv.exl3_q4", (2, 32), {name: parts[name][::2] for name in parts}, "k")
    with pytest.raises(qref.QrefError, match="'k': codes must be contiguous"):
        qref_triton.dequantize(w)


@pytest.mark.parametrize(
    ("keys", "values", "sizes", "arithmetic", "page_size"),
    [
        ("kv.exl2_q8", "kv.exl2_q4", (128, 64), "ieee", None),
        ("kv.exl2_q4", "kv.exl3_q3", (192, 96), "sm90", 4),
        ("kv.exl3_q6", "kv.e4m3", (96, 24), "sm90", None),
        ("kv.e5m2", "kv.exl2_fp8", (40, 16), "ieee", 4),
    ],
)
def test_attention(keys, values, sizes, arithmetic, page_size):
    call = ragged([2, 1], [9, 3], heads=(2, 2), sizes=sizes, page_size=page_size)
    for name, format in (("k", keys), ("v", values)):
        scale = 0.3 if find_format(format).shared else None
        call[name] = qref.quantize(call[name], format, scale=scale)
    expected = qref.attention(**call, arithmetic=arithmetic)
    assert np.isfinite(expected).all()
    assert_same_bytes(qref_triton.attention(**call, arithmetic=arithmetic), expected)
