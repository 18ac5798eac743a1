"""Bounds for the operations that mix tokens, from inputs that may have errors too."""

import math

import numpy as np

from qref.config import Attention
from qref.conformance.bounds.activation import capped
from qref.conformance.bounds.estimate import FUNCTION_ULPS, LEAST_NORMAL, ROUNDOFF, Estimate, exact
from qref.conformance.replay.precision import Precision
from qref.numerics import FLOAT32, Array
from qref.numerics.dtypes import DType, float_info

_SLICE_SCORES = 2**18
_CHUNK = 64  # tokens


def sum_growth(roundings: int | Array, dtype: DType) -> Array:
    """The relative error after so many roundings to `dtype`."""
    return np.asarray(np.expm1(roundings * math.log1p(float(float_info(dtype).eps) / 2)))


def attention(
    q: Estimate, k: Estimate, v: Estimate, rule: Attention, tokens: Array, precision: Precision
) -> Estimate:
    """q, k and v [keys, their heads, head] -> the result at `tokens`, [tokens, heads, head]."""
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


def convolution(x: Estimate, taps: Array, tokens: Array) -> Estimate:
    """[all tokens, channels], [channels, taps] -> [tokens, channels]."""
    source = tokens[:, None] + np.arange(1 - taps.shape[1], 1)
    terms = x[np.maximum(source, 0)] * exact((source >= 0)[..., None] * taps.T)
    return Estimate(terms.value.swapaxes(1, 2), terms.radius.swapaxes(1, 2)).total()[..., 0]


def gated_delta(
    q: Estimate, k: Estimate, v: Estimate, log_decay: Estimate, strength: Estimate
) -> Estimate:
    """q, k and v [tokens, heads, their head], two of [tokens, heads] -> the same as v.

    Element by element, the state's error would double with every token. But a token takes each
    column s of the state to decay · (1 - strength · k kᵀ) s + strength · v k, which does not
    lengthen it. So what is carried is the length of each column's error, [heads, head].
    """
    (tokens, heads, key_head), head = k.value.shape, v.value.shape[2]
    q, decay = q / math.sqrt(key_head), log_decay.exp().or_flushed()
    # A kernel that works in chunks takes differences of the summed logarithms in one.
    summed = np.cumsum(np.pad(log_decay.size, ((_CHUNK, 0), (0, 0))), axis=0)
    rounding = sum_growth(key_head + _CHUNK, FLOAT32) + 2 * ROUNDOFF * (
        summed[_CHUNK:] - summed[:-_CHUNK]
    )
    state, error = np.zeros((heads, key_head, head)), np.zeros((heads, head))
    out = exact(np.zeros(v.value.shape))
    for token in range(tokens):
        key, beta, kept, lost = (
            k[token],
            strength[token, :, None],
            decay[token, :, None],
            rounding[token, :, None],
        )
        length, moved = _length(key.size), _length(key.radius)
        size = np.linalg.norm(state, axis=1)
        stretch = np.maximum(beta.size * length**2 - 1, 1)
        in_matrix = beta.radius * length**2 + 2 * beta.size * length * moved + 2 * lost
        added = beta * v[token]
        error = stretch * (kept.size * error + kept.radius * size) + kept.size * in_matrix * size
        error += added.radius * length + added.size * (moved + lost * length)

        state = state * kept.value[..., None]
        surprise = v.value[token] - np.einsum("hk,hkv->hv", key.value, state)
        state += key.value[..., None] * (beta.value * surprise)[:, None]
        out.value[token] = np.einsum("hk,hkv->hv", q.value[token], state)
        in_query = _length(q.radius[token] + lost * q[token].size)
        out.radius[token] = _length(q[token].size) * error + in_query * np.linalg.norm(
            state, axis=1
        )
    return out


def _length(vectors: Array) -> Array:
    return np.asarray(np.linalg.norm(vectors, axis=-1, keepdims=True))
