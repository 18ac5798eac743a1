"""The settings that each of transformers' decoders is run with.

They make a model small, fill in what its defaults leave unbuildable, switch on its optional
parts, and move every constant off its default, so that reading the wrong key shows.
"""

import copy
import dataclasses
import re

from oracles.decoders import text_decoders

YARN = {"rope_type": "yarn", "factor": 40.0, "original_max_position_embeddings": 256}
_LATENT_YARN = {"rope_theta": 2e4, "mscale": 1.0, "mscale_all_dim": 0.707, **YARN}
_MIXED = ["sliding_attention", "full_attention"] * 2
_EXPERTS = {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 256}
_SECTIONS = {"rope_theta": 2e4, "partial_rotary_factor": 0.5, "mrope_section": [8, 12, 12]}
_ALPHA = {"rope_type": "dynamic", "rope_theta": 1e4, "alpha": 1000.0, "factor": 1.0}

# For every family that has the key.
_COMMON = {
    "num_hidden_layers": 4, "num_layers": 4, "n_layer": 2, "decoder_layers": 2, "is_decoder": True,
    "chunk_size": 4, "mamba_chunk_size": 4, "linear_num_heads": 2, "linear_num_key_heads": 2,
    "linear_num_value_heads": 2, "num_kv_shared_layers": 0, "mamba_d_state": 8, "state_size": 8,
    "use_qk_norm": True, "qk_layernorm": True, "mup_enabled": True, "scale_embedding": True,
    "final_logit_softcapping": 7.0, "attn_logit_softcapping": 9.0, "query_pre_attn_scalar": 144,
    "swiglu_limit": 4.0, "logit_scale": 0.3, "logits_scaling": 9.0, "embedding_multiplier": 12.0,
    "vocab_size_per_layer_input": 512, "residual_multiplier": 0.22, "attention_multiplier": 0.02,
    "mamba_n_groups": 2,
}  # fmt: skip
_OWN = {
    "bailing_hybrid": {
        "num_hidden_layers": 6,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "share_expert_swiglu_limit_list": [0, 0, 3, 0, 0, 5],
    },
    "bamba": {"attn_layer_indices": [1]},
    "cohere_compass_text": {
        "layer_types": _MIXED,
        "rope_parameters": {"sliding_attention": {"rope_theta": 1e4}, "full_attention": None},
    },
    "dbrx": {
        "attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": 2048},
    },
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense"] * 4},
    "deepseek_v2": {"num_experts_per_tok": 2, "first_k_dense_replace": 1},
    "diffusion_gemma_text": {"layer_types": _MIXED, **_EXPERTS},
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "falcon_h1": {"mamba_rms_norm": True, "mamba_norm_before_gate": False},
    "gemma3_text": {"layer_types": _MIXED},
    "gemma3n_text": {"layer_types": _MIXED, "activation_sparsity_pattern": [0.95, 0.9, 0.0, 0.0]},
    "gemma4_text": {"layer_types": _MIXED},
    "gemma4_unified_text": {"layer_types": _MIXED},
    "glm4_moe": {"head_dim": 128},
    "glm4v_moe_text": {"head_dim": 128},
    "glm4v_text": {"rope_parameters": _SECTIONS},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "granitemoehybrid": {
        "layer_types": ["mamba", "attention"] * 2,
        "position_embedding_type": "rope",
    },
    "granite_swa": {"layer_rope_theta": [1e4, 0, 5e5, 1e4]},
    "hunyuan_v1_dense": {"head_dim": 128, "rope_parameters": _ALPHA},
    "hunyuan_v1_moe": {"head_dim": 128, "rope_parameters": _ALPHA},
    "hunyuan_vl_text": {"head_dim": 128, "rope_parameters": {**_ALPHA, "xdrope_section": [16] * 4}},
    "jamba": {"attn_layer_offset": 1},
    "kolibri1": {"layer_types": _MIXED, "sliding_window": 64},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "minimax_m3_vl_text": {"partial_rotary_factor": 0.5},
    "minimax_m2": {"rotary_dim": 64},
    "ministral": {"head_dim": 128},
    "molmo2_text": {"rope_scaling_layers": [1], "rope_parameters": {"rope_theta": 1e4, **YARN}},
    "nemotron": {"num_key_value_heads": 8},
    "qwen3_omni_moe_text": {"head_dim": 128},
    "qwen4_exp_text": {
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 256,
        "indexer_budget": 16,
        "indexer_compress_ratio": 4,
    },
    "step3p5": {
        "sliding_window": 512,
        "layer_types": _MIXED,
        "rope_theta": [1e4, 5e6] * 2,
        "partial_rotary_factors": [1.0, 0.5] * 2,
        "swiglu_limits_shared": [0, 3, 0, 0],
    },
    "xmod": {"default_language": "en_XX"},
    "zamba": {"num_hidden_layers": 9, "hidden_size": 256},
    "zamba2": {
        "layers_block_type": ["mamba", "hybrid"] * 2,
        "hidden_size": 256,
        "use_mem_rope": True,
        "mamba_ngroups": 2,
    },
}
_OWN_ROPE = ("dots3_note_text", "mistral4", "mistral_large4_text")


def config_of(family, **changes):
    """A transformers config for the family, with `changes` on top of the settings above."""
    kind = text_decoders()[family]
    keys = {field.name: field.default for field in dataclasses.fields(kind)}
    settings = {key: value for key, value in _COMMON.items() if key in keys}
    epsilons = [key for key in keys if re.search(r"(norm|rms)_eps|^eps$", key) and keys[key]]
    settings |= {key: 3e-5 * 4**index for index, key in enumerate(epsilons)}
    if keys.get("qk_rope_head_dim") and "rope_parameters" in keys and family not in _OWN_ROPE:
        settings["rope_parameters"] = _LATENT_YARN
    return kind(**copy.deepcopy(settings | _OWN.get(family, {}) | changes))
