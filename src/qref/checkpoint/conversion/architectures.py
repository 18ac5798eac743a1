"""Which transforms llama.cpp's converter applies to which tensor, by architecture."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from qref.checkpoint.conversion.names import Names
from qref.checkpoint.conversion.transforms import (
    AdjacentPairs,
    FoldedOffset,
    NegativeExponential,
    TiledValueHeads,
    Transform,
)
from qref.config.reading.settings import Settings, whole
from qref.errors import UnsupportedError


@dataclass(frozen=True)
class Architecture:
    name: str  # in a GGUF file
    model_types: str  # in config.json, separated by spaces
    permutes: bool = False  # the rows of Q and K
    folds_offset: bool = False  # into the weight of every norm but the delta layer's
    has_delta_layers: bool = False
    trims_embedding: bool = False  # to the tokens that the tokenizer has
    renamed: Mapping[str, Names] = field(default_factory=dict)


_GEMMA_NORMS = {
    "attention_output_norm": Names("post_attention_norm", "post_attention_layernorm"),
    "mlp_norm": Names("ffn_norm", "pre_feedforward_layernorm"),
}
_QWEN35_NORMS = {"mlp_norm": Names("post_attention_norm", "post_attention_layernorm")}

ARCHITECTURES = (
    Architecture("llama", "llama mistral mixtral", permutes=True),
    Architecture("granite", "granite", permutes=True),
    Architecture("granitemoe", "granitemoe granitemoeshared", permutes=True),
    Architecture("minicpm", "minicpm", permutes=True),
    Architecture("qwen2", "qwen2"),
    Architecture("qwen2moe", "qwen2_moe"),
    Architecture("qwen3", "qwen3"),
    Architecture("qwen3moe", "qwen3_moe"),
    Architecture("gemma2", "gemma2", folds_offset=True, renamed=_GEMMA_NORMS),
    Architecture(
        "gemma3", "gemma3_text", folds_offset=True, trims_embedding=True, renamed=_GEMMA_NORMS
    ),
    *(
        Architecture(name, kind, folds_offset=True, has_delta_layers=True, renamed=_QWEN35_NORMS)
        for name, kind in (("qwen35", "qwen3_5_text"), ("qwen35moe", "qwen3_5_moe_text"))
    ),
)


def architecture_of(settings: Settings) -> Architecture:
    known = {
        name: each
        for each in ARCHITECTURES
        for name in (each.name if settings.is_gguf else each.model_types).split()
    }
    if settings.name not in known:
        raise UnsupportedError(
            f"qref does not know the tensors of {settings.name}, only of {', '.join(known)}"
        )
    return known[settings.name]


class Sizes(NamedTuple):
    """Counts of heads, and the channels in each. Those of the delta layer are 0 without one."""

    hidden: int
    heads: int
    kv_heads: int
    head: int
    delta_key_heads: int = 0
    delta_value_heads: int = 0
    delta_key_head: int = 0
    delta_value_head: int = 0


def sizes_of(settings: Settings, architecture: Architecture) -> Sizes:
    def key(gguf: str, huggingface: str) -> str:
        return gguf if settings.is_gguf else huggingface

    hidden = settings.require(key("embedding_length", "hidden_size"), whole)
    heads = settings.require(key("attention.head_count", "num_attention_heads"), whole)
    kv_heads = settings.get(key("attention.head_count_kv", "num_key_value_heads"), whole) or heads
    head = settings.get(key("attention.key_length", "head_dim"), whole) or hidden // heads
    if not architecture.has_delta_layers:
        return Sizes(hidden, heads, kv_heads, head)
    key_heads = settings.require(key("ssm.group_count", "linear_num_key_heads"), whole)
    value_heads = settings.require(key("ssm.time_step_rank", "linear_num_value_heads"), whole)
    key_head = settings.require(key("ssm.state_size", "linear_key_head_dim"), whole)
    if settings.is_gguf:
        value_head = settings.require("ssm.inner_size", whole) // value_heads
    else:
        value_head = settings.require("linear_value_head_dim", whole)
    return Sizes(hidden, heads, kv_heads, head, key_heads, value_heads, key_head, value_head)


class Widths(NamedTuple):
    """The tensors show these themselves, so each is None unless the settings give one number."""

    vocabulary: int | None
    mlp_width: int | None
    expert_width: int | None
    shared_expert_width: int | None


def widths_of(settings: Settings, architecture: Architecture, tokens: object) -> Widths:
    """`tokens` is a GGUF file's list of them, by which llama.cpp sizes the embedding."""

    def size(gguf: str, huggingface: str) -> int | None:
        keys = (gguf if settings.is_gguf else huggingface).split()
        return next((n for n in map(settings.get, keys) if isinstance(n, int) and n > 0), None)

    mlp = size("feed_forward_length", "intermediate_size")
    if architecture.name.startswith("qwen"):
        expert = size("expert_feed_forward_length", "moe_intermediate_size")
    else:
        expert = mlp if size("expert_count", "num_local_experts") else None
    shared = size(
        "expert_shared_feed_forward_length",
        "shared_expert_intermediate_size shared_intermediate_size",
    )
    vocabulary = len(tokens) if isinstance(tokens, tuple) else size("vocab_size", "vocab_size")
    return Widths(vocabulary, mlp, expert, shared)


def converter_transforms(
    architecture: Architecture, sizes: Sizes, role: str
) -> tuple[Transform, ...]:
    """What stands between a Hugging Face tensor and the GGUF file's, in order."""
    matrix = role.removesuffix("_bias")
    if architecture.permutes and matrix in ("query", "key"):
        return (AdjacentPairs(sizes.heads if matrix == "query" else sizes.kv_heads),)
    if architecture.folds_offset and role.endswith("_norm") and role != "delta_norm":
        return (FoldedOffset(),)
    tiling = _tiling(sizes, role) if sizes.delta_key_heads != sizes.delta_value_heads else ()
    return (*tiling, NegativeExponential()) if role == "decay" else tiling


def _tiling(sizes: Sizes, role: str) -> tuple[Transform, ...]:
    heads = sizes.delta_key_heads, sizes.delta_value_heads
    if role in ("delta_qkv", "delta_convolution"):  # Q's and K's channels come first
        return (TiledValueHeads(*heads, skipped=2 * sizes.delta_key_heads * sizes.delta_key_head),)
    if role in ("delta_gate", "delta_beta", "delta_alpha", "delta_step_bias", "decay"):
        return (TiledValueHeads(*heads),)
    return (TiledValueHeads(*heads, of_columns=True),) if role == "delta_output" else ()
