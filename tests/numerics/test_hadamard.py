import numpy as np
from support.helpers import assert_same_bytes

from qref.numerics import unify_nans
from qref.numerics.hadamard import butterflies


@np.errstate(over="ignore", invalid="ignore")
def test_float16_butterflies_are_float16_sums_and_differences():
    """Every value meets random ones, and ones near itself, which cancel and tie."""
    every = np.tile(np.arange(2**16, dtype=np.uint16), 8)
    noise = np.random.default_rng(0).integers(0, 2**16, len(every), np.uint16)
    others = every ^ (noise >> np.arange(8, dtype=np.uint16).repeat(2**16) * 2)
    a, b = every.view(np.float16), others.view(np.float16)
    c, d = b[::-1], a
    expected = [(a + b) + (c + d), (a - b) + (c - d), (a + b) - (c + d), (a - b) - (c - d)]
    values = np.stack([a, b, c, d], axis=1)
    assert_same_bytes(butterflies(values, (1, 2)), unify_nans(np.stack(expected, axis=1)))
    assert_same_bytes(butterflies(values[:, :2], (1,)), unify_nans(np.stack([a + b, a - b], 1)))
