"""softmax(q @ k.T) @ v, in an order that no tile or page changes. See `spec/attention.md`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from qref.arguments.attention import (
    LOG2_E,
    LOWEST,
    SEGMENT,
    STEP,
    AttentionPlan,
    batch_layout,
    check_indices,
    plan_attention,
)
from qref.config import Attention
from qref.formats import Format, QTensor
from qref.formats.selection import select
from qref.numerics import FLOAT32, Array, cast, dot, exp2, fma, tanh
from qref.numerics.dots import Arithmetic
from qref.numerics.polynomial import single
from qref.ops.dequantize import dequantize
from qref.ops.rows import cut, finished, require_host

_SLICE_ROWS = 256  # (token, head) pairs at a time, each with the scores of one segment


class Partial(NamedTuple):
    """A softmax over some of the keys, not yet divided. A key's weight is 2^(score - maximum)."""

    maximum: Array  # float32 [rows, 1]
    sums: Array  # float32 [rows, value_head + 1]: the weighted values, then the weights alone


@np.errstate(all="ignore")
def attention(
    q: Array,
    k: QTensor | Array,
    v: QTensor | Array,
    attention: Attention | None = None,
    *,
    query_starts: Array | None = None,
    key_lengths: Array | None = None,
    page_table: Array | None = None,
    sinks: Array | None = None,
    arithmetic: Arithmetic = "ieee",
    compute_dtype: object = None,
    dtype: object = None,
) -> Array:
    """q [tokens, heads, head] -> [tokens, heads, value_head], in `dtype` or else in q's.

    k and v are [pages, page_size, kv_heads, head or value_head], or one page without that axis.
    Sequence i has the pages `page_table[i]`, or else page i. Its first `key_lengths[i]` slots
    hold keys, and its queries, `query_starts[i]` up to `query_starts[i + 1]`, stand at the last
    of those positions. By default every slot holds a key and the tokens are shared out evenly.

    `sinks` [heads] are scores that take part in the softmax and have no value.
    """
    batch = {"query_starts": query_starts, "key_lengths": key_lengths, "page_table": page_table}
    types = {"arithmetic": arithmetic, "compute_dtype": compute_dtype, "dtype": dtype}
    plan = plan_attention(q, k, v, attention, sinks=sinks, **batch, **types)
    caches = {name: cache for name, cache in (("k", k), ("v", v)) if not isinstance(cache, QTensor)}
    require_host(q=q, sinks=sinks, **caches, **batch)
    check_indices(plan, **batch)
    starts, lengths = batch_layout(plan, query_starts, key_lengths)
    sinks = np.full(plan.heads, -np.inf, np.float32) if sinks is None else cast(sinks, FLOAT32)

    out = np.empty(plan.shape, plan.dtype)
    for sequence, kv_head in np.ndindex(plan.sequences, plan.kv_heads):
        pages = np.array([sequence]) if page_table is None else page_table[sequence]
        read_keys = partial(_read, k, plan.key_format, plan, pages, kv_head)
        read_values = partial(_read, v, plan.value_format, plan, pages, kv_head)
        start, end, length = int(starts[sequence]), int(starts[sequence + 1]), lengths[sequence]
        for token, head in _rows(start, end, kv_head, plan.group):
            position = (length - (end - token))[:, None]
            low = np.maximum(position - plan.before, 0)
            high = np.minimum(position + plan.after + 1, length)
            queries = cast(q[token, head], plan.operand_dtype)
            total = _attend(queries, read_keys, read_values, low, high, sinks[head, None], plan)
            out[token, head] = finished(_quotient(total), plan.dtype)
    return out


def _rows(start: int, end: int, kv_head: int, group: int) -> Iterator[tuple[Array, Array]]:
    """The token and the head of each row, a slice of rows at a time.

    A row is one of the tokens from `start` up to `end`, with one of the `group` query heads that
    share this KV head.
    """
    for rows in cut(range(start * group, end * group), _SLICE_ROWS):
        token, member = np.divmod(np.arange(rows.start, rows.stop), group)
        yield token, kv_head * group + member


def _attend(
    queries: Array,
    read_keys: Callable[[Array], Array],
    read_values: Callable[[Array], Array],
    low: Array,
    high: Array,
    sinks: Array,
    plan: AttentionPlan,
) -> Partial:
    """The sink, and then the segments from left to right.

    Each of the queries [rows, head] sees the keys from its `low` up to its `high` [rows, 1].
    """
    total = _sink(sinks, plan.value_head)
    first, end = int(low.min()), int(high.max())
    if first >= end:
        return total
    # A key that a row does not see leaves it as it is, so steps that no row sees are left out.
    for start in range(first - first % SEGMENT, end, SEGMENT):
        key = np.arange(max(start, first - first % STEP), min(start + SEGMENT, end))
        visible = (low <= key) & (key < high)
        # The first step may begin in a page that has been freed. Key `first` is read instead.
        slot = np.maximum(key, first)
        scores = np.where(visible, _scores(queries, read_keys(slot), plan), single(-np.inf))
        total = _merge(total, _segment(scores, read_values(slot), visible, plan))
    return total


def _scores(queries: Array, keys: Array, plan: AttentionPlan) -> Array:
    """[rows, head], [keys, head] -> float32 [rows, keys], times log2(e) for the sake of `exp2`."""
    scores = dot(queries, keys, arithmetic=plan.arithmetic) * single(plan.factor)
    return scores if plan.cap is None else tanh(scores) * single(plan.cap)


def _segment(scores: Array, values: Array, visible: Array, plan: AttentionPlan) -> Partial:
    """The online softmax of scores [rows, keys] with values [keys, value_head], step by step."""
    # With a column of ones, one dot product also sums the weights, rounded as for the values.
    values = np.column_stack([values, np.ones(len(values), values.dtype)])
    # 0 * inf is NaN, so a value that is not finite would spoil even the rows that do not see it.
    # It is summed as 0, and the rows that do see it get their NaN at the end.
    is_finite = np.isfinite(values)
    values = np.where(is_finite, values, np.zeros_like(values))
    sees_non_finite = visible @ ~is_finite

    maximum = np.full((len(scores), 1), LOWEST, np.float32)
    sums = np.zeros((len(scores), values.shape[1]), np.float32)
    for start in range(0, len(values), STEP):
        step = slice(start, start + STEP)
        previous, maximum = maximum, np.maximum(maximum, scores[:, step].max(1, keepdims=True))
        weights = cast(exp2(scores[:, step] - maximum), plan.operand_dtype)
        sums = sums * exp2(previous - maximum)
        sums = dot(weights, values[step].T, arithmetic=plan.arithmetic, start=sums)
    return Partial(maximum, np.where(sees_non_finite, single(np.nan), sums))


def _sink(sinks: Array, value_head: int) -> Partial:
    """[rows, 1] -> the softmax of one score with a value of zeros. -infinity weighs nothing."""
    score = sinks * single(LOG2_E)
    maximum = np.maximum(score, single(LOWEST))
    return Partial(maximum, np.pad(exp2(score - maximum), ((0, 0), (value_head, 0))))


def _merge(left: Partial, right: Partial) -> Partial:
    """Both, rescaled to the larger maximum. Only the right one's product is fused with the sum."""
    maximum = np.maximum(left.maximum, right.maximum)
    kept = left.sums * exp2(left.maximum - maximum)
    return Partial(maximum, fma(right.sums, exp2(right.maximum - maximum), kept))


def _quotient(total: Partial) -> Array:
    """Weighted values over weights: float32 [rows, value_head]. A row without weight is zeros."""
    weighted, weight = total.sums[:, :-1] + single(0), total.sums[:, -1:]  # -0 + 0 is +0
    quotient = weighted / np.where(weight == 0, single(1), weight)
    return np.where(np.isfinite(weighted), quotient, single(np.nan))


def _read(
    cache: QTensor | Array,
    format: Format,
    plan: AttentionPlan,
    pages: Array,
    kv_head: int,
    positions: Array,
) -> Array:
    """One head of a sequence's keys or values at `positions` [keys] -> operands [keys, size]."""
    page, slot = pages[positions // plan.page_size].astype(np.int64), positions % plan.page_size
    if isinstance(cache, QTensor):
        rows = (page * plan.page_size + slot) * plan.kv_heads + kv_head
        decoded = dequantize(select(cache, rows), plan.compute_dtype)
    else:
        stored = cache[slot, kv_head] if cache.ndim == 3 else cache[page, slot, kv_head]
        decoded = dequantize(QTensor(format, stored.shape, {"data": stored}), plan.compute_dtype)
    return cast(decoded, plan.operand_dtype)
