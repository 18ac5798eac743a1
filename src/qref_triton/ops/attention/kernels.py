"""Which rows and keys a program takes, and what becomes of its sums."""

import triton
import triton.language as tl
from triton.language import tensor

from qref.arguments import attention
from qref_triton.numerics import missing
from qref_triton.ops.attention.softmax import LOWEST, from_sinks, is_spoiled, merge, quotient
from qref_triton.ops.attention.steps import read_queries, segment

_SEGMENT = tl.constexpr(attention.SEGMENT)
_PAGES_AT_ONCE = tl.constexpr(256)


@triton.jit
def attention_kernel(
    first_head_tile: tl.int64,
    first_row_tile: tl.int64,
    first_segment: tl.int64,
    q: tensor,
    q_token_stride: tl.int64,
    q_head_stride: tl.int64,
    k: tensor,
    k_page_stride: tl.int64,
    k_slot_stride: tl.int64,
    k_head_stride: tl.int64,
    k_codebook: tensor,
    v: tensor,
    v_page_stride: tl.int64,
    v_slot_stride: tl.int64,
    v_head_stride: tl.int64,
    v_codebook: tensor,
    query_starts: tensor,
    key_lengths: tensor,
    page_table: tensor,
    table_stride: tl.int64,
    sinks: tensor,
    out: tensor,
    statistics: tensor,
    row_tiles: tl.int64,
    tokens: tl.int32,
    heads: tl.int32,
    group: tl.int32,
    sequences: tl.int32,
    pages: tl.int64,
    capacity: tl.int32,
    before: tl.int32,
    after: tl.int32,
    factor: tl.float32,
    cap: tl.float32,
    tile: tl.constexpr,
) -> None:
    """Some rows of one sequence and KV head, and some columns of their result.

    With `statistics` [segments, tokens, heads, 2], a program takes one segment. It leaves the
    maximum and the weight there, and the weighted values in `out` [segments, tokens, heads, size].
    """
    column_tiles: tl.constexpr = (tile.value_head + tile.columns - 1) // tile.columns
    head_tile = first_head_tile + tl.program_id(0)
    kv_head = head_tile // column_tiles
    first_column = (head_tile % column_tiles).to(tl.int32) * tile.columns
    # Later tokens see more keys, and starting with them leaves short programs for the end.
    row_tile = row_tiles - 1 - (first_row_tile + tl.program_id(1))
    batch = query_starts, tokens, sequences
    index, first_row, end_row, end_token = _find_rows(row_tile, batch, group, tile.rows)
    length = capacity if key_lengths is None else tl.load(key_lengths + index)
    is_bad = (length < 0) | (length > capacity)
    length = tl.where(is_bad, 0, length).to(tl.int32)
    reach = length - end_token, before, after, length

    k, v = k + kv_head * k_head_stride, v + kv_head * v_head_stride
    if page_table is None:
        k, v = k + index * k_page_stride, v + index * v_page_stride
    else:
        page_table += index * table_stride
    keys = k, k_page_stride, k_slot_stride, k_codebook, page_table
    values = v, v_page_stride, v_slot_stride, v_codebook, page_table
    own_segment = (first_segment + tl.program_id(2)).to(tl.int32)

    # Rows share their values, and a weight of 0 does not hide an infinite one: 0 * inf is NaN.
    # So a tile whose sums are not finite is done again, one token at a time.
    by_token = tl.full([], False, tl.int1)
    while first_row < end_row:
        first_token, first_member = (first_row // group).to(tl.int32), first_row % group
        count = tl.minimum(end_row - first_row, tl.where(by_token, group - first_member, tile.rows))
        # Rows past the count repeat the last one, and are not stored.
        member = (first_member + tl.minimum(tl.arange(0, tile.rows), count - 1)).to(tl.int32)
        token, head = first_token + member // group, kv_head * group + member % group
        last_token = first_token + (first_member + count - 1).to(tl.int32) // group
        first, common_high = _seen_keys(first_token, reach)
        common_low, end = _seen_keys(last_token, reach)
        low, high = _seen_keys(token[:, None], reach)
        if statistics is not None:
            first = tl.maximum(first, own_segment * _SEGMENT)
            end = tl.minimum(end, (own_segment + 1) * _SEGMENT)
        if page_table is not None:
            is_bad |= _has_bad_page(page_table, first, end, pages, tile.page_size)
        end = tl.where(is_bad | (end <= first), 0, end)

        q_rows = (q + token * q_token_stride + head * q_head_stride)[:, None]
        queries = q_rows, read_queries(q_rows, 0, tile)
        sight, scoring = (low, high, common_low, common_high), (factor, cap)
        if statistics is None:
            total = from_sinks(sinks, head, tile.columns)
            for start in tl.range(first // _SEGMENT * _SEGMENT, end, _SEGMENT, num_stages=1):
                span = tl.maximum(start, first), tl.minimum(start + _SEGMENT, end)
                part = segment(span, queries, keys, values, first_column, sight, scoring, tile)
                total = merge(total, part)
        else:
            total = segment((first, end), queries, keys, values, first_column, sight, scoring, tile)
        total = total[0], tl.where(is_bad, missing(tl.float32), total[1]), total[2]

        if ~by_token & (first_token < last_token) & is_spoiled(total):
            by_token = tl.full([], True, tl.int1)
        else:
            out_row = (own_segment.to(tl.int64) * tokens + token) * heads + head
            _store(total, out, statistics, out_row, count, first_column, tile)
            first_row += count


@triton.jit
def _seen_keys(token: tensor, reach: tl.tuple) -> tl.tuple:
    """The first key that a token sees, and the end of them."""
    to_position, before, after, length = reach
    position = token + to_position
    return tl.maximum(position - before, 0), tl.minimum(position + after + 1, length)


@triton.jit
def _store(
    total: tl.tuple,
    out: tensor,
    statistics: tensor,
    row: tensor,
    count: tensor,
    first_column: tensor,
    tile: tl.constexpr,
) -> None:
    is_row = tl.arange(0, tile.rows) < count
    if statistics is None:
        result = quotient(total, out.dtype.element_ty)
    else:
        result = total[2]
        tl.store(statistics + 2 * row, total[0], is_row & (first_column == 0))
        tl.store(statistics + 2 * row + 1, total[1], is_row & (first_column == 0))
    column = first_column + tl.arange(0, tile.columns)[None, :]
    inside = is_row[:, None] & (column < tile.value_head)
    tl.store(out + row[:, None] * tile.value_head + column, result, inside)


@triton.jit
def merging_kernel(
    first_row: tl.int64,
    first_column_tile: tl.int64,
    weighted: tensor,
    statistics: tensor,
    sinks: tensor,
    out: tensor,
    segments: tl.int32,
    rows: tl.int64,
    heads: tl.int32,
    size: tl.int32,
    COLUMNS: tl.constexpr,
    AT_ONCE: tl.constexpr,
) -> None:
    """Finish a row from the partials that `attention_kernel` left for each segment."""
    row = first_row + tl.program_id(0) + tl.arange(0, 1)
    column = (first_column_tile + tl.program_id(1)) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    total = from_sinks(sinks, row % heads, COLUMNS)
    for first in range(0, segments, AT_ONCE):  # to have many loads in flight
        parts: tl.tuple = ()
        for i in tl.static_range(AT_ONCE):
            at, exists = (first + i) * rows + row, first + i < segments
            maximum = tl.load(statistics + 2 * at, exists, other=LOWEST)
            weight = tl.load(statistics + 2 * at + 1, exists, other=0.0)
            sums = tl.load(weighted + at[:, None] * size + column, exists & (column < size), 0.0)
            parts += ((maximum, weight, sums),)
        for i in tl.static_range(AT_ONCE):
            total = merge(total, parts[i])
    result = quotient(total, out.dtype.element_ty)
    tl.store(out + row[:, None] * size + column, result, column < size)


@triton.jit
def _find_rows(row_tile: tensor, batch: tl.tuple, group: tensor, ROWS: tl.constexpr) -> tl.tuple:
    """A tile's sequence, its first row, the end of its rows, and that of the sequence's tokens.

    The tiles of sequence i begin at its first row // ROWS + i. That leaves room for them all
    without the host having to know the counts, and bisection finds i.
    """
    index, past = tl.zeros([], tl.int64), batch[2].to(tl.int64)
    while past - index > 1:
        middle = (index + past) >> 1
        has_begun = _first_token(middle, batch) * group // ROWS + middle <= row_tile
        index, past = tl.where(has_begun, middle, index), tl.where(has_begun, past, middle)
    start, end_token = _first_token(index, batch) * group, _first_token(index + 1, batch)
    first_row = start + tl.maximum(row_tile - (start // ROWS + index), 0) * ROWS
    end_row = tl.minimum(first_row + ROWS, end_token * group)
    return index, first_row, end_row, end_token.to(tl.int32)


@triton.jit
def _first_token(index: tensor, batch: tl.tuple) -> tensor:
    query_starts, tokens, sequences = batch
    if query_starts is None:
        token = index * (tokens // sequences)
    else:
        token = tl.minimum(tl.maximum(tl.load(query_starts + index).to(tl.int64), 0), tokens)
    return token


@triton.jit
def _has_bad_page(
    table: tensor, first: tensor, end: tensor, pages: tensor, PAGE_SIZE: tl.constexpr
) -> tensor:
    """Whether a page that holds one of the keys from `first` up to `end` is outside the cache."""
    past = tl.where(first < end, tl.cdiv(end, PAGE_SIZE), 0)
    is_bad = tl.zeros([_PAGES_AT_ONCE], tl.int32)
    for start in tl.range(first // PAGE_SIZE, past, _PAGES_AT_ONCE, num_stages=1):
        page = tl.load(table + tl.minimum(start + tl.arange(0, _PAGES_AT_ONCE), past - 1))
        is_bad |= ((page < 0) | (page >= pages)).to(tl.int32)
    return tl.max(is_bad) != 0
