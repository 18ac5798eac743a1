"""What the operations share: host arrays, work by slices of rows, and the two ways to round."""

from collections.abc import Iterator

import numpy as np

from qref.errors import QrefError
from qref.numerics import FLOAT32, Array, cast, unify_nans
from qref.numerics.dtypes import DType

_SLICE_ELEMENTS = 2**14  # the temporaries of a slice stay in the processor's cache


def require_host(**arrays: object) -> None:
    """Refuse anything but NumPy arrays and None. The shared argument checks take any device's."""
    for name, array in arrays.items():
        if array is not None and not isinstance(array, np.ndarray):
            raise QrefError(f"the reference reads NumPy arrays; {name} is a {type(array).__name__}")


def cut(span: range, length: int) -> Iterator[slice]:
    """Slices of `length` that cover `span`. The last may be shorter."""
    for start in span[::length]:
        yield slice(start, min(start + length, span.stop))


def row_slices(rows: int, width: int) -> Iterator[slice]:
    """Runs of whole rows that cover a matrix, and none if it is empty."""
    step = max(_SLICE_ELEMENTS // max(width, 1), 1)
    return cut(range(rows if width else 0), step)


def rounded(values: Array, dtype: DType) -> Array:
    """Round to `dtype`, and carry on in float32."""
    return cast(cast(values, dtype), FLOAT32)


def finished(values: Array, dtype: DType) -> Array:
    """A float32 result as `dtype`, with one kind of NaN."""
    return cast(unify_nans(values), dtype)
