"""The decoder against transformers and llama.cpp, on a small model of each family."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from oracles import llama_cpp, small_models, smollm2
from oracles.small_models import FAMILIES, TOKENS, VARIANTS
from support.divergence import divergence

import qref

# Logits are about 1, and come from a few dozen float32 sums taken in another order.
TOLERANCE = 2**-15


def distance(logits, others):
    return abs(logits.astype(np.float32) - others).max()


@pytest.mark.parametrize("name", FAMILIES | VARIANTS)
def test_a_folder_agrees_with_transformers(name):
    logits = qref.Model(small_models.folder(name)).logits(TOKENS)
    assert distance(logits, small_models.logits(name)) < TOLERANCE


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_its_conversion_agrees_with_transformers(name):
    logits = qref.Model(small_models.converted(name)).logits(TOKENS)
    assert distance(logits, small_models.logits(name)) < TOLERANCE


@pytest.mark.slow
@pytest.mark.skipif(not llama_cpp.IS_INSTALLED, reason="llama.cpp is not on the PATH")
@pytest.mark.parametrize("name", ["minicpm", "granitemoe", "qwen2_moe"])
def test_a_folder_agrees_with_llama_cpp_on_its_conversion(name):
    """For MiniCPM, this is the oracle that reads the published names of the constants."""
    tokens, theirs = llama_cpp.logits(small_models.converted(name), "So be it")
    model = qref.Model(small_models.folder(name))
    assert model.encode("So be it") == tokens
    assert distance(model.logits(tokens), theirs) < TOLERANCE


def skipped(step):
    return step.arguments["up" if step.operation == "glu" else "x"]


def without(argument):
    return lambda step: step.run(**{argument: None})


def changed(argument, **fields):
    return lambda step: step.run(**{argument: replace(step.arguments[argument], **fields)})


_UNSTRETCHED = {"schedule": "default", "factor": 1.0, "context": None}
# A model, the end of some steps' names, and how a careless port would do those steps.
PECULIARITIES = [
    ("llama", "_rope", changed("rope", **_UNSTRETCHED)),
    ("llama-biases", "mlp.down", without("bias")),
    ("mistral-window", "mix", changed("attention", window=5)),
    ("qwen2", "attention.k", without("bias")),
    ("qwen2", "_rope", changed("rope", **_UNSTRETCHED)),
    ("qwen2-window", "1.attention.mix", changed("attention", window=None)),
    ("qwen3", "k_norm", without("weight")),
    ("gemma2", "embedding.scaled", skipped),
    ("gemma2", "mlp.output_norm", skipped),
    ("gemma2", "head.norm", changed("norm", weight_offset=0)),
    ("gemma2", "glu", changed("glu", activation="silu")),
    ("gemma2", "mix", changed("attention", softcap=None)),
    ("gemma2", "0.attention.mix", changed("attention", window=None)),
    ("gemma2", "softcap", skipped),
    ("gemma2-scalar", "mix", changed("attention", scale=None)),
    ("gemma3", "0.attention.q_rope", changed("rope", base=500.0)),
    ("gemma3", "5.attention.mix", changed("attention", window=4)),
    ("granite", "residual", changed("factor", value=1.0)),
    ("granite", "mix", changed("attention", scale=None)),
    ("granite", "head.scaled", skipped),
    ("minicpm", "norm_scaled", skipped),
    ("mixtral", "route", changed("router", normalize=False)),
    ("qwen2_moe", "route", changed("router", normalize=True)),
    ("qwen2_moe", "experts", without("shared_logits")),
    ("qwen3_moe", "route", changed("router", normalize=False)),
    ("granitemoe", "route", changed("router", choose_first=False)),
    ("qwen3_5", "attention.gated", skipped),
    ("qwen3_5", "delta.mix", lambda step: step.run(tiled=True)),
    ("qwen3_5", "delta.decay", lambda step: step.run() * 0),
    ("qwen3_5", "delta.q_norm", skipped),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "ending", "mistake"), PECULIARITIES, ids=[f"{n}-{e}" for n, e, _ in PECULIARITIES]
)
def test_leaving_out_a_peculiarity_would_show(name, ending, mistake):
    def careless(step):
        return mistake(step) if step.name.endswith(ending) else step.run()

    logits = qref.Model(small_models.folder(name)).logits(TOKENS, observer=careless)
    assert distance(logits, small_models.logits(name)) > 100 * TOLERANCE


@pytest.mark.parametrize(("name", "dtype"), [("gemma2", "bfloat16"), ("qwen3_5", "float16")])
def test_16_bits_cost_what_they_cost_transformers(name, dtype):
    import torch

    exact, narrow = small_models.logits(name), small_models.in_transformers(name)
    for parameter in narrow.parameters():  # RoPE's frequencies are buffers, and stay float32
        parameter.data = parameter.data.to(getattr(torch, dtype))
    with torch.no_grad():
        theirs = narrow(torch.tensor([TOKENS]), use_cache=False).logits[0].float().numpy()
    logits = qref.Model(small_models.folder(name), dtype=dtype).logits(TOKENS)
    assert logits.dtype.name == dtype
    assert 1 / 2 < np.std(logits.astype(np.float32) - exact) / np.std(theirs - exact) < 2


@pytest.mark.parametrize("producer", ["bnb-nf4", "gptqmodel-v2", "mlx-lm"])
def test_a_quantized_folder_is_the_model_of_its_decoded_weights(producer):
    import torch
    import transformers

    checkpoint = qref.load(Path(small_models.__file__).with_name("recorded") / producer)
    config = {key: value for key, value in checkpoint.metadata.items() if "quantiz" not in key}
    theirs = transformers.LlamaForCausalLM(transformers.LlamaConfig(**config)).float()
    decoded = {name: torch.from_numpy(qref.dequantize(w)) for name, w in checkpoint.items()}
    theirs.load_state_dict(decoded)
    with torch.no_grad():
        expected = theirs(torch.tensor([[1, 5, 3]])).logits[0].numpy()
    assert distance(qref.Model(checkpoint).logits([1, 5, 3]), expected) < TOLERANCE


@pytest.mark.slow
def test_smollm2_agrees_with_transformers():
    import torch
    import transformers
    from huggingface_hub import snapshot_download

    folder = snapshot_download(smollm2.MODEL, allow_patterns=["config.json", "model.safetensors"])
    tokens = [504, 3575, 282]  # The capital of
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        expected = theirs(torch.tensor([tokens])).logits[0, -1:].numpy()
    assert divergence(qref.Model(folder).logits(tokens, [-1]), expected) < 1e-6
