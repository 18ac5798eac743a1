"""The reference activations and scalings. tests/config holds them to transformers' models."""

import re

import numpy as np
import pytest
import torch
from oracles.decoder_steps import array
from support.helpers import activations, assert_same_bytes
from transformers.activations import ACT2FN, XIELUActivation

import qref
from qref import Glu, Scale
from qref.numerics import BFLOAT16, FLOAT32

FUNCTIONS = {
    **{name: Glu(activation=name) for name in ("silu", "gelu", "relu", "relu2", "sigmoid")},
    "gelu_pytorch_tanh": Glu(activation="gelu_tanh"),
    "quick_gelu": Glu(activation="swish", alpha=1.702),
}


def bfloat16(values):
    return torch.from_numpy(values.astype(np.float32)).bfloat16()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_is_within_the_stated_error_of_float64(name):
    x = np.linspace(-30, 30, 20001, dtype=np.float32)
    true = ACT2FN[name](torch.from_numpy(x).double()).numpy()
    error = np.abs(qref.glu(x, None, FUNCTIONS[name]) - true)
    assert (error <= 4 * 2**-24 * np.maximum(np.abs(x), np.abs(true))).all()


def test_xielu_is_transformers_to_the_bit():
    module, x = XIELUActivation(), activations(5000, BFLOAT16) * np.array(3, BFLOAT16)
    positive, negative = map(torch.nn.functional.softplus, (module.alpha_p, module.alpha_n))
    constants = [
        value.item() for value in (positive, module.beta + negative, module.beta, module.eps)
    ]
    ours = qref.glu(x, None, Glu(activation="xielu", xielu=constants, casts="stepwise"))
    assert_same_bytes(ours, array(module(bfloat16(x))))


def test_the_ends_of_silu():
    x = np.float32([-np.inf, -100, -0.0, 100, np.inf, np.nan])
    assert_same_bytes(qref.glu(x), np.float32([np.nan, -0.0, -0.0, 100, np.inf, np.nan]))


def test_limits_keep_nan():
    gate, up = np.float32([np.nan, 50, 50]), np.float32([1, np.nan, -9])
    result = qref.glu(gate, up, Glu(activation="relu", limit=7, up_offset=1))
    assert_same_bytes(result, np.float32([np.nan, np.nan, -42]))


def test_views_of_a_fused_projection():
    fused = activations((2, 300, 128))
    gate, up = fused[..., 0::2], fused[..., 1::2]
    assert_same_bytes(qref.glu(gate, up)[1, 299], qref.glu(gate[1, 299].copy(), up[1, 299].copy()))
    assert qref.glu(gate[:, :0], up[:, :0], dtype=FLOAT32).shape == (2, 0, 64)


def test_softcap():
    x = activations(4000, FLOAT32) * 40
    np.testing.assert_allclose(qref.softcap(x, 30), 30 * np.tanh(x.astype(np.float64) / 30), 6e-7)
    theirs = array(torch.tanh(bfloat16(x) / 30) * 30)
    assert_same_bytes(qref.softcap(x.astype(BFLOAT16), 30, casts="stepwise"), theirs)
    assert qref.softcap(np.float16([-np.inf, np.inf]), 30).tolist() == [-30, 30]


def test_the_forms_of_a_scale_are_torchs():
    x, residual = activations(4000, BFLOAT16), activations(4000, FLOAT32, seed=1)
    assert_same_bytes(qref.scale(x, 0.22), array(bfloat16(x) * 0.22))
    assert_same_bytes(qref.scale(residual, Scale(9, divide=True)), residual / np.float32(9))
    assert_same_bytes(qref.scale(x, Scale(3072**0.5, rounded=True)), array(bfloat16(x) * 55.5))
    added = array(bfloat16(x) * 0.22 + torch.from_numpy(residual))
    assert_same_bytes(qref.scale(x, 0.22, residual=residual), added)


X = activations((2, 6))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Glu(activation="swiglu"), "Glu.activation is 'swiglu': the choices are silu,"),
        (lambda: Glu(alpha=1.702), "Glu.alpha has no meaning with silu"),
        (lambda: Glu(activation="xielu"), "Glu.xielu must be four numbers"),
        (lambda: Scale(0, divide=True), "Scale.value must be positive"),
        (lambda: qref.glu(X, X[0]), "up has shape [6], and gate has [2, 6]"),
        (lambda: qref.glu(X, None, Glu(up_offset=1)), "need up"),
        (lambda: qref.softcap(X, 0), "cap must be positive"),
        (lambda: qref.scale(X, None), "factor must be a finite number, not None"),
        (lambda: qref.scale(X, 2, dtype=np.int8), "dtype must be float32, float16 or bfloat16"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(qref.QrefError, match=re.escape(message)):
        call()
