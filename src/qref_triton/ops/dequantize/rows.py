"""Decoding a row format: rows of blocks, or of plain numbers."""

import torch
import triton
import triton.language as tl
from triton.language import tensor

from qref.launch import ceil_div
from qref_triton.formats.octets import column_offset, octet_values, with_header
from qref_triton.instructions import prefetch
from qref_triton.numerics import cast, missing, rounded, unify_nans
from qref_triton.runtime.launch import Aligned, Launch, device
from qref_triton.runtime.weights import Weights
from qref_triton.tiles import clamped, span

# A thread takes the same octet of every row of a tile, so it works out where the bits are once.
_ROWS = 4
COLUMNS = tl.constexpr(1024)

# About how many values a multiprocessor works on at a time.
_IN_FLIGHT = 2**15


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
    ahead: tl.int64,
    ROWS: tl.constexpr,
) -> None:
    """out [rows, width] = the stored rows `ids`, or the first `rows` if `ids` is None."""
    dtype: tl.constexpr = out.dtype.element_ty
    # The values that a thread loads and stores together. With more, its loads would be far apart.
    run: tl.constexpr = 4 if decoder.is_plain and decoder.block_bytes == 8 else 8
    start, column_count = span(first_column_tile, 0, COLUMNS, width)
    first_row, row_count = span(first_row_tile, 1, ROWS, rows)
    row, column = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]

    source = first_row + clamped(ROWS, row_count)
    if ids is not None:
        source = tl.load(ids + source).to(tl.int64)
        exists = (source >= 0) & (source < stored_rows)
        source = tl.where(exists, source, 0)
    data += source * row_stride + column_offset(start, decoder)

    if ids is not None and stored_rows == 0:  # there is not even a row 0 to read
        values = tl.broadcast_to(missing(dtype), ROWS, COLUMNS)
    elif decoder.is_plain:
        stored = tl.load(tl.max_contiguous(data[:, None] + column, [1, run]), column < column_count)
        values = cast(decoder.decode(stored), dtype)
    else:
        if ids is None:  # later programs then wait for the cache, and not for memory
            later = data + tl.where(source + ahead < stored_rows, ahead * row_stride, 0)
            last = column_offset(column_count, decoder) - 1
            prefetch(later[None, :] + tl.minimum(32 * tl.arange(0, 32), last)[:, None])
        octet = clamped(COLUMNS // 8, column_count >> 3)
        blocks = with_header(data[None, :], start, decoder)
        values = octet_values(blocks, octet[:, None], codebook, decoder)
        values = unify_nans(rounded(values, dtype))

    if ids is not None:
        values = tl.where(exists[:, None], values, missing(dtype))
    out += first_row * width + start
    places = tl.max_contiguous(out + row * width + column, [1, run])
    tl.store(places, values, (row < row_count) & (column < column_count))


def row_decoding(weights: Weights, out: torch.Tensor, ids: torch.Tensor | None) -> Launch:
    """The launch that fills `out` [rows, width]."""
    rows, width = out.shape
    ahead = ceil_div(_IN_FLIGHT * device().multiprocessors, max(width, 1))
    # Four rows of 8-byte values take so many registers that the compiler loads them one by one.
    height = 1 if weights.rows.itemsize == 8 else _ROWS
    source = (*weights.arguments(), len(weights.rows), ids)
    return Launch(
        dequantize_kernel,
        (ceil_div(width, COLUMNS.value), ceil_div(rows, height)),
        (*source, Aligned(out), rows, Aligned(width), ahead, height),
    )
