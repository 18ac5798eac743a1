"""`from_config` against every text decoder in transformers."""

import copy
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from oracles import transformers_facts
from oracles.decoder_settings import YARN, config_of
from oracles.decoders import text_decoders
from support import decoder_sweep

import qref
from qref.config.reading.families import rules
from qref.config.reading.layers import WITHOUT_ATTENTION


@pytest.mark.slow
def test_every_decoder_agrees_or_is_refused_by_name():
    """One test, so that parallel workers do not each trace every model."""
    outcomes = {family: decoder_sweep.outcome_of(family) for family in text_decoders()}
    assert {family: each.wrong for family, each in outcomes.items() if each.wrong} == {}
    for family, outcome in outcomes.items():
        assert all(family in message for message in outcome.refused.values()), outcome.refused
        assert "Norm" in outcome.agreed | outcome.refused
    assert sum(map(decoder_sweep.agrees, outcomes.values())) >= 0.95 * len(outcomes)
    assert decoder_sweep.PAGE.read_text() == decoder_sweep.page(), "run `make families`"


def test_the_tables_are_those_of_this_transformers():
    assert rules("huggingface").keys() - text_decoders().keys() == {"kimi_k2", "minicpm"}
    recorded = (transformers_facts.FOLDER / "transformers.json").read_text()
    assert recorded == transformers_facts.text(), "run `make families`"


def longrope(pairs, context, **more):
    return {
        "rope_type": "longrope",
        "original_max_position_embeddings": context,
        "short_factor": np.linspace(1, 2, pairs).tolist(),
        "long_factor": np.linspace(1, 40, pairs).tolist(),
        **more,
    }


def scaled(**scaling):
    return {"rope_scaling": scaling, "rope_theta": 5e4}


LLAMA3 = {**YARN, "rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
MSCALES = {"short_mscale": 1.1, "long_mscale": 1.3}
# The last position in a trace is 1023.
VARIATIONS = {
    "linear": ("llama", scaled(type="linear", factor=3.0)),
    "dynamic, short": ("llama", scaled(type="dynamic", factor=2.0)),
    "dynamic, long": (
        "llama",
        {"max_position_embeddings": 300, **scaled(type="dynamic", factor=2.0)},
    ),
    "llama3": ("llama", scaled(**LLAMA3)),
    "llama3, one threshold": ("llama4_text", scaled(**LLAMA3 | {"high_freq_factor": 1.0})),
    "yarn": ("qwen2", scaled(**YARN)),
    "yarn, no context": ("qwen2", scaled(rope_type="yarn", factor=4.0)),
    "yarn, untruncated": ("qwen2", scaled(**YARN, truncate=False, beta_fast=16.0, beta_slow=2.0)),
    "yarn, attention_factor": ("qwen2", scaled(**YARN, attention_factor=0.9, mscale=2.0)),
    "yarn, mscale alone": ("qwen2", scaled(**YARN, mscale=0.707)),
    "yarn, partial": ("phi", scaled(**YARN)),
    "yarn, three axes": ("qwen3_vl_text", scaled(**YARN, mrope_section=[16, 24, 24])),
    "yarn, full layers": ("olmo3", {"rope_scaling": YARN}),
    "yarn, compressed layers": (
        "deepseek_v4",
        {
            "rope_parameters": YARN,
            "layer_types": ["sliding_attention", "heavily_compressed_attention"] * 2,
        },
    ),
    "longrope, short": (
        "phi3",
        {"original_max_position_embeddings": 1024, **scaled(**longrope(48, 1024))},
    ),
    "longrope, long": (
        "phi3",
        {"original_max_position_embeddings": 1023, **scaled(**longrope(48, 1023))},
    ),
    "longrope, partial": (
        "phi3",
        {"partial_rotary_factor": 0.75, **scaled(**longrope(36, 4096, factor=8.0))},
    ),
    "longrope, mscales": ("phimoe", scaled(**longrope(64, 2048, **MSCALES))),
    "proportional": (
        "llama",
        scaled(rope_type="proportional", factor=8.0, partial_rotary_factor=0.25),
    ),
    "linear, full layers": (
        "gemma3_text",
        {"rope_local_base_freq": 2e3, **scaled(rope_type="linear", factor=8.0)},
    ),
    "two bases": ("modernbert-decoder", {"global_rope_theta": 3e5, "local_rope_theta": 2e3}),
    "rotary_pct": ("gpt_neox", {"rotary_pct": 0.5, "rotary_emb_base": 3e4}),
    "half-split latent": ("deepseek_v3", {"rope_interleave": False}),
    "half-split mistral4": ("mistral4", {"rope_interleave": False}),
    "all layers rotate": (
        "exaone4",
        {"sliding_window": None, "layer_types": ["full_attention"] * 4},
    ),
    "dense layers rotate": ("cohere2_moe", {"first_k_dense_replace": 2, "rms_norm_eps": 1e-4}),
    "no base": ("olmo_hybrid", {"rope_parameters": {"rope_theta": None}}),
    "alibi": ("falcon", {"alibi": True}),
    "gate after": ("falcon_h1", {"mamba_norm_before_gate": True}),
    **{
        f"partial {family}": (
            family,
            {
                "partial_rotary_factor": 0.5,
                "rope_parameters": {"rope_theta": 1e4, "mrope_section": sections},
            },
        )
        for family, sections in (("glm_ocr_text", [4, 6, 6]), ("qwen4_text", [22, 22, 20]))
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIATIONS)
def test_other_settings_agree_as_given_and_as_transformers_saves_them(name):
    family, changes = VARIATIONS[name]
    saved, rotations, *rest = decoder_sweep.observe(family, **changes)
    rope_keys = ("rope_parameters", "partial_rotary_factor", "qk_rope_head_dim")
    respelled = changes.keys() & {
        "rope_scaling",
        "rope_parameters",
        "rotary_pct",
        "local_rope_theta",
    }
    given = {k: v for k, v in saved.items() if not (respelled and k in rope_keys)} | changes
    for outcome in (
        decoder_sweep.compare(saved, rotations, *rest),
        decoder_sweep.compare(given, rotations, [], [], {}),
    ):
        assert decoder_sweep.agrees(outcome), outcome


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        (qref.Rope, {"casts": "once"}),
        (qref.Rope, {"pairing": "adjacent"}),
        (qref.Rope, {"base": 10100.0}),
        (qref.Norm, {"rounds": ()}),
        (qref.Norm, {"eps": 1e-5}),
        (qref.Glu, {"casts": "once"}),
        (qref.Scalings, {"residual": 0.99}),
    ],
)
def test_the_sweep_notices_a_wrong_convention(kind, change, monkeypatch):
    right = kind.from_config
    monkeypatch.setattr(kind, "from_config", lambda *a, **k: replace(right(*a, **k), **change))
    wrong = decoder_sweep.compare(*decoder_sweep.observe("llama", num_hidden_layers=1)).wrong
    assert wrong
    assert all(text.startswith(kind.__name__) for text in wrong)


def conventions(config, layer=3):
    """Each convention of one layer, or None where it is refused."""
    readers = (
        lambda: qref.Rope.from_config(config, layer=layer),
        lambda: qref.Norm.from_config(config),
        lambda: qref.Glu.from_config(config, layer=layer),
        lambda: qref.Scalings.from_config(config, layer=layer),
    )
    for read in readers:
        try:
            yield read()
        except qref.QrefError:
            yield None


def test_a_config_that_leaves_every_key_out_means_what_transformers_takes_it_to_mean():
    differing = {}
    for family, kind in text_decoders().items():
        config = kind()
        sparse = {"model_type": family}
        types = config.to_dict().get("layer_types") or [None] * 4
        layer = next((i for i in range(3, len(types)) if types[i] not in WITHOUT_ATTENTION), 3)
        for bare, full in zip(conventions(sparse, layer), conventions(config, layer), strict=True):
            if isinstance(bare, qref.Scalings) and full.attention and not bare.attention:
                assert full.attention == pytest.approx(config.head_dim**-0.5), family
                full = replace(full, attention=None)  # which says the same
            if bare not in (None, full):
                differing[family] = bare, full
    assert differing == {}


@pytest.mark.parametrize(
    ("family", "keys"),
    [
        ("qwen3_next", {"full_attention_interval": 3}),
        ("qwen3_5_text", {}),
        ("gemma3_text", {"sliding_window_pattern": 3}),
        ("deepseek_v4", {"compress_ratios": [0, 0, 4, 128, 4, 128, 4, 0], "rope_scaling": YARN}),
        (
            "mimo_v2_flash",
            {
                "hybrid_layer_pattern": [0, 1, 1, 1, 1, 0, 1],
                "rope_theta": 5e6,
                "swa_rope_theta": 1e4,
            },
        ),
    ],
)
def test_published_keys_give_the_layers_that_transformers_makes_of_them(family, keys):
    keys = {"num_hidden_layers": 7, **keys}
    saved = text_decoders()[family](**copy.deepcopy(keys)).to_dict()
    saved = {key: saved[key] for key in saved.keys() - keys.keys()}
    ours, theirs = (
        [qref.Rope.from_config(config, layer=layer) for layer in range(7)]
        for config in ({"model_type": family, **keys}, saved)
    )
    assert ours == theirs
    assert len(set(ours)) == 2


def test_multimodal_configs_give_their_text_decoder():
    for name in ("gemma3", "llama4", "llava", "mistral3", "qwen2_5_vl", "qwen2_5_omni", "qwen3_5"):
        config = transformers.CONFIG_MAPPING[name]()
        expected = list(conventions(config.get_text_config()))
        assert None not in expected
        assert list(conventions(config)) == expected
        assert list(conventions(json.loads(config.to_json_string()))) == expected


def test_query_temperatures_are_transformers_own():
    from transformers.models.ministral3.modeling_ministral3 import get_llama_4_attn_scale

    positions = np.array([0, 16383, 16384, 100_000])
    scalings = qref.Scalings.from_config(config_of("ministral3"))
    beta, period, offset = scalings.query_temperature
    theirs = get_llama_4_attn_scale(torch.tensor(positions)[None], 0.1, 16384)
    np.testing.assert_allclose(
        1 + beta * np.log1p((positions + offset) // period), theirs.flatten(), 1e-6
    )

    llama4 = config_of("llama4_text")
    assert qref.Scalings.from_config(llama4, layer=0).query_temperature == ()
    assert qref.Scalings.from_config(llama4, layer=3).query_temperature == (0.1, 8192, 1)
