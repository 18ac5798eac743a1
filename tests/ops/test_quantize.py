import numpy as np
import pytest
from helpers import BLOCK_FORMATS, assert_same_bytes
from oracles import ggml

import qref
from qref.numerics import FLOATS

ENCODED = [format for format in BLOCK_FORMATS if format.encode]


def assert_bytes_are_ggmls(x, format):
    data = qref.quantize(x, format).parts["data"]
    name = f"quantize_row_{ggml.library().ggml_type_name(format.ggml_type).decode()}_ref"
    values = np.ascontiguousarray(x, np.float32)
    assert_same_bytes(data, ggml.call_row_function(name, values, np.zeros_like(data), x.size))


@pytest.mark.parametrize("format", ENCODED, ids=str)
class TestAgainstGgml:
    @pytest.mark.parametrize("dtype", FLOATS, ids=str)
    def test_every_magnitude(self, format, dtype):
        powers = np.arange(-152, 10).repeat(4)[:, None]
        x = np.ldexp(np.random.default_rng(0).standard_normal((len(powers), 512)), powers)
        assert_bytes_are_ggmls(x.astype(dtype), format)

    def test_ties_and_equal_extremes(self, format):
        x = np.random.default_rng(1).integers(-253, 254, (64, 256)).astype(np.float32) / 2
        x[:, 3::32], x[:, 9::32] = 127, -127
        x[1], x[2], x[3, 0] = 0, -0.0, np.nextafter(np.float32(0.5), np.float32(0))
        assert_bytes_are_ggmls(np.concatenate([x, -x]), format)

    def test_strided_input_with_leading_axes(self, format):
        x = np.random.default_rng(2).standard_normal((512, 3, 2), np.float32).T[..., ::2]
        assert qref.quantize(x, format).shape == (2, 3, 256)
        assert_bytes_are_ggmls(x, format)


def test_the_largest_values_that_fit():
    for name, size in (("q8_0", 65519 * 127), ("q8_1", 2047), ("q8_k", 3.4e38)):
        assert_bytes_are_ggmls(np.full(256, size, np.float32), qref.formats.find_format(name))


@pytest.mark.parametrize("shape", [(0, 256), (3, 0)])
def test_empty(shape):
    assert qref.quantize(np.zeros(shape, np.float32), "q8_k").shape == shape


@pytest.mark.parametrize(
    ("format", "value", "message"),
    [
        ("q8_0", np.nan, r"x\[200, 40\] is nan"),
        ("q8_k", -np.inf, r"x\[200, 40\] is -inf"),
        ("q8_0", 65520 * 127, r"block at x\[200, 32\] is too large for q8_0: its d \(scale\)"),
        ("q8_1", 3000, r"block at x\[200, 32\] is too large for q8_1: its s "),
    ],
)
def test_values_that_cannot_be_stored(format, value, message):
    x = np.ones((300, 256), np.float32)
    x[200, 40:64] = value
    with pytest.raises(qref.QrefError, match=message):
        qref.quantize(x, format)


@pytest.mark.parametrize(
    ("x", "format", "message"),
    [
        (np.ones(256, np.float32), "q4_k", "q4_k has no encoder: the choices are q8_0, q8_1, q8_k"),
        (np.ones(256, np.float32), "f16", "f16 has no encoder"),
        (np.ones((2, 48), np.float32), "q8_0", "48 values is no multiple"),
        (np.ones(32), "q8_0", "not float64"),
        (np.array(1, np.float32), "q8_0", "at least one axis"),
        ([1.0] * 32, "q8_0", "not list"),
    ],
)
def test_bad_arguments(x, format, message):
    with pytest.raises(qref.QrefError, match=message):
        qref.quantize(x, format)
