"""From packed bytes to numbers: a whole tensor, or chosen rows of it."""

from functools import cache

import numpy as np

from qref.arguments.decoding import checked_dtype, checked_row_ids
from qref.formats import CacheFormat, LayerFormat, PlainFormat, QTensor
from qref.formats.selection import select, slices
from qref.formats.tensor import host_bytes, layer_of
from qref.numerics import FLOAT16, Array, bits_of, cast
from qref.numerics.dtypes import DType

# Decoding this many values at a time bounds the scratch memory and keeps it in the cache.
_SLICE = 2**17


def dequantize(w: QTensor, dtype: object = None) -> Array:
    """Decode `w` into a new array of `w.shape`.

    A block format's value is defined in float32, and float16 and bfloat16 are that value rounded
    once. A format whose producer computes in 16 bits gives the producer's bits in that dtype.
    `dtype` defaults to float32, but an integer tensor keeps its own type.
    """
    dtype = checked_dtype(w, dtype)
    if isinstance(w.format, PlainFormat) and w.format.dtype == dtype:
        return w.format.values(host_bytes(w).copy()).reshape(w.shape)
    out = np.empty((w.rows, w.width), dtype)
    for rows, columns in slices(w, _SLICE):
        packed = select(w, rows, columns)
        if isinstance(w.format, LayerFormat):
            out[rows, columns] = layer_of(packed).values(dtype)
        elif isinstance(w.format, CacheFormat):
            _cast_into(out[rows, columns], w.format.values(packed.parts).reshape(packed.shape))
        else:
            values = w.row_format.values(packed.parts["data"])
            _cast_into(out[rows, columns], values.reshape(packed.shape))
    return out.reshape(w.shape)


def gather(w: QTensor, ids: object, dtype: object = None) -> Array:
    """Decode rows `ids` of `w`, as an embedding does: [rows, width], [...] -> [..., width]."""
    row_ids = checked_row_ids(w, ids)
    return dequantize(select(w, row_ids.reshape(-1)), dtype).reshape(*row_ids.shape, w.width)


def _cast_into(out: Array, values: Array) -> None:
    if values.dtype == FLOAT16:
        # NumPy converts float16 in software, which is slower than looking up the finished result.
        # No index can wrap, but asking for it spares the bounds check and a buffer.
        _every_float16_as(out.dtype).take(bits_of(values), out=out, mode="wrap")
    else:
        out[...] = cast(values, out.dtype)


@cache
def _every_float16_as(dtype: DType) -> Array:
    return cast(np.arange(2**16, dtype=np.uint16).view(FLOAT16), dtype)
