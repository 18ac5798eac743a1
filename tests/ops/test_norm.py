"""The reference norms. tests/config holds them to transformers, family by family."""

import re

import numpy as np
import pytest
import torch
from oracles.decoder_steps import array
from oracles.record_vllm import RECORDED
from safetensors.torch import load_file
from support.helpers import activations, assert_same_bytes
from transformers.models.kimi_linear import modeling_kimi_linear as kimi
from transformers.models.qwen3_next import modeling_qwen3_next as qwen

import qref
from qref import Norm
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32


def test_the_cast_before_the_weight_shows():
    x, weight = np.array([3, 4], BFLOAT16), np.array([3, 3], BFLOAT16)
    assert qref.norm(x, weight)[1] == 3.390625
    assert qref.norm(x, weight, Norm(rounds=["normalized"]))[1] == 3.40625


def test_the_sum_is_pairwise():
    """From the left, each 1 would be lost beside 2^24. In pairs, six of the seven count."""
    x = np.float32([4096, 1, 1, 1, 1, 1, 1, 1])
    expected = x * (1 / np.sqrt(np.float32(2**24 + 6)))
    assert_same_bytes(qref.norm(x, None, Norm(kind="l2", eps=0)), expected)


@pytest.mark.parametrize(("model", "divide"), [(qwen, False), (kimi, True)])
def test_l2_in_sixteen_bits_throughout(model, divide):
    x = activations((512, 128))
    ours = qref.norm(x, None, Norm(kind="l2", rounds=["statistics", "scale"], divide=divide))
    theirs = array(model.l2norm(torch.from_numpy(x)))
    assert np.mean(ours == theirs) > 0.99 > np.mean(qref.norm(x, None, Norm(kind="l2")) == theirs)


def test_l2_floor_is_torchs_normalize():
    x = activations((8, 40), FLOAT32) * np.float32(10.0 ** -np.arange(8))[:, None]
    theirs = torch.nn.functional.normalize(torch.from_numpy(x).double(), eps=1e-3).numpy()
    np.testing.assert_allclose(qref.norm(x, None, Norm(kind="l2_floor", eps=1e-3)), theirs, 5e-7)


def test_one_infinity_gives_zeros_and_a_single_nan():
    x = np.float16([[1, np.inf, -2, 3], [300, 300, 300, 300]])
    assert_same_bytes(qref.norm(x), np.float16([[0, np.nan, -0.0, 0], [1, 1, 1, 1]]))


def test_groups_and_heads_are_rows():
    x, own = activations((700, 4, 24), BFLOAT16), activations((4, 24), FLOAT32, seed=1)
    expected = np.stack([qref.norm(x[:, head], own[head]) for head in range(4)], axis=1)
    assert_same_bytes(qref.norm(x, own), expected)
    grouped = qref.norm(x.reshape(700, 96), own.flatten(), Norm(group_size=24))
    assert_same_bytes(grouped, expected.reshape(700, 96))
    shared = qref.norm(x.reshape(700, 96), own[0], Norm(group_size=24))
    assert_same_bytes(shared, qref.norm(x, own[0]).reshape(700, 96))


@pytest.mark.parametrize("shape", [(0, 4), (3, 0), (2, 0, 4)])
def test_empty_arrays(shape):
    x = np.ones(shape, np.float16)
    assert qref.norm(x, np.ones(shape[-1], np.float16)).shape == shape
    assert [result.shape for result in qref.add_norm(x, x)] == [shape, shape]


@pytest.mark.parametrize(
    ("convention", "dtype", "normed", "kept"),
    [
        ("rounded", FLOAT16, np.nan, np.inf),
        ("clamped", FLOAT16, 1, 65504),
        ("unrounded", FLOAT16, 1, np.inf),
        ("rounded", FLOAT32, 1, 80000),
    ],
)
def test_a_residual_that_overflows_float16(convention, dtype, normed, kept):
    x = np.full(4, 40000, FLOAT16)
    result, residual = qref.add_norm(x, x.astype(dtype), None, Norm(residual=convention))
    assert_same_bytes(result, np.full(4, normed, FLOAT16))
    assert_same_bytes(residual, np.full(4, kept, dtype))


def test_add_norm_is_an_add_and_a_norm():
    x, residual, weight = (activations((9, 100), BFLOAT16, seed) for seed in range(3))
    norm = Norm(rounds=["normalized"])
    result, total = qref.add_norm(x, residual, weight[0], norm)
    assert_same_bytes(total, x + residual)
    assert_same_bytes(result, qref.norm(total, weight[0], norm))
    unrounded, _ = qref.add_norm(x, residual, weight[0], Norm(residual="unrounded"))
    exact = x.astype(FLOAT32) + residual.astype(FLOAT32)
    assert_same_bytes(unrounded, qref.norm(exact, weight[0], dtype=BFLOAT16))


def test_vllm_normalizes_the_unrounded_sum():
    vllm = {name: array(tensor) for name, tensor in load_file(RECORDED).items()}
    arrays = [vllm[name] for name in ("x", "residual", "weight")]
    (unrounded, total), (rounded, _) = (
        qref.add_norm(*arrays, Norm(eps=1e-5, rounds=["normalized"], residual=residual))
        for residual in ("unrounded", "rounded")
    )
    assert_same_bytes(total, vllm["total"])
    assert_same_bytes(unrounded, vllm["normed"])
    assert np.mean(rounded == vllm["normed"]) < 0.9


X = activations((2, 6))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Norm(rounds=["weight"]), "Norm.rounds is 'weight': the choices are gain,"),
        (lambda: Norm(eps=-1), "Norm.eps must not be negative"),
        (lambda: Norm(gate_first=True), "Norm.gate_first has no meaning without a gate"),
        (lambda: qref.norm(X, X[0], 1e-6), "expected a qref.Norm, not float"),
        (lambda: qref.norm(X, X[0, :3]), "weight has shape [3]: it must be the end of x's [2, 6]"),
        (lambda: qref.norm(X, None, Norm(group_size=4)), "does not divide x's 6 channels"),
        (lambda: qref.norm(X, None, Norm(weight_offset=1)), "need a weight"),
        (lambda: qref.norm(X, None, Norm(gate="silu")), "Norm.gate is silu, and no gate is given"),
        (lambda: qref.norm(X, gate=X), "Norm.gate is None, and a gate is given"),
        (lambda: qref.norm(X, X[0], bias=X), "bias has shape [2, 6], and weight has [6]"),
        (lambda: qref.add_norm(X, None), "residual must be an array"),
        (lambda: qref.add_norm(X, X[0]), "residual has shape [6], and x has [2, 6]"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(qref.QrefError, match=re.escape(message)):
        call()
