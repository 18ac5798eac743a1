"""Scales as they will be stored, so that the error that is fed forward is the true one."""

import numpy as np

from qref.errors import QrefError
from qref.numerics import Array, cast
from qref.numerics.dtypes import float_info


def stored_scales(scales: Array | float, dtype: str = "float16") -> Array:
    """Rounded to `dtype`. None becomes zero, since weights are divided by them."""
    least = float(float_info(np.dtype(dtype)).smallest_subnormal)
    stored = cast(np.asarray(np.maximum(scales, least)), dtype)
    if not np.isfinite(stored).all():
        raise QrefError(f"x is too large: a scale of {np.max(scales):.3g} overflows {dtype}")
    return stored
