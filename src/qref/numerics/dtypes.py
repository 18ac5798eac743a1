"""The number types, and how to look at their bits."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from qref.errors import QrefError

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]

FLOAT32: DType = np.dtype(np.float32)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)

# The types that operations take and return.
FLOATS = (FLOAT32, FLOAT16, BFLOAT16)


def as_dtype(dtype: Any) -> DType:
    """The NumPy dtype for a NumPy, ml_dtypes or torch type, or for its name."""
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    if isinstance(dtype, str) and dtype == "f16":  # to NumPy, a float of 16 bytes
        raise QrefError("'f16' is not a dtype: write float16")
    try:
        resolved: DType = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        what = repr(dtype) if isinstance(dtype, str) else f"a {type(dtype).__name__}"
        raise QrefError(f"{what} is not a dtype") from None
    return resolved


def bits_of(values: Array) -> Array:
    """The same memory as unsigned integers, in which -0 differs from +0 and NaN equals itself."""
    return values.view(f"u{values.dtype.itemsize}")


def float_info(dtype: DType) -> "np.finfo[Any]":
    """`np.finfo`, for the types of ml_dtypes too."""
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
