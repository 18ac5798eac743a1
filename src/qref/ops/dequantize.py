"""From packed bytes to numbers: a whole tensor, or chosen rows of it."""

import numpy as np

from qref.arguments.decoding import checked_dtype, checked_row_ids
from qref.formats import QTensor
from qref.formats.tensor import select, slices
from qref.numerics import Array, cast

# Decoding this many values at a time bounds the scratch memory and keeps it in the cache.
_SLICE = 2**17


def dequantize(w: QTensor, dtype: object = None) -> Array:
    """Decode `w` into a new array of `w.shape`.

    A block format's value is defined in float32, and float16 and bfloat16 are that value rounded
    once. `dtype` defaults to float32, but an integer tensor keeps its own type.
    """
    dtype = checked_dtype(w, dtype)
    out = np.empty((w.rows, w.width), dtype)
    for rows, columns in slices(w, _SLICE):
        packed = select(w, rows, columns)
        values = w.format.values(packed.parts["data"])
        out[rows, columns] = cast(values, dtype).reshape(packed.shape)
    return out.reshape(w.shape)


def gather(w: QTensor, ids: object, dtype: object = None) -> Array:
    """Decode rows `ids` of `w`, as an embedding does: [rows, width], [...] -> [..., width]."""
    row_ids = checked_row_ids(w, ids)
    return dequantize(select(w, row_ids.reshape(-1)), dtype).reshape(*row_ids.shape, w.width)
