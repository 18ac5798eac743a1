"""Checkpoints as they are published, and as they go wrong."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
from oracles import small_models
from safetensors.numpy import load_file, save_file
from support import quantized_models
from support.helpers import assert_same_bytes

import qref

VECTOR = np.ones(64, np.float32)


def edited(tmp_path, name, tensors=lambda stored: stored, config=lambda config: config):
    """A copy of a small model, with functions of its tensors and of its config in their place."""
    folder = shutil.copytree(small_models.folder(name), tmp_path / name)
    weights, settings = folder / "model.safetensors", folder / "config.json"
    save_file(tensors(load_file(small_models.folder(name) / weights.name)), weights)
    settings.write_text(json.dumps(config(json.loads(settings.read_text()))))
    return folder


def without(*names):
    return lambda table: {key: value for key, value in table.items() if key not in names}


def with_more(more):
    return lambda table: table | more


def logits(source):
    return qref.Model(source).logits([1, 75, 7])


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("llama", "lm_head.weight"),
        ("llama-biases", "model.layers.1.mlp.up_proj.bias"),
        ("qwen2", "model.layers.0.self_attn.k_proj.bias"),
        ("gemma2", "model.layers.1.post_attention_layernorm.weight"),
        ("mixtral", "model.layers.1.block_sparse_moe.experts.0.w3.weight"),
        ("mixtral", "model.layers.0.block_sparse_moe.experts.3.w2.weight"),
        ("granitemoe", "model.layers.0.block_sparse_moe.router.layer.weight"),
        ("qwen2_moe", "model.layers.1.mlp.shared_expert_gate.weight"),
        ("qwen3_5", "model.layers.0.linear_attn.A_log"),
    ],
)
def test_a_missing_tensor_is_named(tmp_path, name, tensor):
    with pytest.raises(qref.QrefError, match=f"tensor '{tensor}' is missing"):
        qref.Model(edited(tmp_path, name, without(tensor)))


@pytest.mark.parametrize(
    "tensor",
    [
        "model.layers.0.self_attn.q_norm.weight",
        "model.layers.0.self_attn.q_proj.bias",
        "model.layers.0.self_attn.sinks",
        "model.layers.2.input_layernorm.weight",
    ],
)
def test_a_tensor_that_would_play_no_part_is_named(tmp_path, tensor):
    with pytest.raises(qref.QrefError, match=f"no use for '{tensor}'"):
        qref.Model(edited(tmp_path, "llama", with_more({tensor: VECTOR})))


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("llama", {"model_type": "olmo2"}, "does not know the tensors of olmo2"),
        ("llama", {"model_type": "alpaca"}, "'alpaca' is not in the family table"),
        ("llama", {"num_key_value_heads": 4}, r"k_proj.* \[64, 64\], .* call for \[128, 64\]"),
        ("llama", {"intermediate_size": 128}, r"gate_proj.* \[256, 64\], .* call for \[128, 64\]"),
        ("llama", {"vocab_size": 256}, r"embed_tokens.* call for \[256, 64\]"),
        ("qwen3_moe", {"moe_intermediate_size": 96}, r"experts.0.gate_proj.* call for \[96, 64\]"),
        ("mixtral", {"intermediate_size": 32}, r"experts.0.w1.* call for \[32, 64\]"),
        ("granitemoe-shared", {"shared_intermediate_size": 8}, r"shared_mlp.* for \[16, 64\]"),
        ("llama", {"num_hidden_layers": 10**9}, "past the limit"),
        ("mixtral", {"num_local_experts": 3}, r"gate.weight.* call for \[3, 64\]"),
        ("gemma3", {"use_bidirectional_attention": True}, "only causal attention"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(tmp_path, name, keys, message):
    with pytest.raises(qref.QrefError, match=message):
        qref.Model(edited(tmp_path, name, config=with_more(keys)))


def rebuilt(checkpoint, tensors):
    readers = {name: partial(tensors.get, name) for name in tensors}
    return qref.Checkpoint(checkpoint.files, checkpoint.metadata, readers)


def test_a_gguf_bias_that_one_layer_lacks_is_named():
    whole, bias = quantized_models.checkpoint("qwen2moe"), "blk.1.attn_v.bias"
    with pytest.raises(qref.QrefError, match=f"tensor '{bias}' is missing"):
        qref.Model(rebuilt(whole, without(bias)(whole)))


def test_scales_for_an_fp8_cache_are_passed_over(tmp_path):
    scales = {f"model.layers.0.self_attn.{part}_scale": VECTOR[:1] / 8 for part in "kv"}
    folder = edited(tmp_path, "llama", with_more(scales))
    assert_same_bytes(logits(folder), logits(small_models.folder("llama")))


def test_a_multimodal_model_gives_its_text_decoder(tmp_path):
    """As Qwen3.5 is published: nested, with a vision tower, and with its experts stacked."""

    def published(stored):
        for layer in range(2):
            start = f"model.layers.{layer}.mlp.experts"
            gate, up, down = (
                np.stack([stored.pop(f"{start}.{each}.{part}_proj.weight") for each in range(4)])
                for part in ("gate", "up", "down")
            )
            stored[f"{start}.gate_up_proj"] = np.concatenate([gate, up], axis=1)
            stored[f"{start}.down_proj"] = down
        moved = {name.replace("model.", "model.language_model."): w for name, w in stored.items()}
        return moved | {"model.visual.merger.norm.weight": VECTOR}

    def nested(config):
        return {"model_type": "qwen3_5_moe", "text_config": config}

    folder = edited(tmp_path, "qwen3_5_moe", published, nested)
    assert_same_bytes(logits(folder), logits(small_models.folder("qwen3_5_moe")))


def test_experts_may_differ_in_format():
    checkpoint = qref.load(small_models.folder("qwen3_moe"))
    name = "model.layers.0.mlp.experts.2.up_proj.weight"
    widened = {name: qref.quantize(qref.dequantize(checkpoint[name]), "f32")}
    assert_same_bytes(logits(rebuilt(checkpoint, {**checkpoint, **widened})), logits(checkpoint))
