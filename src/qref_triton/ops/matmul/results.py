"""How every product ends: segments are added left to right, then the bias, then one cast."""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.numerics import rounded, unify_nans


@triton.jit
def store_result(
    total: tensor,
    row: tensor,
    column: tensor,
    rows: tensor,
    columns: tensor,
    bias: tensor,
    out: tensor,
    out_stride: tensor,
) -> None:
    """out[row, column] = total + bias[column], where the indices are in range."""
    if bias is not None:
        total += rounded(tl.load(bias + column, column < columns), tl.float32)
    result = unify_nans(rounded(total, out.dtype.element_ty))
    tl.store(out + row * out_stride + column, result, (row < rows) & (column < columns))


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
    column = (first_column_tile + tl.program_id(0)) * COLUMNS + tl.arange(0, COLUMNS)
    row = first_row + tl.program_id(1)
    chains += row * columns + column
    total = tl.zeros([COLUMNS], tl.float32)
    for first in range(0, segments, AT_ONCE):  # to have many loads in flight; +0 is harmless
        for i in tl.static_range(AT_ONCE):
            exists = (column < columns) & (first + i < segments)
            total += tl.load(chains + (first + i) * rows * columns, exists, other=0.0)
    store_result(total, row, column, rows, columns, bias, out, out_stride)
