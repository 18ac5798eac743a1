"""Decoding a whole tensor, or chosen rows of it."""

import math
from typing import Any

import numpy as np

from qref.arguments.decoding import checked_dtype, checked_row_ids, require_matrix
from qref.formats import CacheFormat, Format, LayerFormat, PlainFormat, QTensor, RowFormat
from qref.formats.exl3 import BLOCK, Exl3
from qref.launch import ceil_div
from qref.numerics.dtypes import DType
from qref_cuda.formats import codebook_address, decoder_type, require_decoder
from qref_cuda.formats.caches import CacheParts, in_whole_eights
from qref_cuda.ops.repack import decode_layer, ids_argument
from qref_cuda.ops.weights import Repacked, Weight, place, summing_order
from qref_cuda.runtime.arrays import DeviceArray, Matrix, is_on_device
from qref_cuda.runtime.call import Call
from qref_cuda.runtime.compiler import Kernel
from qref_cuda.runtime.spelling import element_type

_WARPS, _STEPS = 8, 4
_WINDOW_BYTES = 60 * 2**10  # every card gives a block 64 KiB


def dequantize(w: QTensor, dtype: object = None, *, out: Any = None, stream: Any = None) -> Any:
    """See `qref.dequantize` and `qref.backend.Backend`."""
    dtype = checked_dtype(w, dtype)
    require_decoder(w.format)
    call = Call(w.parts.values(), out, stream)
    _decode(call, w, call.output(w.shape, dtype).matrix("out"), dtype, None)
    return call.result()


def gather(
    w: QTensor, ids: Any, dtype: object = None, *, out: Any = None, stream: Any = None
) -> Any:
    """See `qref.gather` and `qref.backend.Backend`."""
    dtype = checked_dtype(w, dtype)
    require_matrix(w)
    require_decoder(w.format)
    if not is_on_device(ids):
        ids = checked_row_ids(w, ids)
    call = Call([*w.parts.values(), ids], out, stream)
    row_ids = call.read(ids, "ids")
    if row_ids.dtype not in (np.int32, np.int64) or row_ids.strides is not None:
        raise w.error("row ids on the device must be contiguous int32 or int64")
    target = call.output((*row_ids.shape, w.width), dtype).matrix("out")
    _decode(call, w, target, dtype, row_ids)
    return call.result()


def _decode(call: Call, w: QTensor, target: Matrix, dtype: DType, ids: DeviceArray | None) -> None:
    """Each way has a kernel in this folder, but for a layer that is still as it was stored."""
    if isinstance(w.format, CacheFormat):
        _decode_cache(call, w.format, CacheParts.of(call, w), target, dtype, ids)
    elif isinstance(w.format, Exl3):
        _decode_rotated(call, w.format, place(call, w, dtype), w.shape[-2], target, dtype, ids)
    elif isinstance(w.format, LayerFormat) and not isinstance(w, Repacked):
        decode_layer(call, w, summing_order(call, w), target, dtype, ids)
    elif (weight := place(call, w, dtype)).transforms.order.address:
        _decode_reordered(call, weight, w.shape[-2], target, dtype, ids)
    else:
        decode_rows(call, weight.format, weight.rows, target, dtype, ids)


def _decode_cache(
    call: Call,
    format: CacheFormat,
    w: CacheParts,
    target: Matrix,
    dtype: DType,
    ids: DeviceArray | None,
) -> None:
    regular = in_whole_eights(format, w.codes.address, w.codes.width) and target.aligned(16)
    blocks = (ceil_div(target.rows * ceil_div(target.width, 8), 32 * _WARPS), 1)
    arguments = (*w.decoder, *w.codes, *ids_argument(ids), *target)
    call.launch(cache_kernel(format, dtype, regular), blocks, (32 * _WARPS, 1), arguments)


def _decode_reordered(
    call: Call, w: Weight, outputs: int, target: Matrix, dtype: DType, ids: DeviceArray | None
) -> None:
    types, order = (decoder_type(w.format), element_type(dtype)), w.transforms.order
    kernel = Kernel("ops/dequantize/reordered.cu", "dequantize_reordered", types)
    column_bytes = 2 * dtype.itemsize  # a block takes two rows
    window = min(target.width, _WINDOW_BYTES // column_bytes)
    matrices, outputs = (order.rows, outputs) if ids is None else (1, target.rows)
    rows = (codebook_address(call, w.format), *w.rows, *ids_argument(ids), *target)
    arguments = (*rows, order.address, order.width, outputs, window)
    blocks = (ceil_div(target.width, window), matrices * ceil_div(outputs, 2))
    call.launch(kernel, blocks, (256, 1), arguments, (window + 1) * column_bytes)


def _decode_rotated(
    call: Call,
    format: Exl3,
    w: Weight,
    outputs: int,
    target: Matrix,
    dtype: DType,
    ids: DeviceArray | None,
) -> None:
    types = (decoder_type(w.format), f"{format.rounding.title()}Rounding", element_type(dtype))
    _, input_scales, output_scales, are_signs = w.transforms
    scales = (*input_scales, are_signs, *output_scales, are_signs)
    no_codebook = 0
    arguments = (no_codebook, *w.rows, *ids_argument(ids), *target, *scales, outputs)
    blocks = (w.rows.width // BLOCK, w.rows.rows // BLOCK if ids is None else target.rows)
    kernel = Kernel("ops/dequantize/rotated.cu", "dequantize_rotated", types)
    call.launch(kernel, blocks, (256, 1), arguments)


def cache_kernel(format: CacheFormat, dtype: DType, regular: bool) -> Kernel:
    arguments = (decoder_type(format), element_type(dtype), regular)
    return Kernel("ops/dequantize/cache.cu", "dequantize_cache", arguments)


def decoding_kernel(format: Format, dtype: DType, regular: bool) -> Kernel:
    arguments = (decoder_type(format), element_type(dtype), _STEPS, regular)
    return Kernel("ops/dequantize/rows.cu", "dequantize", arguments)


def decode_rows(
    call: Call,
    format: RowFormat,
    source: Matrix,
    target: Matrix,
    dtype: DType,
    ids: DeviceArray | None = None,
) -> None:
    """Queue the decoding of `source`, or of its rows `ids`, into `target`."""
    tight = (format.row_bytes(source.width), target.width * dtype.itemsize)
    if ids is None and (source.pitch, target.pitch) == tight:  # one long row keeps every warp full
        whole = {"rows": 1, "width": source.rows * source.width}
        source, target = source._replace(**whole), target._replace(**whole)
    readable = not isinstance(format, PlainFormat) or source.aligned(16)
    regular = readable and target.aligned(16) and target.width % 8 == 0
    warps = ceil_div(target.width, 256 * _STEPS)
    across = _WARPS if warps >= 4 * _WARPS else math.gcd(warps, _WARPS)
    blocks = (ceil_div(warps, across), ceil_div(target.rows, _WARPS // across))
    arguments = (codebook_address(call, format), *source, *ids_argument(ids), *target)
    kernel = decoding_kernel(format, dtype, regular)
    call.launch(kernel, blocks, (32 * across, _WARPS // across), arguments)
