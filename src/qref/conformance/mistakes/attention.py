"""Mistakes that real runtimes have made in attention, and with the unused slots of a cache."""

import math
from typing import Any

import numpy as np

from qref.arguments.attention import STEP
from qref.config import Attention, Scale
from qref.conformance.bounds.attention import Head, heads_of
from qref.conformance.case import Call, Mistake
from qref.conformance.inputs.attention import LAYERS, layout_of, plan_of
from qref.formats import QTensor
from qref.numerics import FLOAT16, FLOAT32, Array, cast
from qref.ops.activation import scale
from qref.ops.attention import attention as reference
from qref.ops.dequantize import dequantize
from qref.ops.rows import rounded

_FINITE_MASK = -50_000


def _call(q: Array, k: Any, v: Any, attention: Attention | None = None, **options: Any) -> Call:
    return Call({"q": q, "k": k, "v": v, "attention": attention or Attention()}, options)


def _products(call: Call, head: Head) -> Array:
    """q·k, float64 [rows, keys], and -infinity where a query does not see the key."""
    products = call.inputs["q"][head.rows].astype(np.float64) @ dequantize(head.keys, FLOAT32).T
    return np.where(head.visible, products, -np.inf)


def _products_in_float16(*inputs: Any, **options: Any) -> Array:
    call = _call(*inputs, **options)
    plan = plan_of(call)
    out, factor = np.zeros(plan.shape), call.inputs["attention"].scale or 1 / math.sqrt(plan.head)
    for head in heads_of(call):
        scores = cast(_products(call, head), FLOAT16).astype(np.float64) * factor
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        average = weights @ dequantize(head.values, FLOAT32) / weights.sum(axis=1, keepdims=True)
        out[head.rows] = np.where(head.visible.any(axis=1, keepdims=True), average, 0)
    return cast(out, plan.dtype)


def _scaling_from_float16(x: Array, factor: Scale, **options: Any) -> Array:
    return scale(rounded(x, FLOAT16) if x.dtype == FLOAT32 else x, factor, **options)


def _finite_mask(*inputs: Any, **options: Any) -> Array:
    call, out = _call(*inputs, **options), reference(*inputs, **options)
    for head in heads_of(call):
        is_lost = _products(call, head).max(axis=1, keepdims=True) < _FINITE_MASK
        out[head.rows] = np.where(is_lost, np.zeros((), out.dtype), out[head.rows])
    return out


def _unused_values_times_zero(*inputs: Any, **options: Any) -> Array:
    call, out = _call(*inputs, **options), reference(*inputs, **options)
    plan, (starts, lengths, table), v = plan_of(call), layout_of(call), call.inputs["v"]
    values = dequantize(v, FLOAT32) if isinstance(v, QTensor) else v.astype(np.float32)
    values = values.reshape(plan.pages, plan.page_size, plan.kv_heads, plan.value_head)
    for sequence in np.flatnonzero((np.diff(starts) > 0) & (lengths > 0)):
        page, slot = divmod(lengths[sequence] - 1, plan.page_size)
        past_the_end = values[table[sequence, page], slot + 1 :][: -lengths[sequence] % STEP]
        is_nan = ~np.isfinite(past_the_end).all(axis=0).repeat(plan.group, axis=0)
        out[starts[sequence] : starts[sequence + 1], is_nan] = np.nan
    return out


MISTAKES = (
    Mistake(
        "masked-values-times-nan",
        wrong="Slots past the end of a sequence get a weight of 0, and are still multiplied in.",
        symptom="NaN on a fresh or reused cache, and none once it has been filled with zeros.",
        fix="Load 0 for the values of slots that are not in use.",
        source="https://github.com/Dao-AILab/flash-attention/issues/2374",
        subjects=tuple(subject for subject, layer in LAYERS.items() if layer.index_dtype),
        kernels={"attention": _unused_values_times_zero},
    ),
    Mistake(
        "finite-mask-value",
        wrong="The mask, and the running maximum at its start, are -50,000 beside unscaled q·k.",
        symptom="Zeros for a query whose every q·k is below that.",
        fix="Mask with -infinity, and give zeros only to a query that sees no key.",
        source="https://github.com/flashinfer-ai/flashinfer/pull/4401",
        subjects=("grouped",),
        kernels={"attention": _finite_mask},
    ),
    Mistake(
        "attention-scores-f16",
        wrong="q·k is rounded to float16 before it is scaled.",
        symptom="Infinite scores from finite inputs, and then NaN from the softmax.",
        fix="Keep the scores and the softmax in float32.",
        source="https://github.com/turboderp-org/exllamav2/issues/493",
        subjects=("grouped", "float32", "attention"),
        kernels={"attention": _products_in_float16, "scale": _scaling_from_float16},
    ),
)
