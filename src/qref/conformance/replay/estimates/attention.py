"""Attention, a head and a slice of the queries at a time."""

import math

import numpy as np

from qref.config import Attention
from qref.conformance.bounds.activation import capped
from qref.conformance.bounds.estimate import FUNCTION_ULPS, LEAST_NORMAL, ROUNDOFF, Estimate, exact
from qref.conformance.replay.estimates.task import Task, sum_growth
from qref.conformance.replay.precision import Precision
from qref.numerics import FLOAT32, Array
from qref.numerics.dtypes import DType, float_info

_SLICE_SCORES = 2**18


def attention(task: Task) -> Estimate:
    """q, k and v [keys, their heads, head] -> [the sample's tokens, heads, head]."""
    q, k, v = map(task.given, "qkv")
    rule, tokens, precision = task["attention"], task.sample.tokens, task.precision
    (keys, heads, head), group = q.value.shape, q.value.shape[1] // k.value.shape[1]
    scale = rule.scale or 1 / math.sqrt(head)
    # A runtime may scale the queries, the keys or the scores.
    q = (q[tokens] * scale).rounded(precision.dtype).rounded(precision.cache)
    k, v = k.within_ulps(1).rounded(precision.cache), v.rounded(precision.cache)
    out = exact(np.zeros((len(tokens), heads, v.value.shape[2])))
    step = max(_SLICE_SCORES // keys, 1)
    for start in range(0, len(tokens), step):
        rows = slice(start, start + step)
        distance = tokens[rows, None] - np.arange(keys)
        visible = (np.abs(distance) < (rule.window or keys)) & ((distance >= 0) | (not rule.causal))
        for index in range(heads):
            scores = _scores(q[rows, index], k[:, index // group], rule, precision.dtype)
            mixed = _average(scores, visible, v[:, index // group], precision)
            out.value[rows, index], out.radius[rows, index] = mixed.value, mixed.radius
    return out.rounded(precision.dtype)


def _scores(q: Estimate, k: Estimate, rule: Attention, dtype: DType) -> Estimate:
    """[rows, head], [keys, head] -> [rows, keys]. They may round before and after the scale."""
    growth = sum_growth(q.value.shape[1] + 1, FLOAT32)
    radius = (q.radius + growth * q.size) @ k.size.T + np.abs(q.value) @ k.radius.T
    scores = Estimate(q.value @ k.value.T, radius).rounded(dtype).rounded(dtype)
    return scores if rule.softcap is None else capped(scores, rule.softcap, dtype).rounded(dtype)


def _average(scores: Estimate, visible: Array, v: Estimate, precision: Precision) -> Estimate:
    """[rows, keys] twice, [keys, head] -> the values under the softmax, [rows, head]."""
    score = np.where(visible, scores.value, -np.inf)
    top, seen = score.max(axis=1, keepdims=True), visible.sum(axis=1, keepdims=True)
    # As in `bounds/attention.py`: roundings in each exponent, and a rescaling for each key.
    error = scores.radius + ROUNDOFF * 6 * (np.abs(scores.value) + np.abs(top))
    error = np.where(visible, error + ROUNDOFF * seen * (2 * FUNCTION_ULPS + 1), 0)
    weight, least, most = (np.exp(score - top + shift) for shift in (0, -error, error))
    weight /= weight.sum(axis=1, keepdims=True)
    # A weight is largest when its own score is at its highest and all others at their lowest.
    high = most / (most + least.sum(axis=1, keepdims=True) - least)
    low = least / (least + most.sum(axis=1, keepdims=True) - most)
    moved = np.maximum(high - weight, weight - low)
    tiniest = max(float(float_info(precision.cache).smallest_subnormal), LEAST_NORMAL)
    relative = sum_growth(2, precision.cache) + sum_growth(2 * seen + 8, precision.attention_sums)
    lost = moved + relative * high + tiniest * visible
    underflow = 2 * seen * float(float_info(precision.attention_sums).smallest_subnormal)
    return Estimate(weight @ v.value, lost @ v.size + weight @ v.radius + underflow)
