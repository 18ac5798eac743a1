"""What each tensor of a decoder is called in a GGUF file, and in a Hugging Face folder."""

import re
from collections.abc import Mapping
from typing import NamedTuple


class Names(NamedTuple):
    """Without the layer's prefix, and without ".weight". "#" stands for an expert's number."""

    gguf: str
    huggingface: str  # the alternatives, separated by spaces


def _experts(projection: str, mixtral: str) -> str:
    return f"mlp.experts.#.{projection} block_sparse_moe.experts.#.{mixtral}"


_OUTSIDE_LAYERS = {
    "embedding": Names("token_embd", "embed_tokens"),
    "final_norm": Names("output_norm", "norm"),
    "output": Names("output", "lm_head"),
}

# A role with "_bias" after it is that tensor's bias.
ROLES = {
    **_OUTSIDE_LAYERS,
    "input_norm": Names("attn_norm", "input_layernorm"),
    "query": Names("attn_q", "self_attn.q_proj"),  # in Qwen3.5, each head and then its gate
    "key": Names("attn_k", "self_attn.k_proj"),
    "value": Names("attn_v", "self_attn.v_proj"),
    "query_norm": Names("attn_q_norm", "self_attn.q_norm"),
    "key_norm": Names("attn_k_norm", "self_attn.k_norm"),
    "attention_output": Names("attn_output", "self_attn.o_proj"),
    "attention_output_norm": Names("", ""),  # only Gemma has it, and its names mislead
    "mlp_norm": Names("ffn_norm", "post_attention_layernorm"),  # before the MLP or the experts
    "gate": Names("ffn_gate", "mlp.gate_proj"),
    "up": Names("ffn_up", "mlp.up_proj"),
    "down": Names("ffn_down", "mlp.down_proj"),
    "mlp_output_norm": Names("post_ffw_norm", "post_feedforward_layernorm"),
    "router": Names(
        "ffn_gate_inp",
        "mlp.gate block_sparse_moe.gate block_sparse_moe.router block_sparse_moe.router.layer",
    ),
    "expert_gate": Names("ffn_gate_exps", _experts("gate_proj", "w1")),
    "expert_up": Names("ffn_up_exps", _experts("up_proj", "w3")),
    "expert_down": Names(
        "ffn_down_exps",
        _experts("down_proj", "w2")
        + " mlp.experts.down_proj block_sparse_moe.experts.down_proj"
        + " block_sparse_moe.output_linear",
    ),
    "shared_router": Names("ffn_gate_inp_shexp", "mlp.shared_expert_gate"),  # [1, hidden]
    "shared_gate": Names("ffn_gate_shexp", "mlp.shared_expert.gate_proj"),
    "shared_up": Names("ffn_up_shexp", "mlp.shared_expert.up_proj"),
    "shared_down": Names("ffn_down_shexp", "mlp.shared_expert.down_proj shared_mlp.output_linear"),
    "delta_qkv": Names("attn_qkv", "linear_attn.in_proj_qkv"),
    "delta_gate": Names("attn_gate", "linear_attn.in_proj_z"),
    "delta_beta": Names("ssm_beta", "linear_attn.in_proj_b"),
    "delta_alpha": Names("ssm_alpha", "linear_attn.in_proj_a"),
    "delta_convolution": Names("ssm_conv1d", "linear_attn.conv1d"),  # [channels, taps]
    "delta_step_bias": Names("ssm_dt.bias", "linear_attn.dt_bias"),
    "decay": Names("ssm_a", "linear_attn.A_log"),
    "delta_norm": Names("ssm_norm", "linear_attn.norm"),
    "delta_output": Names("ssm_out", "linear_attn.out_proj"),
    "prediction_input": Names("nextn.eh_proj", "fc"),
    "prediction_embedding_norm": Names("nextn.enorm", "pre_fc_norm_embedding"),
    "prediction_hidden_norm": Names("nextn.hnorm", "pre_fc_norm_hidden"),
    "prediction_final_norm": Names("nextn.shared_head_norm", "norm"),
}

# Tensors that hold the rows of several roles, in this order.
FUSED = {
    ("query", "key", "value"): Names("attn_qkv", ""),
    ("expert_gate", "expert_up"): Names(
        "ffn_gate_up_exps",
        "mlp.experts.gate_up_proj block_sparse_moe.experts.gate_up_proj "
        "block_sparse_moe.input_linear",
    ),
    ("shared_gate", "shared_up"): Names("", "shared_mlp.input_linear"),
    ("delta_qkv", "delta_gate"): Names("attn_qkv_gate", ""),
    ("delta_beta", "delta_alpha"): Names("ssm_beta_alpha", ""),
}

# What a container may hold, or go without, although it has no role in the text decoder.
_BESIDE_THE_DECODER = {
    "part of the RoPE settings": r"^rope_(freqs|factors_long|factors_short)\.weight$",
    "a buffer that follows from the settings": r"\.(inv_freq|masked_bias|attention\.bias)$",
    "a scale for activations or the cache": r"\.(input|input_global|output|[qkv]|kv)_scale$",
    "part of a vision or audio encoder": r"(^|\.)(visual|vision_\w+|audio_\w+|\w*projector)\.",
}

_GGUF = re.compile(r"(?:blk\.(?P<layer>\d{1,9})\.)?(?P<stem>.*)", re.DOTALL)
_HUGGINGFACE = re.compile(
    r"(?:model\.|language_model\.)*(?P<prediction>mtp\.)?(?:layers\.(?P<layer>\d{1,9})\.)?"
    r"(?P<stem>.*)",
    re.DOTALL,
)
_EXPERT = re.compile(r"(?<=experts\.)\d{1,9}(?=\.)")


class Place(NamedTuple):
    """A tensor's name, taken apart."""

    layer: int | None
    stem: str
    expert: int | None = None


def parse(name: str, is_gguf: bool, layers: int = 0) -> Place:
    """Prediction blocks are numbered on from the `layers`, as in a GGUF file."""
    match = (_GGUF if is_gguf else _HUGGINGFACE).fullmatch(name)
    assert match
    layer = None if match["layer"] is None else int(match["layer"])
    if not is_gguf and match["prediction"]:
        layer = layers + (layer or 0)
    stem = match["stem"].removesuffix(".weight")
    if expert := _EXPERT.search(stem):
        return Place(layer, _EXPERT.sub("#", stem, 1), int(expert[0]))
    return Place(layer, stem)


def roles_by_stem(
    is_gguf: bool, renamed: Mapping[str, Names], *, in_layer: bool, is_delta: bool = False
) -> dict[str, tuple[str, ...]]:
    """The roles that a tensor holds. "attn_qkv" means one thing in a delta layer, one elsewhere."""
    single = {
        (role,): names
        for role, names in {**ROLES, **renamed}.items()
        if (role not in _OUTSIDE_LAYERS) == in_layer
    }
    fused = FUSED if in_layer else {}
    entries = fused | single if is_delta else single | fused  # of two with one stem, the later wins
    table: dict[str, tuple[str, ...]] = {}
    for roles, names in entries.items():
        for stem in (names.gguf if is_gguf else names.huggingface).split():
            table[stem] = roles
            table[f"{stem}.bias"] = tuple(f"{role}_bias" for role in roles)
    return table


def why_beside(name: str) -> str | None:
    """What a tensor is, if the text decoder has no need of it."""
    return next((why for why, form in _BESIDE_THE_DECODER.items() if re.search(form, name)), None)
