"""The operations of a gated delta layer, which only the reference has. See `spec/delta.md`."""

import numpy as np

from qref.arguments.arrays import require_floats
from qref.errors import QrefError
from qref.numerics import FLOAT32, Array, cast, exp, fma, pairwise_sum, unify_nans
from qref.numerics.polynomial import single
from qref.ops.routing import softplus
from qref.ops.rows import finished


@np.errstate(all="ignore")
def convolution(x: Array, taps: Array, earlier: Array | None = None) -> Array:
    """Each channel over time: [tokens, channels], [channels, taps] -> the same as x.

    The last tap meets the token itself. Before x stand the rows of `earlier`, and then zeros.
    """
    require_floats("taps", taps, (x.shape[1], taps.shape[-1]))
    count, reach = len(x), taps.shape[1] - 1
    history = [np.zeros((reach, x.shape[1]), np.float32), earlier, x]
    inputs = np.concatenate([cast(rows, FLOAT32) for rows in history if rows is not None])
    inputs = inputs[len(inputs) - count - reach :]
    total: Array = np.zeros(x.shape, np.float32)
    for age, tap in enumerate(taps.T):  # the oldest first
        total = fma(inputs[age : age + count], tap, total)
    return finished(total, x.dtype)


@np.errstate(all="ignore")
def log_decay(
    a: Array, bias: Array, *, a_log: Array | None = None, rate: Array | None = None
) -> Array:
    """rate · softplus(a + bias): [tokens, heads], [heads] -> float32 [tokens, heads].

    A GGUF file stores the `rate` [heads], which is -exp(`a_log`).
    """
    if a_log is not None and rate is None:
        rate = -exp(cast(a_log, FLOAT32))
    elif a_log is not None or rate is None:
        raise QrefError("log_decay takes either a_log or rate")
    return unify_nans(cast(rate, FLOAT32) * softplus(cast(a, FLOAT32) + cast(bias, FLOAT32)))


@np.errstate(all="ignore")
def gated_delta(
    q: Array,
    k: Array,
    v: Array,
    log_decay: Array,
    strength: Array,
    state: Array | None = None,
    *,
    tiled: bool = False,
) -> tuple[Array, Array]:
    """q, k [tokens, key heads, key head], v [tokens, heads, head] -> the same as v, and the state.

    `log_decay` and `strength` are [tokens, heads]. The state is float32 [heads, key head, head].
    Neighbouring heads share a key head, or if `tiled`, the key heads take turns.
    """
    (tokens, key_heads, key_head), (_, heads, head) = q.shape, v.shape
    if heads % key_heads:
        raise QrefError(f"{heads} value heads cannot be shared out among {key_heads} key heads")
    state = np.zeros((heads, key_head, head), np.float32) if state is None else state
    require_floats("k", k, q.shape)
    require_floats("v", v, (tokens, heads, head))
    require_floats("log_decay", log_decay, (tokens, heads))
    require_floats("strength", strength, (tokens, heads))
    require_floats("state", state, (heads, key_head, head))

    own = np.arange(heads) % key_heads if tiled else np.arange(heads) // (heads // key_heads)
    q, k = cast(q, FLOAT32)[:, own] / np.sqrt(single(key_head)), cast(k, FLOAT32)[:, own]
    decay, strength = exp(cast(log_decay, FLOAT32)), cast(strength, FLOAT32)
    out = np.empty(v.shape, np.float32)
    for token in range(tokens):
        state = state * decay[token, :, None, None]
        surprise = cast(v[token], FLOAT32) - _recall(state, k[token])
        correction = surprise * strength[token, :, None]
        state = state + k[token, :, :, None] * correction[:, None, :]
        out[token] = _recall(state, q[token])
    return finished(out, v.dtype), unify_nans(state)


def _recall(state: Array, key: Array) -> Array:
    """What the state holds under a key [heads, key head]: [heads, head]."""
    return pairwise_sum(state.swapaxes(1, 2) * key[:, None, :])
