"""Bugs to plant in a transformers model, each with the name and the step that a trace must give.

A bug takes the model and the layer to spoil, and `mock.patch.stopall` mends what it patches.
"""

import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch

RECIPES = Path(__file__).parents[2] / "examples" / "tracing"
dump = runpy.run_path(str(RECIPES / "dump_transformers.py"))["dump"]


class Bug(NamedTuple):
    plant: Callable
    name: str
    step: str  # "{}" stands for the spoiled layer's number
    says: str = ""


def dump_with(bug, model, layer, ids, folder):
    try:
        with torch.no_grad():
            bug.plant(model, model.model.layers[layer])
        dump(model, ids, folder)
    finally:
        mock.patch.stopall()


def _patch(model, name, function):
    mock.patch.object(sys.modules[type(model).__module__], name, function).start()


def _after(module, change):
    module.register_forward_hook(lambda _, inputs, output: change(output))


def neighbours_turn(model, layer):
    def turned(x, cos, sin):
        cos, sin = (each[..., : x.shape[-1] // 2].repeat_interleave(2, -1) for each in (cos, sin))
        return x * cos + torch.stack([-x[..., 1::2], x[..., 0::2]], -1).flatten(-2) * sin

    _patch(model, "apply_rotary_pos_emb", lambda q, k, *t: (turned(q, *t), turned(k, *t)))


def default_base(model, layer):
    frequencies = model.model.rotary_emb.inv_freq
    frequencies.copy_(1e4 ** -(torch.arange(len(frequencies)) / len(frequencies)))


def positions_from_one(model, layer):
    rotary, forward = model.model.rotary_emb, model.model.rotary_emb.forward
    rotary.forward = lambda x, position_ids: forward(x, position_ids + 1)


def fixed_eps(model, layer):
    for module in model.modules():
        if hasattr(module, "variance_epsilon"):
            module.variance_epsilon = 1e-6


def squares_in_float16(model, layer):
    norm = layer.input_layernorm

    def forward(x):
        mean = (x.float() ** 2).half().sum(-1, keepdim=True).float() / x.shape[-1]
        return (x * torch.rsqrt(mean + norm.variance_epsilon)).to(x.dtype) * norm.weight

    norm.forward = forward


def first_layers_weight(model, layer):
    layer.mlp.down_proj.weight.copy_(model.model.layers[0].mlp.down_proj.weight)


def gate_and_up_swapped(model, layer):
    gate, up = layer.mlp.gate_proj, layer.mlp.up_proj
    gate.weight, up.weight = up.weight, gate.weight


def keys_permuted(model, layer):
    w, heads = layer.self_attn.k_proj.weight, model.config.num_key_value_heads
    w.copy_(w.reshape(heads, 2, -1, w.shape[1]).transpose(1, 2).reshape(w.shape).clone())


def heads_tiled(model, layer):
    _patch(model, "repeat_kv", lambda x, times: x.repeat(1, times, 1, 1))


def windowed(model, layer):
    def narrow(_, inputs, options):
        mask = options["attention_mask"]
        far = torch.ones(mask.shape[-2:], dtype=torch.bool).tril(-6)
        return inputs, options | {"attention_mask": mask.masked_fill(far, -torch.inf)}

    layer.self_attn.register_forward_pre_hook(narrow, with_kwargs=True)


def one_head_lost(model, layer):
    head = layer.self_attn.head_dim
    layer.self_attn.v_proj.weight[head : 2 * head] = 0


def stale_input(model, layer):
    seen = []
    _after(layer.input_layernorm, seen.append)
    layer.mlp.register_forward_pre_hook(lambda *_: (seen[0],))


def tail_unwritten(model, layer):
    _after(model.lm_head, lambda logits: logits.index_fill(-1, torch.tensor([-3, -2, -1]), 0))


def transposed(model, layer):
    layer.self_attn.o_proj.weight.copy_(layer.self_attn.o_proj.weight.T.clone())


def _set(path, value):
    """An attribute of the layer, as in "mlp.act_fn"."""
    owner, _, name = path.rpartition(".")
    return lambda model, layer: setattr(layer.get_submodule(owner), name, value)


# For a Llama with grouped heads, a square output projection and eager attention.
IN_LLAMA = {
    "neighbours turn": Bug(neighbours_turn, "rope-pairing-swapped", "layers.0.attention.q_rope"),
    "default base": Bug(default_base, "another-convention", "layers.0.attention.q_rope", "base=1"),
    "positions from 1": Bug(
        positions_from_one, "another-convention", "layers.0.attention.q_rope", "count from 1"
    ),
    "fixed eps": Bug(fixed_eps, "norm-eps-hardcoded", "layers.0.attention.norm"),
    "heads tiled": Bug(heads_tiled, "another-convention", "layers.0.attention.mix", "h % kv_heads"),
    "1 + w": Bug(
        lambda model, layer: layer.post_attention_layernorm.weight.add_(1),
        "norm-offset-twice",
        "layers.{}.mlp.norm",
    ),
    "first layer's weight": Bug(
        first_layers_weight, "wrong-weight", "layers.{}.mlp.down", "layers.0.mlp.down"
    ),
    "gate and up swapped": Bug(gate_and_up_swapped, "wrong-weight", "layers.{}.mlp.gate", "mlp.up"),
    "keys permuted": Bug(keys_permuted, "qk-permute", "layers.{}.attention.k"),
    "transposed": Bug(transposed, "weight-transposed", "layers.{}.attention.output"),
    "gelu": Bug(
        _set("mlp.act_fn", torch.nn.GELU()), "another-convention", "layers.{}.mlp.glu", "gelu"
    ),
    "unscaled scores": Bug(
        _set("self_attn.scaling", 1.0),
        "another-convention",
        "layers.{}.attention.mix",
        "not scaled",
    ),
    "windowed": Bug(windowed, "attention-window", "layers.{}.attention.mix", "last 6 keys"),
    "stale input": Bug(stale_input, "wrong-input", "layers.{}.mlp.gate", "attention.norm"),
    "one head lost": Bug(one_head_lost, "wrong-values", "layers.{}.attention.v", "heads 1"),
    "tail unwritten": Bug(tail_unwritten, "wrong-values", "head.output"),
}
# It takes activations as large as a trained model's to show this one.
SQUARES = Bug(squares_in_float16, "norm-squares-in-f16", "layers.{}.attention.norm")


def one_rope_for_all(model, layer):
    rotary = model.model.rotary_emb
    rotary.full_attention_inv_freq.copy_(rotary.sliding_attention_inv_freq)


def value_heads_tiled(model, layer):
    rule = sys.modules[type(model).__module__].torch_chunk_gated_delta_rule

    def tiled(q, k, v, **options):
        q, k = (each[:, :, torch.arange(v.shape[2]) % q.shape[2]] for each in (q, k))
        return rule(q, k, v, **options)

    _patch(model, "torch_chunk_gated_delta_rule", tiled)


def decay_transformed_twice(model, layer):
    stored = model.model.layers[0].linear_attn.A_log
    stored.copy_(-stored.exp())


# By the small model that each is planted in.
IN_OTHERS = {
    "granite": Bug(
        _set("residual_multiplier", 1.0), "scaling-ignored", "layers.{}.attention.residual"
    ),
    "minicpm": Bug(
        lambda model, layer: setattr(model.model, "embedding_multiplier", 1.0),
        "depth-and-logit-scale-ignored",
        "embedding.scaled",
    ),
    "gemma2": Bug(
        lambda model, layer: setattr(model.config, "final_logit_softcapping", None),
        "softcap-skipped",
        "head.softcap",
    ),
    "gemma3": Bug(one_rope_for_all, "wrong-layer-type", "layers.5.attention.q_rope"),
    "qwen2": Bug(_set("self_attn.v_proj.bias", None), "bias-ignored", "layers.{}.attention.v"),
    "mistral": Bug(
        lambda model, layer: model.lm_head.weight.copy_(model.model.embed_tokens.weight),
        "wrong-weight",
        "head.output",
        "embed_tokens",
    ),
    "qwen3_moe": Bug(
        _set("mlp.gate.norm_topk_prob", False), "topk-renorm-default", "layers.{}.mlp.route.weights"
    ),
    "mixtral": Bug(
        lambda model, layer: layer.mlp.experts.down_proj[2].neg_(),
        "wrong-values",
        "layers.{}.mlp.experts",
        "expert 2",
    ),
    "qwen3_5": Bug(value_heads_tiled, "value-heads-left-tiled", "layers.0.delta.mix"),
    "qwen3_5_moe": Bug(decay_transformed_twice, "decay-stored-transformed", "layers.0.delta.decay"),
}
