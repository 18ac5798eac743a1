"""GPTQ, AWQ and bitsandbytes folders against their originals."""

import json

import numpy as np
import pytest
from oracles import small_models
from support.model_copies import arrays_of, saved, statuses

import qref
from qref.checkpoint.difference import diff

GROUPED = {"bits": 4, "group_size": 32}
PRODUCERS = {
    "gptq-4bit-g32": {"quant_method": "gptq", **GROUPED},
    "awq-g32": {"quant_method": "awq", "version": "gemm", "zero_point": True, **GROUPED},
}


def quantized_folder(folder, family, arrays, format, encode=qref.quantize):
    stored = {}
    for name, values in arrays.items():
        if name.endswith(("_proj.weight", ".w1.weight", ".w2.weight", ".w3.weight")):
            parts = encode(values.astype(np.float16), format).parts
            stored |= {name.removesuffix("weight") + part: data for part, data in parts.items()}
        else:
            stored[name] = values.astype(np.float16)
    return saved(folder, family, stored, quantization_config=PRODUCERS[format])


@pytest.mark.slow
def test_a_gptq_folder_matches_its_original_and_the_gguf_file(tmp_path):
    def calibrated(values, format):
        width, random = values.shape[1], np.random.default_rng(3)
        inputs = random.standard_normal((512, width)) + 2 * random.standard_normal((512, 1))
        return qref.quantize_calibrated(values, format, (inputs.T @ inputs).astype(np.float32))

    arrays = arrays_of("llama") | {"model.layers.0.mlp.up_proj.bias": np.zeros(256)}
    folder = quantized_folder(tmp_path / "gptq", "llama", arrays, "gptq-4bit-g32", calibrated)
    report = diff(folder, small_models.folder("llama"))
    assert report.findings == [] and {"quantized", "dropped"} <= statuses(report)
    assert diff(folder, small_models.converted("llama")).ok


def scaled_as_awq_does(arrays, producer, *consumers, gain=0):
    scales = np.random.default_rng(len(producer)).lognormal(0, 0.7, len(arrays[producer]))
    arrays[producer] = ((arrays[producer].T + gain) / scales).T - gain
    arrays |= {name: arrays[name] * scales for name in consumers}


@pytest.mark.parametrize(("family", "gain"), [("llama", 0), ("gemma2", 1)])
def test_scales_that_awq_moves_between_tensors_must_cancel(family, gain, tmp_path):
    layer = "model.layers.1"
    norm = f"{layer}.input_layernorm.weight"
    q, k, v = (f"{layer}.self_attn.{name}_proj.weight" for name in "qkv")
    up, down = (f"{layer}.mlp.{name}_proj.weight" for name in ("up", "down"))
    original, sound, bad = small_models.folder(family), arrays_of(family), arrays_of(family)
    scaled_as_awq_does(sound, norm, q, k, v, gain=gain)
    scaled_as_awq_does(sound, up, down)
    report = diff(original, quantized_folder(tmp_path / "sound", family, sound, "awq-g32"))
    assert report.findings == []
    assert {t.target for t in report.tensors if t.status == "rescaled"} == {norm, q, k, v, up, down}

    scaled_as_awq_does(bad, norm, q, k, gain=gain)
    scaled_as_awq_does(bad, up)
    report = diff(original, quantized_folder(tmp_path / "bad", family, bad, "awq-g32"))
    mistakes = {t.target: t.mistake for t in report.tensors if t.mistake}
    assert mistakes == {norm: "scale-not-folded", up: "unexplained"}


def test_a_bitsandbytes_folder(tmp_path):
    state = {"quant_type": "nf4", "blocksize": 64, "dtype": "float16"}
    arrays, name = arrays_of("llama"), "model.layers.0.mlp.up_proj.weight"
    w = qref.quantize(arrays[name].astype(np.float16), "bnb-nf4")
    text = json.dumps(state | {"shape": w.shape}).encode()
    arrays |= {f"{name.removesuffix('weight')}{part}": a for part, a in w.parts.items()}
    arrays[f"{name}.quant_map"] = w.format.table
    arrays[f"{name}.quant_state.bitsandbytes__nf4"] = np.frombuffer(text, np.uint8)
    folder = saved(
        tmp_path / "bnb", "llama", arrays, quantization_config={"quant_method": "bitsandbytes"}
    )
    report = diff(small_models.converted("llama"), folder)
    assert report.findings == [] and "quantized" in statuses(report)
