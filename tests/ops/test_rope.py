"""The reference RoPE. tests/config holds it to transformers, family by family."""

import re
from dataclasses import replace

import mpmath
import numpy as np
import pytest
import torch
from oracles.record_vllm import RECORDED
from safetensors.torch import load_file
from support.helpers import activations, assert_same_bytes
from transformers.models.neomme.modeling_neomme import NeoMMERotaryEmbedding

import qref
from qref import Rope
from qref.config.axes import pair_axes
from qref.config.frequencies import frequencies
from qref.numerics import BFLOAT16, FLOATS


def test_pairings():
    x, one = np.float32([[[1, 0, 0, 0]]]), np.array([1])
    cos, sin = (float(f(np.float32(1))) for f in (qref.numerics.cos, qref.numerics.sin))
    assert qref.rope(x, one).tolist() == [[[cos, 0, sin, 0]]]
    assert qref.rope(x, one, Rope(pairing="adjacent")).tolist() == [[[cos, sin, 0, 0]]]
    assert qref.rope(x, one, Rope(pairing="adjacent_to_half")).tolist() == [[[cos, 0, sin, 0]]]
    assert qref.rope(x, one, Rope(reverse=True)).tolist() == [[[cos, 0, -sin, 0]]]
    assert qref.rope(x, -one).tolist() == [[[cos, 0, -sin, 0]]]


@pytest.mark.parametrize("base", [1e4, 5e5, 1e7])
@pytest.mark.parametrize("width", [6, 96, 128])
def test_frequencies_are_correctly_rounded(base, width):
    with mpmath.workprec(200):
        true = [mpmath.mpf(base) ** (mpmath.mpf(-2 * i) / width) / 3 for i in range(width // 2)]
    with mpmath.workprec(24):
        expected = np.float32([float(+value) for value in true])
    assert_same_bytes(frequencies(Rope(base=base, schedule="linear", factor=3), width, 0), expected)


@pytest.mark.parametrize(("name", "more"), [("ntk", {}), ("ntk-mixed", {"mixed_b": 0.625})])
def test_ntk_is_vllms(name, more):
    scaling = {"rope_type": "ntk", "factor": 8, **more}
    rope = Rope.from_config({"model_type": "llama", "rope_scaling": scaling})
    np.testing.assert_allclose(frequencies(rope, 128, 0), load_file(RECORDED)[name], rtol=5e-7)


@pytest.mark.parametrize("last", [2**11, 2**17, 2**24])
def test_the_error_against_float64_is_as_stated(last):
    positions = np.arange(last - 255, last + 1)
    x = np.zeros((256, 1, 128), np.float32)
    x[..., :64] = 1
    result = qref.rope(x, positions)[:, 0]

    def error(angles):
        return np.abs(result - np.concatenate([np.cos(angles), np.sin(angles)], axis=1))

    angles = positions[:, None] * 1e4 ** (-np.arange(64) / 64)
    assert (error(angles) <= (2 * np.tile(angles, 2) + 2) * 2**-24).all()
    single = positions[:, None].astype(np.float32) * frequencies(Rope(), 128, 0)
    assert error(single.astype(np.float64)).max() <= 2 * 2**-24


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("trailing", [False, True])
def test_other_channels_keep_their_bits(dtype, trailing):
    x = np.frombuffer(np.random.default_rng(0).bytes(4000 * dtype.itemsize), dtype).reshape(
        -1, 2, 10
    )
    turning, still = (slice(6, 10), slice(6)) if trailing else (slice(4), slice(4, 10))
    result = qref.rope(x, np.arange(200), Rope(width=4, trailing=trailing))
    assert_same_bytes(result[..., still], x[..., still])
    assert_same_bytes(result[..., turning], qref.rope(x[..., turning], np.arange(200)))
    assert_same_bytes(qref.rope(x, np.arange(200), Rope(width=0)), x)


def test_a_token_depends_on_nothing_else():
    x, positions = activations((300, 3, 64), BFLOAT16), np.arange(300)[::-1] * 1000
    whole = qref.rope(x, positions)
    assert_same_bytes(qref.rope(x[170:, 1:], positions[170:].astype(np.int32)), whole[170:, 1:])
    assert qref.rope(x[:0], positions[:0]).shape == (0, 3, 64)


def test_sequence_length_is_an_input_and_no_state():
    x, positions = activations((4, 1, 8)), np.arange(4)
    dynamic = Rope(schedule="dynamic", factor=2, context=16)
    longer = qref.rope(x, positions, dynamic, sequence_length=32)
    assert_same_bytes(longer, qref.rope(x, positions, Rope(schedule="ntk_alpha", factor=3)))
    assert_same_bytes(qref.rope(x, positions, dynamic, sequence_length=16), qref.rope(x, positions))

    longrope = Rope(schedule="longrope", context=16, long_divisors=[2] * 4, long_attention_factor=3)
    assert_same_bytes(
        qref.rope(x, positions, longrope, sequence_length=17),
        qref.rope(x, positions, Rope(schedule="linear", factor=2, attention_factor=3)),
    )


def test_plain_positions_stand_for_every_axis():
    x, positions, rope = activations((5, 2, 16)), np.arange(5), Rope(sections=(2, 3, 3))
    assert_same_bytes(qref.rope(x, positions, rope), qref.rope(x, np.stack([positions] * 3), rope))
    assert_same_bytes(qref.rope(x, positions, rope), qref.rope(x, positions))


def test_two_interleaved_axes_are_neommes_rows_and_columns():
    axis_numbers = torch.arange(2)[:, None].expand(2, 8)
    theirs = NeoMMERotaryEmbedding.recomposition_frequencies(None, axis_numbers)
    ours = pair_axes(Rope(sections=(4, 4), layout="interleaved"), 8)
    assert ours.flatten().tolist() == theirs.tolist()


@pytest.mark.parametrize(
    ("fields", "arguments", "message"),
    [
        ({"pairing": "neox"}, {}, "Rope.pairing is 'neox': the choices are half,"),
        ({"factor": 2}, {}, "Rope.factor has no meaning in the default schedule"),
        ({"schedule": "yarn"}, {}, "the yarn schedule needs Rope.context"),
        ({"schedule": "dynamic", "context": 4}, {}, "needs sequence_length"),
        ({"schedule": "linear", "factor": 0.1}, {}, "a frequency of 10, past the limit of 4"),
        ({"width": 3}, {}, "must be even"),
        ({"width": 10}, {}, "have only 8 channels"),
        ({"divisors": [1, 2]}, {}, "Rope.divisors has 2 entries, and 4 pairs turn"),
        ({"sections": [1, 1]}, {}, "must add up to the 4 pairs"),
        ({}, {"x": np.ones((2, 8), np.float32)}, "x must be [tokens, heads, head]"),
        ({}, {"x": np.ones((2, 1, 8))}, "not float64"),
        ({}, {"x": torch.ones(2, 1, 8)}, "the reference reads NumPy arrays"),
        ({}, {"positions": np.arange(3)}, "positions must have shape [2], not [3]"),
        ({}, {"positions": np.ones(2)}, "positions must be int32 or int64"),
        ({}, {"positions": np.array([0, 2**24 + 1])}, "position 16777217 is past the limit"),
    ],
)
def test_refusals(fields, arguments, message):
    arguments = {"x": activations((2, 1, 8)), "positions": np.arange(2)} | arguments
    with pytest.raises(qref.QrefError, match=re.escape(message)):
        qref.rope(rope=replace(Rope(), **fields), **arguments)
