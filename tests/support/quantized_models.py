"""Small quantized models in memory, made with qref alone, and running one token by token."""

import functools
from pathlib import Path

import numpy as np

import qref

HIDDEN, INNER, HEAD, VOCABULARY, LAYERS = 128, 256, 64, 96, 2
_KEYS = {
    "block_count": LAYERS, "embedding_length": HIDDEN, "attention.head_count": 2,
    "attention.head_count_kv": 1, "attention.layer_norm_rms_epsilon": 1e-5,
}  # fmt: skip
_ATTENTION = {
    "attn_norm": ("f32", HIDDEN),
    "attn_q": ("q4_0", HIDDEN, HIDDEN),
    "attn_k": ("q4_0", HEAD, HIDDEN),
    "attn_v": ("q8_0", HEAD, HIDDEN),
    "attn_output": ("q4_0", HIDDEN, HIDDEN),
    "ffn_norm": ("f32", HIDDEN),
}


def _mlp(ending="", *experts):
    return {
        f"ffn_gate{ending}": ("q4_0", *experts, INNER, HIDDEN),
        f"ffn_up{ending}": ("q4_0", *experts, INNER, HIDDEN),
        f"ffn_down{ending}": ("q6_k", *experts, HIDDEN, INNER),
    }


# By architecture: further keys, and a layer's further tensors.
_MODELS = {
    "gemma2": (
        {"attention.sliding_window": 3, "attn_logit_softcapping": 2.0},
        _mlp() | dict.fromkeys(("post_attention_norm", "post_ffw_norm"), ("f32", HIDDEN)),
    ),
    "qwen2moe": (
        {"expert_count": 6, "expert_used_count": 2},
        {
            **_mlp("_exps", 6),
            **_mlp("_shexp"),
            "ffn_gate_inp": ("f32", 6, HIDDEN),
            "ffn_gate_inp_shexp": ("f32", HIDDEN),
            "attn_q.bias": ("f32", HIDDEN),
            "attn_k.bias": ("f32", HEAD),
            "attn_v.bias": ("f32", HEAD),
        },
    ),
}


@functools.cache
def checkpoint(architecture, layers=LAYERS):
    """A dense "gemma2" or a "qwen2moe", as if from a GGUF file."""
    keys, own = _MODELS[architecture]
    kinds = {"token_embd": ("q8_0", VOCABULARY, HIDDEN), "output_norm": ("f32", HIDDEN)}
    for layer in range(layers):
        kinds |= {f"blk.{layer}.{name}": kind for name, kind in (_ATTENTION | own).items()}
    random, readers = np.random.default_rng(0), {}
    for name, (format, *shape) in kinds.items():
        noise = random.standard_normal(shape, np.float32)
        w = qref.quantize(1 + noise / 4 if "norm" in name else noise / shape[-1] ** 0.5, format)
        readers[name if name.endswith(".bias") else f"{name}.weight"] = lambda w=w: w
    keys = _KEYS | keys | {"block_count": layers}
    metadata = {f"{architecture}.{key}": value for key, value in keys.items()}
    metadata["general.architecture"] = architecture
    return qref.Checkpoint((Path(f"{architecture}.gguf"),), metadata, readers)


def token_by_token(model, tokens):
    cache = model.new_cache()
    return np.concatenate([model.logits([token], cache=cache) for token in tokens])
