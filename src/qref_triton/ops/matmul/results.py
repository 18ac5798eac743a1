"""How every product ends: segments are added left to right, then the bias, then one cast."""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.numerics import rounded, unify_nans
from qref_triton.tiles import span


@triton.jit
def finished(total: tensor, column_span: tl.tuple, bias: tensor, dtype: tl.constexpr) -> tensor:
    """A tile [rows, columns] whose segments are added up, with its bias and in `dtype`."""
    first_column, column_count = column_span
    column = tl.arange(0, total.shape[1])[None, :]
    if bias is not None:
        total += rounded(tl.load(bias + first_column + column, column < column_count), tl.float32)
    return unify_nans(rounded(total, dtype))


@triton.jit
def store_result(
    total: tensor,
    row_span: tl.tuple,
    column_span: tl.tuple,
    bias: tensor,
    out: tensor,
    out_stride: tensor,
) -> None:
    """Finish a tile [rows, columns], which lies at the two spans."""
    first_row, row_count = row_span
    first_column, column_count = column_span
    row, column = tl.arange(0, total.shape[0])[:, None], tl.arange(0, total.shape[1])[None, :]
    result = finished(total, column_span, bias, out.dtype.element_ty)
    out += first_row * out_stride + first_column
    tl.store(out + row * out_stride + column, result, (row < row_count) & (column < column_count))


@triton.jit
def add_segments_kernel(
    first_column_tile: tl.int64,
    first_row: tl.int64,
    chains: tensor,
    segments: tl.int32,
    rows: tl.int64,
    columns: tl.int64,
    bias: tensor,
    out: tensor,
    out_stride: tl.int64,
    COLUMNS: tl.constexpr,
    AT_ONCE: tl.constexpr,
) -> None:
    """Finish the float32 `chains` [segments, rows, columns]."""
    first_column, column_count = span(first_column_tile, 0, COLUMNS, columns)
    row, column = first_row + tl.program_id(1), tl.arange(0, COLUMNS)[None, :]
    chains += row * columns + first_column + column
    total = tl.zeros([1, COLUMNS], tl.float32)
    for first in range(0, segments, AT_ONCE):  # to have many loads in flight; +0 is harmless
        for i in tl.static_range(AT_ONCE):
            total += tl.load(chains, (column < column_count) & (first + i < segments), other=0.0)
            chains += rows * columns
    store_result(total, (row, 1), (first_column, column_count), bias, out, out_stride)
