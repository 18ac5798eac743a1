"""Checkpoints that compressed-tensors itself quantizes and saves, and its own reading of them."""

import hashlib
import json

import numpy as np
import pytest
import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import (
    QuantizationConfig,
    QuantizationScheme,
    apply_quantization_config,
    preset_name_to_scheme,
)
from oracles.encoder_vectors import matrix
from oracles.layer_vectors import RECORDED
from safetensors.torch import load_file, save_file
from support.helpers import assert_same_bytes

import qref
from qref.conformance.cases.quantize_layers import RECIPES
from qref.conformance.runtimes import compressed_tensors
from qref.conformance.runtimes._torch_arrays import from_torch, to_torch
from qref.formats import unpack

SHAPE = (136, 256)
BYTES = {"num_bits": 8, "type": "int", "strategy": "token", "dynamic": True}
# A preset or the weights' arguments, and the format, in which {} is the model's type.
SCHEMES = [
    ("W4A16", "ct.packed-4bit-g128-{}"),
    ("W4A16_ASYM", "ct.packed-4bit-g128-{}-zp"),
    ({"num_bits": 3, "group_size": 32, "symmetric": False}, "ct.packed-3bit-g32-{}-zp"),
    ({"num_bits": 7, "strategy": "channel"}, "ct.packed-7bit-{}"),
    ({"num_bits": 8, "strategy": "channel", "symmetric": False}, "ct.packed-8bit-{}-zp"),
    ("W8A8", "ct.int8-channel-{}"),
    ({"num_bits": 8, "symmetric": False, "input_activations": BYTES}, "ct.int8-{}-zp"),
    ("FP8", "fp8-{}"),
    ("FP8_DYNAMIC", "fp8-channel-{}"),
    ("FP8_BLOCK", "fp8-128x128-{}"),
    ("MXFP4A16", "ocp.mxfp4"),
    ("MXFP6A16", "ocp.mxfp6"),
    ("MXFP8A16", "ocp.mxfp8"),
    ("NVFP4A16", "ct.nvfp4"),
]


@pytest.fixture(autouse=True)
def one_thread():
    """On matrices this small, torch's threads only wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def scheme(choice, target):
    if isinstance(choice, str):
        return preset_name_to_scheme(choice, [target])
    weights = dict(choice)
    inputs = weights.pop("input_activations", None)
    return QuantizationScheme(targets=[target], weights=weights, input_activations=inputs)


def observe(layer):
    """What LLM Compressor's min-max observer hands to compressed-tensors."""
    args, weight = layer.quantization_scheme.weights, layer.weight.data
    if args.type == "codebook":  # fitted elsewhere, so any will do
        torch.manual_seed(0)
        tables = torch.randn(layer.weight_codebook.shape).sort().values
        layer.weight_codebook.data = tables.to(torch.float8_e4m3fn)
        layer.weight_scale.data.random_(118, 124)
        return
    for name, values in compressed_tensors.observe(weight, args).items():
        if (parameter := getattr(layer, name, None)) is not None:
            parameter.data = values.reshape(parameter.shape).to(parameter.dtype)


def save(folder, weights, schemes):
    """Returns the weights that it reads back."""
    model = torch.nn.ModuleDict({name: torch.nn.Linear(*SHAPE[::-1], False) for name in weights})
    for name, weight in weights.items():
        model[name].weight.data = weight.clone()
    groups = {f"group_{index}": each for index, each in enumerate(schemes)}
    apply_quantization_config(model, QuantizationConfig(config_groups=groups))
    for layer in model.values():
        observe(layer)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    save_file(model.state_dict(), folder / "model.safetensors")
    compressor.update_config(folder)
    compressor.decompress_model(model)
    return {name: from_torch(layer.weight) for name, layer in model.items()}


def assert_reads(folder, expected):
    model = qref.load(folder)
    for name, values in expected.items():
        assert_same_bytes(qref.dequantize(model[f"{name}.weight"], values.dtype), values)
    return model


@pytest.mark.parametrize(("choice", "format"), SCHEMES, ids=[format for _, format in SCHEMES])
@pytest.mark.parametrize("word", ["bf16", "f16", "f32"])
def test_it_is_read_and_written_to_the_byte(tmp_path, choice, format, word):
    dtype = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}[word]
    weights = {f"x_{recipe}": to_torch(matrix(recipe, SHAPE)).to(dtype) for recipe in RECIPES}
    # Rows that cross from subnormal values to normal ones.
    exponents = np.arange(SHAPE[0])[:, None] % 34 + (-26 if word == "f16" else -140)
    weights["tiny"] = to_torch(np.ldexp(matrix("scale-edges", SHAPE), exponents)).to(dtype)
    model = assert_reads(tmp_path, save(tmp_path, weights, [scheme(choice, "Linear")]))
    for layer, x in weights.items():
        ours = qref.quantize(from_torch(x), format.format(word), rule="compressed-tensors")
        theirs = model[f"{layer}.weight"]
        assert theirs.format == ours.format
        for name, part in theirs.parts.items():
            assert_same_bytes(ours.parts[name], part)


def test_a_model_that_mixes_formats(tmp_path):
    presets = {"a": "LUTB", "b": "LUTB_BLOCK32", "c": "NVFP4A16", "d": "W8A16", "e": "W4A16"}
    weights = dict.fromkeys(presets, to_torch(matrix("bfloat16", SHAPE)))
    targets = ("a", "b", "re:c$", "re:d$", "Linear")
    model = assert_reads(
        tmp_path, save(tmp_path, weights, list(map(scheme, presets.values(), targets)))
    )
    assert sorted(model) == [f"{name}.weight" for name in presets]


@pytest.fixture
def edited(tmp_path):
    """Loads a saved 4-bit layer, with changes to its settings and its arrays."""
    save(tmp_path, {"up": to_torch(matrix("bfloat16", SHAPE))}, [scheme("W4A16", "Linear")])
    arrays = load_file(tmp_path / "model.safetensors")
    config = json.loads((tmp_path / "config.json").read_text())["quantization_config"]

    def load(weights, **parts):
        next(iter(config["config_groups"].values()))["weights"].update(weights)
        changed = arrays | {f"up.{name}": part for name, part in parts.items()}
        (tmp_path / "edited").mkdir()
        kept = {name: part for name, part in changed.items() if part is not None}
        save_file(kept, tmp_path / "edited" / "model.safetensors")
        return qref.load(tmp_path / "edited", quantization=config)["up.weight"]

    return load


@pytest.mark.parametrize(
    ("layer", "format", "dtype"),
    [
        ("four", "ct.packed-4bit-g32-bf16-act", "bfloat16"),
        ("eight", "ct.packed-8bit-g32-f16-act", "float16"),
        ("zeros", "ct.packed-4bit-g32-f16-zp-act", "float16"),
    ],
)
def test_act_order_as_an_earlier_version_saved_and_read_it(layer, format, dtype):
    w = qref.load(RECORDED / "ct-act-order")[f"{layer}.weight"]
    assert w.format == qref.formats.find_format(format)
    digest = hashlib.sha256(qref.dequantize(w, dtype).tobytes()).digest()
    assert digest == load_file(RECORDED / "act_order.safetensors")[layer].numpy().tobytes()


def test_act_order_is_gptqs(edited):
    groups = np.random.default_rng(0).permutation(256).astype(np.int32) // 128
    w = edited({"actorder": "group"}, weight_g_idx=to_torch(groups))
    gptq = qref.formats.repack(w, "gptq-4bit-g128-bf16-act")
    assert np.array_equal(unpack(gptq)["groups"], groups)
    assert_same_bytes(qref.dequantize(w), qref.dequantize(gptq))


@pytest.mark.parametrize(
    ("weights", "parts", "cause"),
    [
        ({"num_bits": 8}, {}, r"weight_packed is int32 \[136, 32\], and ct.packed-8bit"),
        ({"group_size": 64}, {}, r"weight_scale is bfloat16 \[136, 2\]"),
        ({"symmetric": False}, {}, "weight_zero_point is missing"),
        ({"actorder": "group"}, {}, "weight_g_idx is missing"),
        ({}, {"weight_shape": None}, "weight_shape is missing"),
        ({}, {"weight_shape": torch.ones(2)}, "must be a list of sizes"),
        ({}, {"weight_zero_point": torch.ones(136, 2)}, "weight_zero_point is not 0"),
        ({}, {"weight_g_idx": torch.zeros(256, dtype=torch.int32)}, "does not deal"),
        ({}, {"weight_packed": None, "weight": torch.ones(SHAPE)}, "saved uncompressed"),
        ({}, {"bitmask": torch.ones(1)}, "sparse"),
    ],
)
def test_a_bad_layer_names_its_cause(edited, weights, parts, cause):
    with pytest.raises(qref.QrefError, match=f"up.weight.*{cause}"):
        edited(weights, **parts)
