"""Decoding the formats that only KV caches have."""

import torch
import triton
import triton.language as tl
from triton.language import tensor

from qref.formats import CacheFormat, QTensor
from qref.launch import ceil_div
from qref_triton.formats.caches import find_cache_decoder, rotated_values
from qref_triton.numerics import missing, rounded, unify_nans
from qref_triton.runtime.caches import cache_arrays
from qref_triton.runtime.launch import Aligned, Launch

COLUMNS = tl.constexpr(2048)


@triton.jit
def cache_kernel(
    first_column_tile: tl.int64,
    first_row: tl.int64,
    codes: tensor,
    scales: tensor,
    decoder: tl.constexpr,
    stored_rows: tl.int64,
    ids: tensor,
    out: tensor,
    width: tl.int64,
) -> None:
    """out [rows, width] = the stored rows `ids`, or the one row if `ids` is None."""
    dtype: tl.constexpr = out.dtype.element_ty
    first, row = (first_column_tile + tl.program_id(0)) * COLUMNS, first_row + tl.program_id(1)
    column = first + tl.arange(0, COLUMNS)[None, :]
    source = row if ids is None else tl.load(ids + row).to(tl.int64)
    if (source < 0) | (source >= stored_rows):
        values = tl.broadcast_to(missing(dtype), 1, COLUMNS)
    else:
        if decoder.block_size == 1:
            stored = tl.load(codes + source * width + column, column < width)
            decoded = decoder.decode(stored, scales, decoder)
        else:
            decoded = rotated_values((codes, scales), source[None], first, width, COLUMNS, decoder)
        values = unify_nans(rounded(decoded, dtype))
    tl.store(out + row * width + column, values, column < width)


def cache_decoding(w: QTensor, out: torch.Tensor, ids: torch.Tensor | None = None) -> Launch:
    """The launch that fills `out`. The parts are contiguous, so without `ids` all is one row."""
    assert isinstance(w.format, CacheFormat)
    codes, scales = cache_arrays(w)
    stored, rows, width = (1, 1, out.numel()) if ids is None else (w.rows, ids.numel(), w.width)
    source = (Aligned(codes), scales, find_cache_decoder(w.format), stored, ids)
    return Launch(
        cache_kernel,
        (ceil_div(width, COLUMNS.value), rows),
        (*source, Aligned(out), Aligned(width)),
    )
