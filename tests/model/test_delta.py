"""The delta layer's operations against their specification, one scalar at a time."""

import numpy as np
import pytest
from oracles.rational import as_array, fmaf
from support.helpers import activations, assert_same_bytes

import qref
from qref.model.delta import convolution, gated_delta, log_decay
from qref.numerics import exp


def test_the_convolution_is_a_chain_from_the_oldest_tap():
    x, taps = activations((6, 1), np.float32), activations((1, 4), np.float32, seed=1)
    padded, expected = [0.0] * 3 + x[:, 0].tolist(), [0.0] * 6
    for token, tap in np.ndindex(6, 4):
        expected[token] = fmaf(padded[token + tap], float(taps[0, tap]), expected[token])
    assert_same_bytes(convolution(x, taps)[:, 0], as_array(expected))
    assert_same_bytes(convolution(x[2:], taps, x[:2])[:, 0], as_array(expected[2:]))


def test_the_decay_neither_overflows_nor_loses_a_small_step():
    a, zero = np.array([[-80], [-20], [0], [20], [1000]], np.float32), np.zeros(1, np.float32)
    expected = -np.logaddexp(0, a.astype(np.float64))
    np.testing.assert_allclose(log_decay(a, zero, a_log=zero), expected, rtol=2**-21)
    with pytest.raises(qref.QrefError, match="either a_log or rate"):
        log_decay(a, zero)


@pytest.mark.parametrize(("tiled", "key_heads"), [(False, [0, 0, 1, 1]), (True, [0, 1, 0, 1])])
def test_the_recurrence_rounds_where_the_specification_says(tiled, key_heads):
    shapes = [(3, 2, 4), (3, 2, 4), (3, 4, 1), (3, 4), (3, 4)]
    q, k, v, g, b = (activations(shape, np.float32, seed) for seed, shape in enumerate(shapes))

    def summed(terms):
        return (terms[0] + terms[1]) + (terms[2] + terms[3])

    out, state = gated_delta(q, k, v, g, b, tiled=tiled)
    for head, key_head in enumerate(key_heads):
        column = np.zeros(4, np.float32)
        for token in range(3):
            column = column * exp(g[token, head, None])
            correction = (v[token, head, 0] - summed(column * k[token, key_head])) * b[token, head]
            column = column + k[token, key_head] * correction
            assert out[token, head, 0] == summed(column * (q[token, key_head] / 2))
        assert_same_bytes(state[head, :, 0], column)
