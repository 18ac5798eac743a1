"""Spellings, sources and refusals of `from_config`."""

import json
import math
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qref
from qref import Glu, Norm, Rope, Scale, Scalings

LLAMA = {"model_type": "llama", "hidden_size": 512, "num_attention_heads": 8, "rms_norm_eps": 1e-5}
YARN = {"type": "yarn", "factor": 4, "original_max_position_embeddings": 4096}
GEMMA3 = {
    "model_type": "gemma3",
    "text_config": {"num_hidden_layers": 12, "rope_scaling": {"type": "linear", "factor": 8.0}},
}
FACTORS = {"short_factor": [1.0] * 32, "long_factor": [2] * 32}
PHI3 = {**LLAMA, "model_type": "phi3", "max_position_embeddings": 131072}


@pytest.mark.parametrize(
    "spelling",
    [
        {"rope_theta": 5e5, "rope_scaling": YARN},
        {"rope_scaling": {**YARN, "rope_theta": 500000, "rope_type": "yarn", "beta_fast": None}},
        {"rope_parameters": {**YARN, "rope_theta": 5e5}, "rope_scaling": None},
        {"rope_parameters": {"rope_theta": 5e5}, "rope_scaling": YARN, "rope_theta": 5e5},
        {"rotary_emb_base": 5e5, "rope_scaling": {**YARN, "type": "deepseek_yarn"}},
        {"rope_theta": 5e5, "rope_scaling": YARN, "rope_interleaved": False, "use_mrope": False},
        {
            "rope_theta": 5e5,
            "rope_scaling": {"type": "yarn", "factor": 4.0},
            "original_max_position_embeddings": 4096.0,
        },
        {
            "rope_theta": 5e5,
            "rope_scaling": {**YARN, "factor": None},
            "max_position_embeddings": 16384,
        },
    ],
)
def test_spellings_of_one_scaling(spelling):
    expected = Rope(base=5e5, casts="stepwise", schedule="yarn", factor=4, context=4096)
    assert Rope.from_config(LLAMA | spelling) == expected
    assert Rope.from_config({"model_type": "llava", "text_config": LLAMA | spelling}) == expected


@pytest.mark.parametrize(
    "spelling",
    [
        *({key: 0.5} for key in ("partial_rotary_factor", "rotary_pct", "rope_pct")),
        {"rotary_emb_fraction": 0.5},
        {"partial_rotary_factors": [0.5] * 32},
        {"rotary_dim": 32},
        {"rotary_dim": 32, "rope_parameters": {"partial_rotary_factor": 0.5}},
    ],
)
def test_spellings_of_one_width(spelling):
    assert Rope.from_config(LLAMA | {"model_type": "stablelm"} | spelling).width == 32


@pytest.mark.parametrize("name", ["longrope", "su", "yarn"])
def test_phi3_has_three_names_for_longrope(name):
    rope = Rope.from_config(PHI3 | {"rope_scaling": {"type": name, **FACTORS}})
    assert (rope.schedule, rope.factor, rope.context) == ("longrope", 32, 4096)


def test_a_flat_multimodal_config():
    scaling = {"type": "mrope", "mrope_section": [8, 12, 12]}
    rope = Rope.from_config(LLAMA | {"model_type": "qwen2_vl", "rope_scaling": scaling})
    assert rope == Rope(base=1e6, casts="stepwise", sections=(8, 12, 12))


def test_gemma3_scales_its_full_layers_alone():
    sliding = Rope(casts="stepwise")
    full = Rope(base=1e6, casts="stepwise", schedule="linear", factor=8)
    assert Rope.from_config(GEMMA3, "sliding_attention") == sliding
    assert Rope.from_config(GEMMA3, layer_type="full_attention") == full
    assert [Rope.from_config(GEMMA3, layer=i) for i in range(12)] == ([sliding] * 5 + [full]) * 2


def test_minicpm_as_it_is_published_without_a_model_type():
    config = {"architectures": ["MiniCPMForCausalLM"], "scale_emb": 12, "scale_depth": 1.4}
    config |= {"dim_model_base": 256, "num_hidden_layers": 40, "hidden_size": 2304}
    assert Scalings.from_config(config) == Scalings(
        embedding=12, residual=1.4 / math.sqrt(40), head_input=Scale(9, divide=True)
    )
    assert Rope.from_config(config | {"num_attention_heads": 36}) == Rope(casts="once")


def test_an_eps_under_another_name_may_repeat_the_default():
    assert Norm.from_config({"model_type": "llama", "norm_eps": 1e-6}).eps == 1e-6
    assert Norm.from_config(LLAMA | {"norm_eps": 1e-6}).eps == 1e-5


def test_further_multipliers_are_listed():
    config = {"model_type": "falcon_h1", "key_multiplier": 0.5, "mlp_multipliers": [1, 0.25]}
    assert Scalings.from_config(config).others == (
        ("key_multiplier", 0.5),
        ("mlp_multipliers[1]", 0.25),
    )


def test_the_first_gemma_means_the_tanh_form():
    assert Glu.from_config({"model_type": "gemma", "hidden_act": "gelu"}).activation == "gelu_tanh"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_or_its_folder(tmp_path, encoding):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA, indent=2), encoding, newline="\r\n")
    for path in (tmp_path, str(tmp_path / "config.json")):
        assert Norm.from_config(path) == Norm(eps=1e-5, rounds=["normalized"])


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
    architectures compress_ratios full_attention_interval norm_eps
"""
KEYS = st.sampled_from(KEY_NAMES.split())
VALUES = st.recursive(
    st.sampled_from([None, True, 0, -1, 2, 0.5, 1e-320, 10**400, math.inf, "", "yarn", "a\nb"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=4,
)
FAMILIES = """
    phi gemma3_text gemma4_text smollm3 granite_swa qwen2_vl deepseek_v3 deepseek_v4 olmo_hybrid
    qwen3_next
"""


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.sampled_from(FAMILIES.split()), st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_damage_gives_a_value_or_one_line(family, damage):
    config = {"model_type": family, "hidden_size": 8192, **damage}
    for kind, options in ((Rope, {"layer": 1}), (Norm, {}), (Glu, {}), (Scalings, {"layer": 1})):
        try:
            assert isinstance(kind.from_config(config, **options), kind)
        except qref.QrefError as error:
            assert "\n" not in str(error)


def gguf_model(tmp_path, architecture, values, tensors=()):
    import gguf

    writer = gguf.GGUFWriter(tmp_path / "model.gguf", architecture)
    for key, value in {"block_count": 2, **values}.items():
        writer.add_key_value(f"{architecture}.{key}", value, gguf.GGUFValueType.get_type(value))
    for name in tensors:
        writer.add_tensor(name, np.arange(1, 5, dtype=np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return qref.load(tmp_path / "model.gguf")


def test_an_old_gguf_scale_and_a_factor_tensor(tmp_path):
    model = gguf_model(tmp_path, "llama", {"rope.scale_linear": 4.0}, ["rope_freqs.weight"])
    expected = Rope(pairing="adjacent", schedule="linear", factor=4, divisors=(1, 2, 3, 4))
    assert Rope.from_config(model) == expected
    with pytest.raises(qref.QrefError, match="not its metadata"):  # the tensor would be missed
        Rope.from_config(model.metadata)


def test_a_delta_net_has_attention_at_intervals_and_in_its_prediction_block(tmp_path):
    values = {"block_count": 7, "full_attention_interval": 3, "nextn_predict_layers": 1}
    model = gguf_model(tmp_path, "qwen3next", values)
    turning = [layer for layer in range(7) if Rope.from_config(model, layer=layer).width != 0]
    assert turning == [2, 5, 6]
    assert Rope.from_config(model) == Rope()


@pytest.mark.parametrize(
    ("architecture", "values", "tensors", "message"),
    [
        ("plamo", {}, [], "general.architecture 'plamo' is not in the family table"),
        ("llama", {"rope.scaling.type": "ntk"}, [], "llama.rope.scaling.type is 'ntk'"),
        ("llama", {"rope.scaling.type": "yarn"}, [], "llama.rope.scaling.factor is missing"),
        ("llama", {"rope.scaling.alpha": 9.0}, [], "'llama.rope.scaling.alpha' has no known"),
        ("llama", {"rope.scaling.factor": 2.0, "rope.scale_linear": 4.0}, [], "contradicts"),
        ("qwen2vl", {}, [], "qwen2vl.rope.dimension_sections is missing"),
        ("phi3", {}, ["rope_factors_long.weight"], "'rope_factors_short.weight' is missing"),
        (
            "phi3",
            {"rope.scaling.factor": 2.0},
            ["rope_factors_long.weight", "rope_factors_short.weight"],
            "phi3.rope.scaling.factor has no known meaning with LongRoPE",
        ),
    ],
)
def test_gguf_errors(tmp_path, architecture, values, tensors, message):
    with pytest.raises(qref.QrefError, match=re.escape(message)):
        Rope.from_config(gguf_model(tmp_path, architecture, values, tensors))
