"""The steps of a gated delta layer that no other layer has. See `spec/delta.md`."""

import math

import numpy as np

from qref.conformance.bounds.estimate import FUNCTION_ULPS, ROUNDOFF, Estimate, exact
from qref.conformance.replay.estimates.task import Task, sum_growth
from qref.numerics import FLOAT32, Array

_CHUNK = 64  # tokens


def convolution(task: Task) -> Estimate:
    """x [all tokens, channels], taps [channels, taps] -> [the sample's tokens, channels]."""
    x, taps = task.given("x"), task["taps"]
    source = task.sample.tokens[:, None] + np.arange(1 - taps.shape[1], 1)
    terms = x[np.maximum(source, 0)] * exact((source >= 0)[..., None] * taps.T)
    by_channel = Estimate(terms.value.swapaxes(1, 2), terms.radius.swapaxes(1, 2))
    return by_channel.total()[..., 0].rounded(task.precision.dtype)


def log_decay(task: Task) -> Estimate:
    dtype, x = task.precision.dtype, task.given("a") + exact(task["bias"])
    rate = exact(task["rate"]) if task["a_log"] is None else -exact(task["a_log"]).exp()
    # Taken as log(1 + e^x), a softplus loses a small e^x.
    softplus = x.rounded(dtype).through(lambda x: np.logaddexp(0, x), 2 * FUNCTION_ULPS)
    return (rate.rounded(dtype) * softplus.widened(ROUNDOFF).rounded(dtype)).rounded(dtype)


def gated_delta(task: Task) -> Estimate:
    q, k, v = map(task.given, "qkv")
    heads, key_heads = v.value.shape[1], k.value.shape[1]
    each = np.arange(heads)
    key_head = each % key_heads if task["tiled"] else each // (heads // key_heads)
    q, k = q[:, key_head], k[:, key_head]
    result = _recurrence(q, k, v, task.given("log_decay"), task.given("strength"))
    return result[task.sample.tokens].rounded(task.precision.dtype)


def _recurrence(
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
    in_chunk = summed[_CHUNK:] - summed[:-_CHUNK]
    rounding = sum_growth(key_head + _CHUNK, FLOAT32) + 2 * ROUNDOFF * in_chunk
    state = np.zeros((heads, key_head, head))
    size, error = np.zeros((2, heads, head))  # the length of each column, and of its error
    out = exact(np.zeros(v.value.shape))
    for token in range(tokens):
        key, beta = k[token], strength[token, :, None]
        kept, lost = decay[token, :, None], rounding[token, :, None]
        length, moved = _length(key.size), _length(key.radius)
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
        size = np.linalg.norm(state, axis=1)
        out.radius[token] = _length(q[token].size) * error + in_query * size
    return out


def _length(vectors: Array) -> Array:
    return np.asarray(np.linalg.norm(vectors, axis=-1, keepdims=True))
