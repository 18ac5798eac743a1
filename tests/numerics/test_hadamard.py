import numpy as np
import pytest
from support.helpers import assert_same_bytes

from qref.numerics import unify_nans
from qref.numerics.hadamard import butterflies, float16_butterflies


@pytest.mark.parametrize("transform", [butterflies, float16_butterflies])
@np.errstate(over="ignore", invalid="ignore")
def test_float16_butterflies_are_float16_sums_and_differences(transform):
    """Every value meets random ones, and ones near itself, which cancel and tie."""
    every = np.tile(np.arange(2**16, dtype=np.uint16), 8)
    noise = np.random.default_rng(0).integers(0, 2**16, len(every), np.uint16)
    others = every ^ (noise >> np.arange(8, dtype=np.uint16).repeat(2**16) * 2)
    a, b = every.view(np.float16), others.view(np.float16)
    c, d = b[::-1], a
    expected = [(a + b) + (c + d), (a - b) + (c - d), (a + b) - (c + d), (a - b) - (c - d)]
    values = np.stack([a, b, c, d], axis=1)
    for strides, columns in (((1,), [a + b, a - b, c + d, c - d]), ((1, 2), expected)):
        actual = unify_nans(transform(values, strides))
        assert_same_bytes(actual, unify_nans(np.stack(columns, axis=1)))
