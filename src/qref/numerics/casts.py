"""Conversion to float32, float16 and bfloat16, with exactly one rounding."""

from functools import cache

import numpy as np

from qref.errors import QrefError
from qref.numerics.dtypes import FLOAT16, FLOAT32, FLOATS, Array, DType, as_dtype, bits_of
from qref.numerics.special import unify_nans


def cast(values: Array, dtype: object) -> Array:
    """Round floats or signed integers once, to the nearest `dtype` value, ties to even.

    Overflow gives infinity, subnormals and the sign of zero are kept, and every NaN becomes
    the quiet NaN. Values that already have `dtype` are returned as they are, NaN bits included.
    """
    target = as_dtype(dtype)
    if values.dtype == target:
        return values
    if target not in FLOATS:
        raise QrefError(f"cannot cast to {target}: the choices are float32, float16 and bfloat16")
    with np.errstate(over="ignore", invalid="ignore"):
        single = _to_float32(values, final=target == FLOAT32)
        return unify_nans(single.astype(target, copy=False))


def _to_float32(values: Array, final: bool) -> Array:
    """float32 values, rounded to nearest if `final` and otherwise fit to be rounded again."""
    if values.dtype == FLOAT32:
        return values
    if values.dtype == FLOAT16 or values.dtype.itemsize == 1:
        return np.asarray(_every_value(values.dtype).take(bits_of(values)))
    if values.dtype.itemsize == 2:
        return values.astype(np.float32)  # exact
    double = (
        _int64_to_odd_float64(values) if values.dtype == np.int64 else values.astype(np.float64)
    )
    return double.astype(np.float32) if final else _float64_to_odd_float32(double)


@cache
def _every_value(dtype: DType) -> Array:
    """The exact float32 value of each bit pattern. Looking up is faster than NumPy's widening."""
    patterns = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}")
    return patterns.view(dtype).astype(np.float32)


# Rounding twice to nearest can land on a tie that the true value was not on. Rounding to odd
# (cut, then set the last bit if anything was lost) remembers the side, so that a second rounding
# to at least two bits fewer gives what a single one would.


def _float64_to_odd_float32(values: Array) -> Array:
    nearest = values.astype(np.float32)
    toward_zero = bits_of(nearest) - (np.abs(nearest) > np.abs(values))
    return np.asarray(toward_zero | (nearest != values)).view(np.float32)


def _int64_to_odd_float64(values: Array) -> Array:
    low_bits = values & 0x7FF  # the 11 that a float64 may have no room for
    odd = (values - low_bits) | np.where(low_bits != 0, 0x800, 0)
    fits = (values > -(2**53)) & (values < 2**53)
    return np.where(fits, values, odd).astype(np.float64)
