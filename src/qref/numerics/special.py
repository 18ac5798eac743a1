"""The rules for NaN and for the two zeros."""

import numpy as np

from qref.errors import QrefError
from qref.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, Array, as_dtype, bits_of

_QUIET_NAN_BITS = {
    np.dtype(np.float64): 0x7FF8_0000_0000_0000,
    FLOAT32: 0x7FC0_0000,
    FLOAT16: 0x7E00,
    BFLOAT16: 0x7FC0,
}


def quiet_nan(dtype: object) -> Array:
    """The one NaN that a computation in `dtype` may produce: positive, quiet, no payload."""
    target = as_dtype(dtype)
    if target not in _QUIET_NAN_BITS:
        raise QrefError(f"{target} has no quiet NaN: only floats of 16 bits or more have one")
    return np.array(_QUIET_NAN_BITS[target], f"u{target.itemsize}").view(target)


def unify_nans(values: Array) -> Array:
    """Replace every NaN by `quiet_nan`, because no two processors agree on payloads."""
    with np.errstate(invalid="ignore"):  # a signalling NaN is input like any other
        is_nan = np.isnan(values)
    return np.where(is_nan, quiet_nan(values.dtype), values) if is_nan.any() else values


def maximum(left: Array, right: Array) -> Array:
    """The larger of each pair, of one dtype. -0 is below +0, and a NaN on either side wins."""
    if left.dtype != right.dtype:
        raise QrefError(f"maximum takes arrays of one dtype, not {left.dtype} and {right.dtype}")
    with np.errstate(invalid="ignore"):
        larger = np.where((left > right) | np.isnan(left), left, right)
        # Equal values differ at most in the sign of zero, which AND clears unless both have it.
        common_bits = np.asarray(bits_of(left) & bits_of(right)).view(left.dtype)
        return unify_nans(np.where(left == right, common_bits, larger))
