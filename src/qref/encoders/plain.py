"""Plain floats and integers."""

import numpy as np

from qref.numerics import FLOAT32, FLOATS, Array, cast
from qref.numerics.dtypes import DType

_LARGEST_E4M3 = 448


def encode_plain(values: Array, dtype: DType) -> tuple[Array, Array]:
    """Finite `values` as `dtype`, rounded to nearest even, and the mask of those that fit it."""
    if dtype.kind == "i":
        limits = np.iinfo(dtype)
        return values.astype(dtype), (values >= limits.min) & (values <= limits.max)
    if dtype in FLOATS:
        stored = cast(values, dtype)
    elif dtype.itemsize == 1:  # ggml saturates its 8-bit float, which has no infinity
        stored = cast(values, FLOAT32).clip(-_LARGEST_E4M3, _LARGEST_E4M3).astype(dtype)
    else:
        stored = values.astype(dtype)
    return stored, np.isfinite(stored)
