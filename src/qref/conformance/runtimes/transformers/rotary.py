"""RoPE: one model's rotary module makes cos and sin, and one model's function applies them."""

from typing import Any

import torch
from transformers import LlamaConfig

from qref.config import Rope
from qref.conformance.runtimes._arguments import require
from qref.conformance.runtimes._torch_arrays import to_torch
from qref.conformance.runtimes.transformers.models import model_code
from qref.errors import UnsupportedError
from qref.numerics import Array

# By pairing and casts, for heads that turn whole.
_ROTATIONS = {
    ("half", "once"): "olmo2.apply_rotary_pos_emb",
    ("half", "tables"): "modernbert.apply_rotary_pos_emb",
    ("half", "stepwise"): "llama.apply_rotary_pos_emb",
    ("adjacent", "once"): "ernie4_5.apply_rotary_pos_emb",
    ("adjacent", "tables"): "cohere.apply_rotary_pos_emb",
    ("adjacent", "stepwise"): "glm4.apply_rotary_pos_emb",
    ("adjacent_to_half", "stepwise"): "deepseek_v3.apply_rotary_pos_emb_interleave",
}
_BY_LAYOUT = {
    "sectioned": "qwen2_vl.Qwen2VLRotaryEmbedding",
    "interleaved": "qwen3_vl.Qwen3VLTextRotaryEmbedding",
    "spatial_first": "ernie4_5_vl_moe.Ernie4_5_VLMoeTextRotaryEmbedding",
    "channels": "hunyuan_vl.HunYuanVLRotaryEmbedding",
}
_SAME_NAMES = {
    "llama3": ("low_freq_factor", "high_freq_factor"),
    "yarn": ("beta_fast", "beta_slow", "truncate", "mscale", "mscale_all_dim"),
}


def rope(x: Array, positions: Array, rope: Rope, *, sequence_length: int | None = None) -> Any:
    require(rope.schedule != "ntk", "vLLM's ntk schedule")
    require(rope.schedule == "longrope" or not rope.divisors, "GGUF's divisors")
    require(
        not rope.needs_length or sequence_length == positions.max() + 1,
        "a length other than the last position's",
    )
    q, width = to_torch(x).transpose(0, 1)[None], rope.width or x.shape[-1]
    is_partial = width < x.shape[-1]
    # A rotary module rounds its tables to the type of its first argument.
    like = torch.empty(0, dtype=torch.float32 if rope.casts == "once" else q.dtype)
    tables = _tables(rope, width, like, to_torch(positions).unsqueeze(-2))
    rotate = model_code(_rotation(rope, is_partial))
    turned = rotate(q, *tables) if rope.trailing else rotate(q, q, *tables)[0]
    return turned[0].transpose(0, 1).to(q.dtype)


def rope_config(rope: Rope, width: int) -> Any:
    """A config whose `rope_parameters` spell the schedule, for heads that turn whole."""
    own = {name: getattr(rope, name) for name in _SAME_NAMES.get(rope.schedule, ())}
    own |= {"rope_type": rope.schedule, "rope_theta": rope.base, "factor": rope.factor}
    if rope.context:
        own["original_max_position_embeddings"] = rope.context
    if rope.attention_factor:
        own["attention_factor"] = rope.attention_factor
    if rope.sections:
        own["mrope_section"] = list(rope.sections)
    if rope.schedule == "ntk_alpha":
        own |= {"rope_type": "dynamic", "alpha": rope.factor}
    if rope.turning_pairs is not None:
        own["partial_rotary_factor"] = 2 * rope.turning_pairs / width
    if rope.schedule == "longrope":
        own["short_factor"] = list(rope.divisors or [1.0] * (width // 2))
        own["long_factor"] = list(rope.long_divisors)
    if rope.long_attention_factor:
        own |= {"short_mscale": rope.attention_factor, "long_mscale": rope.long_attention_factor}
    config = LlamaConfig(head_dim=width, max_position_embeddings=rope.context or 2048)
    config.rope_parameters = own
    return config


def _tables(rope: Rope, width: int, like: torch.Tensor, position_ids: torch.Tensor) -> Any:
    """From a new module each time, because a dynamic one remembers the longest call."""
    config = rope_config(rope, width)
    if len(rope.sections) == 2 and rope.layout == "interleaved":
        config.layer_types = ["full_attention"]
        config.rope_parameters = {"full_attention": config.rope_parameters}
        module = model_code("neomme.NeoMMERotaryEmbedding")(config)
        return module(like, position_ids, "full_attention")
    return model_code(_rotary_module(rope))(config)(like, position_ids)


def _rotary_module(rope: Rope) -> str:
    if rope.sections:
        return _BY_LAYOUT[rope.layout]
    if rope.schedule == "ntk_alpha":
        return "hunyuan_v1_dense.HunYuanDenseV1RotaryEmbedding"
    if rope.long_attention_factor:
        return "phimoe.PhimoeRotaryEmbedding"
    if (rope.pairing, rope.casts) == ("adjacent", "tables"):  # each angle twice in a row
        return "cohere.CohereRotaryEmbedding"
    return "llama.LlamaRotaryEmbedding"


def _rotation(rope: Rope, is_partial: bool) -> str:
    match rope.pairing, rope.casts:
        case "half", "stepwise" if rope.reverse and not is_partial:
            return "nanochat.apply_rotary_pos_emb"
        case _ if rope.reverse:
            pass
        case "adjacent", "tables" if rope.trailing:
            return "deepseek_v4.apply_rotary_pos_emb"
        case "adjacent", "once" if rope.layout == "spatial_first" and not is_partial:
            return "ernie4_5_vl_moe.apply_rotary_pos_emb"
        case "half", "once" | "stepwise" if is_partial and not rope.trailing:
            return "gpt_neox.apply_rotary_pos_emb"
        case key if key in _ROTATIONS and not is_partial:
            return _ROTATIONS[key]
    raise UnsupportedError("rotations that no model here has")
