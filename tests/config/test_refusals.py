"""What `from_config` refuses, and that the error is one line that names the key."""

import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.sample_configs import FACTORS, GEMMA3, LLAMA, YARN

import qref
from qref import Attention, Glu, Norm, Rope, Router, Scalings


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b'{"model_type": "llama",}', "is not JSON: .* line 1 column 24"),
        (b"[" * 100_000, "is not JSON"),
        (b"[1]", "must be an object"),
        (b"GGUF\3\0\0\0", r"pass qref\.load\(path\)"),
        (b" " * (2**24 + 1), "past the limit of 16 MiB"),
    ],
    ids=range(6),
)
def test_a_bad_file(tmp_path, content, message):
    if content:
        (tmp_path / "config.json").write_bytes(content)
    with pytest.raises(qref.QrefError, match=f"config.json.*{message}"):
        Rope.from_config(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": None}, "model_type is missing"),
        (
            {"model_type": "lama"},
            "model_type 'lama' is not in the family table (the nearest is llama)",
        ),
        ({"rope_scaling": {"type": "xpos", "factor": 2}}, "rope_scaling.type is 'xpos'"),
        ({"rope_scaling": {"fope_sep_head": True}}, "'rope_scaling.fope_sep_head' has no known"),
        ({"model_type": "deepseek_v4", "compress_ratios": [0, 8]}, "compress_ratios is '8'"),
        ({"rope_scaling": {"type": "linear"}}, "rope_scaling.factor is missing"),
        ({"rope_scaling": {"type": "yarn"}}, "rope_scaling.factor is missing"),
        (
            {"rope_scaling": {"type": "llama3", "factor": 8}},
            "rope_scaling.low_freq_factor is missing",
        ),
        ({"rope_scaling": {"factor": 2}}, "rope_scaling.factor is 2, but no rope_type"),
        (
            {"rope_scaling": {**YARN, "rope_type": "linear"}},
            "rope_type ('linear') contradicts rope_scaling.type ('yarn')",
        ),
        (
            {"rope_scaling": YARN, "rope_parameters": {"rope_type": "default"}},
            "contradicts rope_scaling.type",
        ),
        (
            {"rope_scaling": {"rope_theta": 1e6}, "rope_theta": 1e4},
            "(1000000.0) contradicts rope_theta",
        ),
        (
            {"rope_scaling": YARN, "original_max_position_embeddings": 8192},
            "contradicts original_max",
        ),
        (
            {"rope_scaling": {**YARN, "attn_factor": 0.87}},
            "'rope_scaling.attn_factor' has no known meaning",
        ),
        (
            {"rope_scaling": {"mrope_section": [8, 12, 12]}},
            "'rope_scaling.mrope_section' has no known",
        ),
        (
            {"rope_scaling": {"type": "su", **FACTORS, "long_factor": [1]}},
            "long_factor has 1 entries, and 32",
        ),
        ({"rope_scaling": "yarn"}, "rope_scaling must be an object"),
        ({"rope_ratio": 500}, "'rope_ratio' has no known meaning in llama"),
        ({"use_rope": False}, "'use_rope' has no known meaning"),
        ({"rope_interleave": True}, "rope_interleave is True, but llama pairs by half"),
        ({"rope_theta": "1e4"}, "rope_theta must be a finite number, not '1e4'"),
        ({"rope_theta": math.nan}, "rope_theta must be a finite number"),
        ({"partial_rotary_factor": 0.5}, "asks for a partial rotation, which llama lacks"),
        ({"model_type": "phi", "rotary_dim": 16, "rotary_pct": 0.5}, "rotary_dim (16) contradicts"),
        ({"model_type": "qwen2_vl"}, "mrope_section [16, 24, 24] must add up to the 32 pairs"),
        ({"model_type": "gemma3_text"}, "pass layer_type='sliding_attention' or 'full_attention'"),
        ({"model_type": "smollm3"}, "differs between layers: pass layer="),
        ({"model_type": "mellum", "rope_scaling": YARN}, "must have an entry for each layer type"),
        ({"model_type": "gpt_oss", "rope_theta": 1e4}, "rope_parameters is missing"),
        ({"text_config": LLAMA, "rope_scaling": YARN}, "rope_scaling contradicts text_config"),
        ({"num_hidden_layers": 10**9}, "past the limit of 4096"),
    ],
)
def test_an_error_names_the_key(change, message):
    with pytest.raises(qref.QrefError, match=re.escape(message)):
        Rope.from_config(LLAMA | change)


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (lambda: Rope.from_config(5), "expected a config"),
        (lambda: Rope.from_config(GEMMA3, "local"), "layer_type is 'local': the choices are"),
        (lambda: Rope.from_config(GEMMA3, layer=12), "layer is 12, and this gemma3_text has 12"),
        (lambda: Rope.from_config({"model_type": "gemma3"}), "text_config is missing"),
        (
            lambda: Rope.from_config({"model_type": "olmo3", "rope_scaling": YARN}, layer=0),
            "layer_types is missing",
        ),
        (lambda: Norm.from_config(LLAMA, "query"), "no query norm for llama"),
        (lambda: Norm.from_config(LLAMA, "pre"), "role is 'pre'"),
        (lambda: Norm.from_config({"model_type": "minicpm"}), "rms_norm_eps is missing"),
        (
            lambda: Norm.from_config({"text_config": LLAMA | {"rms_norm_eps": -1}}),
            "text_config.rms_norm_eps must not",
        ),
        (
            lambda: Norm.from_config({"model_type": "llama", "layer_norm_eps": 1e-5}),
            "the default of rms_norm_eps (1e-06) contradicts layer_norm_eps (1e-05)",
        ),
        (lambda: Glu.from_config(LLAMA | {"hidden_act": "mish"}), "hidden_act is 'mish'"),
    ],
)
def test_other_errors(read, message):
    with pytest.raises(qref.QrefError, match=re.escape(message)):
        read()


KEY_NAMES = """
    rope_parameters rope_scaling rope_theta rope_type factor layer_types per_layer_config head_dim
    hidden_size num_hidden_layers partial_rotary_factor rotary_dim no_rope_layers mrope_section
    full_attention text_config layer_rope_theta sliding_window_pattern hidden_act swiglu_limit
    rms_norm_eps rope_interleave logits_scaling original_max_position_embeddings
    architectures compress_ratios full_attention_interval norm_eps sliding_window
    num_experts n_group mlp_layer_types
"""
KEYS = st.sampled_from(KEY_NAMES.split())
VALUES = st.recursive(
    st.sampled_from([None, True, 0, -1, 2, 0.5, 1e-320, 10**400, math.inf, "", "yarn", "a\nb"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=4,
)
FAMILIES = """
    phi gemma3_text gemma4_text smollm3 granite_swa qwen2_vl deepseek_v3 deepseek_v4 olmo_hybrid
    qwen3_next qwen2_moe
"""


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.sampled_from(FAMILIES.split()), st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_damage_gives_a_value_or_one_line(family, damage):
    config = {"model_type": family, "hidden_size": 8192, **damage}
    one_layer = {kind: {"layer": 1} for kind in (Attention, Rope, Router, Scalings)}
    for kind, options in (one_layer | {Norm: {}, Glu: {}}).items():
        try:
            assert isinstance(kind.from_config(config, **options), kind)
        except qref.QrefError as error:
            assert "\n" not in str(error)
