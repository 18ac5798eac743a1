"""What the suite's cases leave out of `quantize`: bad values, `out`, and the way into attention."""

import numpy as np
import pytest
from support.helpers import activations, assert_same_bytes
from support.on_device import OnDevice, to_device, to_host

import qref
from qref.numerics import FLOAT32

REFUSING = ["q8_0", "q4_1", "fp8-1x32", "ocp.mxfp4"]


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
@pytest.mark.parametrize("format", REFUSING)
def test_on_the_device_a_bad_value_spoils_its_block_alone(backend, format, bad):
    x = activations((3, 96), FLOAT32)
    expected = qref.dequantize(qref.quantize(x, format))
    x[1, 40], expected[1, 32:64] = bad, np.nan
    assert_same_bytes(qref.dequantize(OnDevice(backend).quantize(x, format)), expected)


def test_on_the_device_a_bad_value_spoils_the_matrix_whose_scale_it_shares(backend):
    x = activations((2, 3, 32), FLOAT32)
    expected = qref.dequantize(qref.quantize(x, "modelopt.nvfp4"))
    x[1, 2, 5], expected[1] = np.inf, np.nan
    assert_same_bytes(qref.dequantize(OnDevice(backend).quantize(x, "modelopt.nvfp4")), expected)


@pytest.mark.parametrize(("bad", "message"), [(np.nan, r"x\[1, 40\] is nan"), (1e8, "overflows")])
def test_from_the_host_a_bad_value_is_refused(backend, bad, message):
    x = activations((3, 96), FLOAT32)
    x[1, 40] = bad
    with pytest.raises(qref.QrefError, match=message):
        backend.quantize(x, "q8_0")


def test_a_search_is_refused_by_name(backend):
    with pytest.raises(qref.UnsupportedError, match="only the reference encodes q4_k"):
        backend.quantize(activations((1, 256)), "q4_k")


@pytest.mark.parametrize("format", ["q8_0", "kv.e4m3", "kv.exl3_q5"])
def test_tokens_are_appended_to_a_cache_in_place(backend, format):
    x, options = activations((5, 1, 96)), {"scale": 0.37} if format == "kv.e4m3" else {}
    expected = qref.quantize(x, format, **options)
    cache = backend.quantize(to_device(np.zeros_like(x)), format, **options).parts
    for tokens in (slice(0, 3), slice(3, 5)):
        parts = {name: part if name == "scale" else part[tokens] for name, part in cache.items()}
        out = qref.QTensor(format, x[tokens].shape, parts)
        assert backend.quantize(to_device(x[tokens]), format, out=out) is out
    for name, part in expected.parts.items():
        assert_same_bytes(to_host(cache[name]), part)


def test_attention_reads_what_quantize_left_on_the_device(backend):
    q, x = activations((1, 2, 64)), activations((70, 2, 64), seed=1)
    formats = ("kv.e4m3", "kv.exl2_q4")
    expected = qref.attention(q, *(qref.quantize(x, format) for format in formats))
    caches = [backend.quantize(to_device(x), format) for format in formats]
    assert_same_bytes(to_host(backend.attention(to_device(q), *caches)), expected)
