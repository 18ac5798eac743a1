"""Many tokens: each expert's pairs are the rows of one matmul on its decoded weights.

Expert e has the pairs order[starts[e] : starts[e + 1]]. Only the device knows how many they are,
so every expert gets the same number of programs, `lanes`, which take its tiles of rows in turn.
Pair p reads row p // `pairs_per_row` of x: its token's, or its own.
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.ops.experts.tokens import expert_of
from qref_triton.ops.matmul.floats import tile_totals
from qref_triton.ops.matmul.int8.many_rows import int8_tile_totals
from qref_triton.ops.matmul.results import finished
from qref_triton.tiles import clamped, span

_SCANNED = tl.constexpr(2048)  # pairs at a time


@triton.jit
def sort_kernel(
    first_expert: tl.int32,
    ids: tensor,
    ids_stride: tl.int64,
    top_k: tl.int32,
    experts: tl.int32,
    pairs: tl.int32,
    starts: tensor,
    order: tensor,
) -> None:
    """Fill `starts` [experts + 1] and `order` [pairs].

    Each program counts the pairs of lower experts, and then lists its own. So none waits for
    another, and no counter has to be cleared first.
    """
    expert = first_expert + tl.program_id(0)
    lower = tl.zeros([_SCANNED], tl.int32)
    for first in range(0, pairs, _SCANNED):
        pair = first + tl.arange(0, _SCANNED)
        chosen = expert_of(tl.minimum(pair, pairs - 1), ids, ids_stride, top_k, experts)
        lower += ((chosen < expert) & (pair < pairs)).to(tl.int32)
    place = tl.sum(lower)
    tl.store(starts + expert, place)

    for first in range(0, pairs, _SCANNED):
        pair = first + tl.arange(0, _SCANNED)
        chosen = expert_of(tl.minimum(pair, pairs - 1), ids, ids_stride, top_k, experts)
        is_mine = (chosen == expert) & (pair < pairs)
        tl.store(order + place + tl.cumsum(is_mine.to(tl.int32), 0) - 1, pair, is_mine)
        place += tl.sum(is_mine.to(tl.int32))
    tl.store(starts + experts, place, expert == experts - 1)


@triton.jit
def floats_kernel(
    first_lane: tl.int32,
    first_column_tile: tl.int64,
    first_expert: tl.int64,
    starts: tensor,
    order: tensor,
    lanes: tl.int32,
    pairs_per_row: tl.int32,
    x: tensor,
    x_stride: tl.int64,
    w: tensor,
    w_stride: tl.int64,
    columns: tl.int64,
    width: tl.int64,
    bias: tensor,
    bias_stride: tl.int64,
    out: tensor,
    out_stride: tl.int64,
    operand_dtype: tl.constexpr,
    SEGMENT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Tiles of out [pairs, columns], from decoded weights w [experts * columns, width]."""
    expert = first_expert + tl.program_id(2)
    first_column, column_count = span(first_column_tile, 1, COLUMNS, columns)
    k = tl.arange(0, DEPTH)[None, :]
    w += (expert * columns + first_column + clamped(COLUMNS, column_count)[:, None]) * w_stride + k
    if bias is not None:
        bias += expert * bias_stride

    start, end = tl.load(starts + expert), tl.load(starts + expert + 1)
    for first in range(start + (first_lane + tl.program_id(0)) * ROWS, end, lanes * ROWS):
        pair = tl.load(order + first + clamped(ROWS, end - first))[:, None]
        inputs = x + pair // pairs_per_row * x_stride + k
        total = tile_totals(inputs, w, width, operand_dtype, SEGMENT)
        _scatter(total, pair, end - first, (first_column, column_count), bias, out, out_stride)


@triton.jit
def int8_kernel(
    first_lane: tl.int32,
    first_column_tile: tl.int64,
    first_expert: tl.int64,
    starts: tensor,
    order: tensor,
    lanes: tl.int32,
    pairs_per_row: tl.int32,
    x_codes: tensor,
    x_scales: tensor,
    x_sums: tensor,
    pitch: tl.int64,
    w_codes: tensor,
    w_scales: tensor,
    w_offsets: tensor,
    parts: tl.constexpr,
    weight_rows: tl.int64,
    columns: tl.int64,
    groups: tl.int64,
    bias: tensor,
    bias_stride: tl.int64,
    out: tensor,
    out_stride: tl.int64,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Tiles of out [pairs, columns], from `weight_rows` unpacked rows, `columns` to an expert."""
    expert = first_expert + tl.program_id(2)
    first_column, column_count = span(first_column_tile, 1, COLUMNS, columns)
    quantized = (x_codes, x_scales, x_sums, pitch)
    weight_span = (expert * columns + first_column, column_count)
    if bias is not None:
        bias += expert * bias_stride

    start, end = tl.load(starts + expert), tl.load(starts + expert + 1)
    for first in range(start + (first_lane + tl.program_id(0)) * ROWS, end, lanes * ROWS):
        pair = tl.load(order + first + clamped(ROWS, end - first))[:, None]
        total = int8_tile_totals(
            pair // pairs_per_row, quantized, weight_span,
            w_codes, w_scales, w_offsets, parts, weight_rows, groups, COLUMNS,
        )  # fmt: skip
        _scatter(total, pair, end - first, (first_column, column_count), bias, out, out_stride)


@triton.jit
def _scatter(
    total: tensor,
    pair: tensor,
    row_count: tensor,
    column_span: tl.tuple,
    bias: tensor,
    out: tensor,
    out_stride: tensor,
) -> None:
    """Finish the first `row_count` rows of a tile, into the rows `pair` [rows, 1] of `out`."""
    first_column, column_count = column_span
    row, column = tl.arange(0, total.shape[0])[:, None], tl.arange(0, total.shape[1])[None, :]
    result = finished(total, column_span, bias, out.dtype.element_ty)
    out += pair * out_stride + first_column
    tl.store(out + column, result, (row < row_count) & (column < column_count))
