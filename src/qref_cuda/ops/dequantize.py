"""Decoding a whole tensor, or chosen rows of it."""

import math
from typing import Any

import numpy as np

from qref.arguments.decoding import checked_dtype, checked_row_ids, require_matrix
from qref.formats import Format, PlainFormat, QTensor
from qref.launch import ceil_div
from qref.numerics.dtypes import DType
from qref_cuda.formats import codebook_address, decodable, decoder_type, element_type, packed_rows
from qref_cuda.runtime.arrays import DeviceArray, Matrix, is_on_device
from qref_cuda.runtime.call import Call
from qref_cuda.runtime.compiler import Kernel

_WARPS, _STEPS = 8, 4


def dequantize(w: QTensor, dtype: object = None, *, out: Any = None, stream: Any = None) -> Any:
    """See `qref.dequantize` and `qref.backend.Backend`."""
    dtype = checked_dtype(w, dtype)
    call = Call(w.parts.values(), out, stream)
    source = packed_rows(call, w)
    decode_rows(call, w.format, source, call.output(w.shape, dtype).matrix("out"), dtype)
    return call.result()


def gather(
    w: QTensor, ids: Any, dtype: object = None, *, out: Any = None, stream: Any = None
) -> Any:
    """See `qref.gather` and `qref.backend.Backend`."""
    dtype = checked_dtype(w, dtype)
    require_matrix(w)
    if not is_on_device(ids):
        ids = checked_row_ids(w, ids)
    call = Call([*w.parts.values(), ids], out, stream)
    source, row_ids = packed_rows(call, w), call.read(ids, "ids")
    if row_ids.dtype not in (np.int32, np.int64) or row_ids.strides is not None:
        raise w.error("row ids on the device must be contiguous int32 or int64")
    target = call.output((*row_ids.shape, w.width), dtype).matrix("out")
    decode_rows(call, w.format, source, target, dtype, row_ids)
    return call.result()


def decoding_kernel(format: Format, dtype: DType, regular: bool) -> Kernel:
    arguments = (decoder_type(format), element_type(dtype), _STEPS, regular)
    return Kernel("ops/dequantize.cu", "dequantize", arguments)


def decode_rows(
    call: Call,
    format: Format,
    source: Matrix,
    target: Matrix,
    dtype: DType,
    ids: DeviceArray | None = None,
) -> None:
    """Queue the decoding of `source`, or of its rows `ids`, into `target`."""
    tight = (decodable(format).row_bytes(source.width), target.width * dtype.itemsize)
    if ids is None and (source.pitch, target.pitch) == tight:  # one long row keeps every warp full
        whole = {"rows": 1, "width": source.rows * source.width}
        source, target = source._replace(**whole), target._replace(**whole)
    readable = not isinstance(format, PlainFormat) or source.aligned(16)
    regular = readable and target.aligned(16) and target.width % 8 == 0
    warps = ceil_div(target.width, 256 * _STEPS)
    across = _WARPS if warps >= 4 * _WARPS else math.gcd(warps, _WARPS)
    blocks = (ceil_div(warps, across), ceil_div(target.rows, _WARPS // across))
    row_ids = (0, 0) if ids is None else (ids.address, ids.dtype.itemsize)
    arguments = (codebook_address(call, format), *source, *row_ids, *target)
    kernel = decoding_kernel(format, dtype, regular)
    call.launch(kernel, blocks, (32 * across, _WARPS // across), arguments)
