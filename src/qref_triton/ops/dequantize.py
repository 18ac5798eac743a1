"""From packed bytes to numbers: a whole tensor, or chosen rows of it."""

from typing import Any

import torch
import triton
import triton.language as tl
from triton.language import tensor

from qref.arguments.decoding import checked_dtype, checked_row_ids, require_matrix
from qref.formats import QTensor
from qref.launch import ceil_div
from qref_triton.formats.octets import column_offset, octet_values
from qref_triton.numerics import cast, missing, rounded, unify_nans
from qref_triton.runtime import arrays
from qref_triton.runtime.launch import Aligned, Launch
from qref_triton.runtime.weights import Weights, device_weights

# A thread takes the same octet of every row of a tile, so it works out where the bits are once.
TILE_ROWS = tl.constexpr(4)
TILE_COLUMNS = tl.constexpr(1024)


@triton.jit
def dequantize_kernel(
    first_column_tile: tl.int64,
    first_row_tile: tl.int64,
    data: tensor,
    row_stride: tl.int64,
    codebook: tensor,
    decoder: tl.constexpr,
    stored_rows: tl.int64,
    ids: tensor,
    out: tensor,
    rows: tl.int64,
    width: tl.int64,
) -> None:
    """out [rows, width] = the stored rows `ids`, or the first `rows` if `ids` is None."""
    dtype: tl.constexpr = out.dtype.element_ty
    start = (first_column_tile + tl.program_id(0)) * TILE_COLUMNS
    row = (first_row_tile + tl.program_id(1)) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    column = tl.arange(0, TILE_COLUMNS)[None, :]
    columns = tl.minimum(width - start, TILE_COLUMNS).to(tl.int32)

    # Threads past an edge decode something valid again, so that decoders need no masks.
    source = tl.minimum(row, rows - 1)
    if ids is not None:
        source = tl.load(ids + source).to(tl.int64)
        exists = (source >= 0) & (source < stored_rows)
        source = tl.where(exists, source, 0)
    data += source * row_stride + column_offset(start, decoder)

    if ids is not None and stored_rows == 0:  # there is not even a row 0 to read
        values = tl.broadcast_to(missing(dtype), TILE_ROWS, TILE_COLUMNS)
    elif decoder.is_plain:
        # Eight to a thread, as they are stored. Bytes would otherwise be loaded in sixteens.
        stored = tl.load(tl.max_contiguous(data[:, None] + column, [1, 8]), column < columns)
        values = cast(decoder.decode(stored), dtype)
    else:
        octet = tl.minimum(tl.arange(0, TILE_COLUMNS // 8), (columns >> 3) - 1)
        values = octet_values(data[None, :], octet[:, None], codebook, decoder)
        values = unify_nans(rounded(values, dtype))

    if ids is not None:
        values = tl.where(exists[:, None], values, missing(dtype))
    out += (row * width + start)[:, None]
    tl.store(out + column, values, (row < rows)[:, None] & (column < columns))


def decoding(weights: Weights, out: torch.Tensor, ids: torch.Tensor | None = None) -> Launch:
    """The launch that fills `out` [rows, width]."""
    rows, width = out.shape
    blocks = (ceil_div(width, TILE_COLUMNS.value), ceil_div(rows, TILE_ROWS.value))
    arguments = (*weights.arguments(), len(weights.rows), ids, Aligned(out), rows, Aligned(width))
    return Launch(dequantize_kernel, blocks, arguments)


def dequantize(w: QTensor, dtype: object = None, *, out: Any = None, stream: Any = None) -> Any:
    """See `qref.dequantize`."""
    dtype = checked_dtype(w, dtype)
    with arrays.working_on(stream):
        result = arrays.output(out, w.shape, dtype)
        decoding(device_weights(w), result.view(w.rows, w.width)).run()
        return arrays.delivered(result, out, w.parts["data"])


def gather(
    w: QTensor, ids: Any, dtype: object = None, *, out: Any = None, stream: Any = None
) -> Any:
    """See `qref.gather`. A bad id on the device gives a row of NaN, or of the least integer."""
    require_matrix(w)
    dtype = checked_dtype(w, dtype)
    with arrays.working_on(stream):
        row_ids = _device_ids(w, ids)
        result = arrays.output(out, (*row_ids.shape, w.width), dtype)
        decoding(device_weights(w), result.view(row_ids.numel(), w.width), row_ids).run()
        return arrays.delivered(result, out, w.parts["data"], ids)


def _device_ids(w: QTensor, ids: Any) -> torch.Tensor:
    if not arrays.on_device(ids):
        return arrays.upload(checked_row_ids(w, ids))
    row_ids = arrays.device_tensor(ids, "ids")
    if row_ids.dtype not in (torch.int32, torch.int64):
        raise w.error(f"row ids on the device must be int32 or int64, not {row_ids.dtype}")
    if not row_ids.is_contiguous():
        raise w.error("row ids on the device must be contiguous")
    return row_ids
