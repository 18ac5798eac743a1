"""The spellings and sources that `from_config` reads from a Hugging Face config."""

import json
import math

import pytest
from support.sample_configs import FACTORS, GEMMA3, LLAMA, YARN

from qref import Glu, Norm, Rope, Scale, Scalings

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
