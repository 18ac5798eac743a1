"""How far from the float64 result a right attention can be. `spec/attention.md` derives it.

A call's `arithmetic` and `compute_dtype` declare its precision. Its tiles, the order of its sums
and the moments at which it rescales and divides are free.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from qref.arguments.attention import AttentionPlan
from qref.arguments.matmul import plan_matmul
from qref.config import Attention
from qref.conformance.bounds.estimate import FUNCTION_ULPS, ROUNDOFF, Estimate, exact
from qref.conformance.bounds.matmul import product_estimate
from qref.conformance.case import Bound, Call, OverflowingBound
from qref.conformance.inputs.attention import layout_of, plan_of
from qref.formats import CacheFormat, Format, QTensor
from qref.formats.selection import select
from qref.numerics import FLOAT32, Array, cast
from qref.numerics.dtypes import float_info
from qref.ops.dequantize import dequantize

# In an exponent, a score and a maximum may each meet these roundings: a constant, its product, a
# difference, and as many again where partial results are merged.
_EXPONENT_ROUNDINGS = 6


class Head(NamedTuple):
    """One KV head of one sequence, from the first key that some query sees to the last."""

    rows: tuple[Array, Array]  # the token and the query head of each row
    keys: QTensor  # [keys, head]
    values: QTensor  # [keys, value_head]
    visible: Array  # bool [rows, keys]


def heads_of(call: Call) -> Iterator[Head]:
    """Those that have a query and a key."""
    plan, (starts, lengths, table) = plan_of(call), layout_of(call)
    for sequence, kv_head in np.ndindex(plan.sequences, plan.kv_heads):
        first, end, length = map(int, (starts[sequence], starts[sequence + 1], lengths[sequence]))
        if first == end or not length:
            continue
        token, member = np.divmod(np.arange(first * plan.group, end * plan.group), plan.group)
        position = (length - end + token)[:, None]
        key = np.arange(max(position.min() - plan.before, 0), length)
        slots = table[sequence, key // plan.page_size].astype(np.int64), key % plan.page_size
        yield Head(
            (token, kv_head * plan.group + member),
            _rows(call.inputs["k"], plan.key_format, (*slots, kv_head)),
            _rows(call.inputs["v"], plan.value_format, (*slots, kv_head)),
            (position - plan.before <= key) & (key <= position + plan.after),
        )


def _rows(cache: QTensor | Array, format: Format, index: tuple[Any, ...]) -> QTensor:
    index = index[1 - len(cache.shape) :]
    if isinstance(cache, QTensor):
        rows = select(cache, np.asarray(np.ravel_multi_index(index, cache.shape[:-1])))
        if isinstance(format, CacheFormat):  # which no matmul takes
            return QTensor("f32", rows.shape, {"data": dequantize(rows, FLOAT32)})
        return rows
    stored = cache[index]
    return QTensor(format, stored.shape, {"data": stored})


@np.errstate(all="ignore")
def attention_bound(
    q: Array, k: Any, v: Any, attention: Attention | None = None, **options: Any
) -> Bound:
    """The bound of each element of `qref.attention` with these arguments."""
    call = Call({"q": q, "k": k, "v": v, "attention": attention}, options)
    plan, sinks = plan_of(call), options.get("sinks")
    sinks = np.full(plan.heads, -np.inf) if sinks is None else sinks.astype(np.float64)
    value, radius = np.zeros((2, *plan.shape))
    may_overflow = np.zeros(plan.shape, bool)
    for head in heads_of(call):
        scores = _scores(q[head.rows], head.keys, attention or Attention(), plan)
        weights = _weights(scores, head.visible, sinks[head.rows[1], None])
        # An additive mask cannot hide a score of NaN or +infinity from the other queries.
        is_spoiled = np.any(~head.visible & ~(scores.value < np.inf), axis=1, keepdims=True)
        is_spoiled &= np.isfinite(weights.value).all(axis=1, keepdims=True)
        value[head.rows], radius[head.rows] = _average(weights, head, is_spoiled, plan)
        may_overflow[head.rows] = _may_overflow(head) & np.isfinite(value[head.rows])
    return OverflowingBound(value, radius, may_overflow)


def _may_overflow(head: Head) -> Array:
    """bool [rows, value_head]. Until the last rescaling, each weight may be as large as 1."""
    sizes = np.abs(dequantize(head.values, FLOAT32).astype(np.float64))
    most = head.visible @ np.where(np.isfinite(sizes), sizes, 0)
    return np.asarray(most > float(float_info(FLOAT32).max))


def _product(x: Estimate, w: QTensor, plan: AttentionPlan) -> Estimate:
    """[M, K], [N, K] -> [M, N], as a matmul of the same precision."""
    precision = {"arithmetic": plan.arithmetic, "compute_dtype": plan.compute_dtype}
    as_matmul = plan_matmul(np.empty(x.value.shape, np.float32), w, **precision)
    return product_estimate(x, w, np.zeros(w.rows), as_matmul)


def _scores(queries: Array, keys: QTensor, attention: Attention, plan: AttentionPlan) -> Estimate:
    """[rows, keys], in base e. A kernel may scale the queries and round them again."""
    scale = attention.scale or 1 / math.sqrt(plan.head)
    scaled = (exact(queries).rounded(plan.operand_dtype) * scale).within_ulps(1)
    scores = _product(scaled, keys, plan)
    if attention.softcap is None:
        return scores
    # Kernels without a tanh take it as 2 · sigmoid(2x) - 1.
    tanh = ((scores / attention.softcap * 2).sigmoid() * 2 - 1).within_ulps(FUNCTION_ULPS)
    return tanh * attention.softcap


def _weights(scores: Estimate, visible: Array, sinks: Array) -> Estimate:
    """The softmax [rows, keys + 1], with the sink last. A factor common to a row is no error."""
    score = np.hstack([np.where(visible, scores.value, -np.inf), sinks])
    has_weight = score != -np.inf
    top = np.where(has_weight.any(axis=1, keepdims=True), score.max(axis=1, keepdims=True), 0)
    error = np.pad(scores.radius, ((0, 0), (0, 1)))
    error += _EXPONENT_ROUNDINGS * ROUNDOFF * (np.abs(score) + np.abs(top))
    # So the heaviest key's score counts as right, and its error goes to all the others.
    heaviest = np.arange(len(score)), score.argmax(axis=1)
    error += error[heaviest][:, None]
    error[heaviest] = 0
    # At worst every key, and the sink, rescales the rest: an exponential and a product each.
    rescalings = visible.sum(axis=1, keepdims=True) + 1
    error += rescalings * (2 * FUNCTION_ULPS + 1) * ROUNDOFF

    total = np.maximum(np.exp(score - top).sum(axis=1, keepdims=True), 1)
    weight, most = np.exp(score - top) / total, np.exp(score - top + error) / total
    return Estimate(weight, np.where(has_weight, most - weight, 0)).or_flushed()


def _average(weights: Estimate, head: Head, is_spoiled: Array, plan: AttentionPlan) -> Bound:
    """[rows, value_head]: the weighted values over the weights, which a channel of ones sums."""
    values = dequantize(head.values, FLOAT32)
    operands = cast(cast(values, plan.compute_dtype), FLOAT32)
    is_finite = np.isfinite(operands)
    channels = np.pad(np.where(is_finite, values, 0).T, (0, 1))
    channels[-1] = 1
    sums = _product(weights, QTensor("f32", channels.shape, {"data": channels}), plan)
    is_empty = sums.value[:, -1:] == 0
    average = sums[:, :-1] / Estimate(sums.value[:, -1:] + is_empty, sums.radius[:, -1:])

    # Where qref gives NaN for a value that is not finite, a plain sum gives an infinity. And its
    # 0 · infinity is NaN for the sequence's queries that do not see that value.
    sees = head.visible @ ~is_finite
    infinities = np.inf * (head.visible @ np.where(np.isinf(operands), np.sign(operands), 0))
    value, radius = average.bound(plan.dtype, is_spoiled | ~is_finite.all(axis=0) & ~sees)
    return Bound(np.where(sees, infinities, value), np.where(sees & ~is_spoiled, 0, radius))
