"""The arguments of `dequantize` and `gather`."""

import numpy as np

from qref.errors import QrefError
from qref.formats.tensor import QTensor
from qref.numerics import Array
from qref.numerics.dtypes import DType


def require_qtensor(w: object) -> None:
    if not isinstance(w, QTensor):
        raise QrefError(f"expected a QTensor, not {type(w).__name__}")


def require_matrix(w: QTensor) -> None:
    require_qtensor(w)
    if len(w.shape) != 2:
        raise w.error(f"expected a matrix, not shape {list(w.shape)}")


def checked_dtype(w: QTensor, dtype: object) -> DType:
    """The dtype to decode `w` to, given a caller's `dtype=`."""
    require_qtensor(w)
    try:
        return w.format.output_dtype(dtype)
    except QrefError as error:
        raise w.error(str(error)) from None


def checked_row_ids(w: QTensor, ids: object) -> Array:
    """Host `ids` as int64, each a row of the matrix `w`. Negative ids do not wrap."""
    require_matrix(w)
    try:
        row_ids = np.asarray(ids)
    except (ValueError, TypeError, RuntimeError):  # ragged lists, or a tensor that NumPy refuses
        raise w.error(
            f"row ids must be a rectangular array of integers on the host, "
            f"and this {type(ids).__name__} is not"
        ) from None
    if row_ids.size == 0:  # an empty list has no integer type to show
        return np.zeros(row_ids.shape, np.int64)
    if row_ids.dtype.kind not in "iu":
        raise w.error(f"row ids must be integers, not {row_ids.dtype}")
    outside = row_ids[(row_ids < 0) | (row_ids >= w.rows)]
    if outside.size:
        raise w.error(f"row id {outside[0]} is outside its {w.rows} rows")
    return row_ids.astype(np.int64)
