"""A whole model's logits are the reference's bytes, in one prefill and token by token.

QREF_REAL_MODEL names a quantized GGUF file of real weights: see support/model_excerpt.py.
"""

import os

import numpy as np
import pytest
from support import quantized_models
from support.helpers import assert_same_bytes
from support.quantized_models import token_by_token

import qref
from qref.conformance.replay.recording import record

REAL = os.environ.get("QREF_REAL_MODEL")
needs_real = pytest.mark.skipif(not REAL, reason="QREF_REAL_MODEL names no model")
each_model = pytest.mark.parametrize(
    "name", [pytest.param("real", marks=needs_real), "qwen2moe", "gemma2"]
)


def opened(name):
    return qref.load(REAL) if name == "real" else quantized_models.checkpoint(name)


@pytest.mark.parametrize("arithmetic", ["ieee", "int8", "native"])
@each_model
def test_logits_are_the_same_bytes(backend, name, arithmetic):
    tokens = np.random.default_rng(0).integers(0, 96, 6 if name == "real" else 40)
    options = {"arithmetic": arithmetic}
    if arithmetic == "native":
        options = {"arithmetic": backend.native_arithmetic(), "dtype": np.float16}
    reference, model = (qref.Model(opened(name), backend=b, **options) for b in (None, backend))

    expected = reference.logits(tokens)
    assert np.isfinite(expected).all() and expected.std(axis=1, dtype=np.float32).min() > 0.1
    assert_same_bytes(model.logits(tokens), expected)
    assert_same_bytes(token_by_token(model, tokens), expected)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["qwen2moe", "gemma2"])
def test_a_trace_records_the_same_files(backend, name, dtype, tmp_path):
    def recorded(folder, backend):
        model = qref.Model(opened(name), backend=backend, dtype=dtype)
        assert record(model, [81, 61, 49, 25, 29], folder).ok
        return {file.name: file.read_bytes() for file in folder.iterdir()}

    expected = recorded(tmp_path / "reference", None)
    actual = recorded(tmp_path / "backend", backend.__name__.removeprefix("qref_"))
    assert actual.keys() == expected.keys() >= {"layers.1.attention.mix.bin", "logits.bin"}
    assert [file for file in expected if actual[file] != expected[file]] == []


@pytest.mark.slow
@pytest.mark.parametrize("arithmetic", ["ieee", "int8", "sm90"])
@each_model
def test_the_reference_gives_them_token_by_token_too(name, arithmetic):
    dtype = np.float16 if arithmetic == "sm90" else np.float32
    model = qref.Model(opened(name), arithmetic=arithmetic, dtype=dtype)
    assert_same_bytes(token_by_token(model, [81, 61]), model.logits([81, 61]))
