"""A model must mean the same in its config.json and in the GGUF file that llama.cpp makes of it."""

import contextlib
import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import transformers
from oracles import ggml

import qref
from qref.arguments.rope import plan_rope
from qref.config.reading.families import rules
from qref.config.reading.sources import read_settings

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
LLAMA3 = {**YARN, "rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": np.linspace(1, 2, 48).tolist(),
    "long_factor": np.linspace(1, 40, 48).tolist(),
}
ALPHA = {"rope_type": "dynamic", "rope_theta": 1e4, "alpha": 1000.0, "factor": 1.0}
GRANITE = {"embedding_multiplier": 12.0, "residual_multiplier": 0.22, "logits_scaling": 8.0}
# As it is published: transformers has no class for it.
MINICPM = {
    "hidden_act": "silu", "hidden_size": 2304, "intermediate_size": 5760, "rms_norm_eps": 1e-5,
    "max_position_embeddings": 4096, "num_attention_heads": 36, "num_hidden_layers": 40,
    "scale_emb": 12, "scale_depth": 1.4, "dim_model_base": 256,
}  # fmt: skip
GEMMA_27B = {"hidden_size": 4608, "num_attention_heads": 32, "query_pre_attn_scalar": 144}


def rope(**parameters):
    return {"rope_parameters": {"rope_theta": 5e5, **parameters}}


# A name, the model class, and settings. A "+" marks those whose Q and K the converter permutes.
MODELS = {
    "+llama": ("LlamaForCausalLM", {}),
    "+llama, linear": ("LlamaForCausalLM", rope(rope_type="linear", factor=3.0)),
    "+llama, llama3": ("LlamaForCausalLM", rope(**LLAMA3)),
    "+llama, yarn": ("LlamaForCausalLM", rope(**YARN, beta_fast=64.0, attention_factor=1.5)),
    "+arcee": ("ArceeForCausalLM", {}),
    "+granite": ("GraniteForCausalLM", GRANITE),
    "+granitemoe": ("GraniteMoeForCausalLM", GRANITE),
    "+ministral3": ("Ministral3ForCausalLM", {}),
    "+minicpm": ("MiniCPMForCausalLM", MINICPM),
    "+minicpm, longrope": (
        "MiniCPMForCausalLM",
        MINICPM
        | {"hidden_size": 3456}
        | {"rope_scaling": LONGROPE | {"original_max_position_embeddings": 4096}},
    ),
    "+mistral": ("MistralForCausalLM", {}),
    "+mixtral": ("MixtralForCausalLM", {}),
    "+olmo": ("OlmoForCausalLM", {}),
    "+smollm3": ("SmolLM3ForCausalLM", {}),
    "cohere": ("CohereForCausalLM", {"model_max_length": 8192}),
    "cohere2": ("Cohere2ForCausalLM", {"rotary_pct": 1.0}),
    "deepseek_v2": (
        "DeepseekV2ForCausalLM",
        {"num_experts_per_tok": 2, **rope(**YARN, mscale=0.707, mscale_all_dim=0.707)},
    ),
    "deepseek_v3": ("DeepseekV3ForCausalLM", rope(**YARN, mscale=1.0, mscale_all_dim=1.0)),
    "ernie4_5": ("Ernie4_5ForCausalLM", {}),
    "ernie4_5_moe": ("Ernie4_5_MoeForCausalLM", {}),
    "exaone4": ("Exaone4ForCausalLM", {"num_hidden_layers": 64, **rope(**LLAMA3)}),
    "falcon": ("FalconForCausalLM", {}),
    "gemma": ("GemmaForCausalLM", {}),
    "gemma2": ("Gemma2ForCausalLM", {}),
    "gemma2, 27B": ("Gemma2ForCausalLM", {"num_hidden_layers": 46, **GEMMA_27B}),
    "gemma3": ("Gemma3ForCausalLM", {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}),
    "gemma3, 27B": ("Gemma3ForCausalLM", {"num_hidden_layers": 62, **GEMMA_27B}),
    "gemma4": ("Gemma4ForCausalLM", {"final_logit_softcapping": 30.0}),
    "glm4": ("Glm4ForCausalLM", {}),
    "glm4_moe": ("Glm4MoeForCausalLM", {"head_dim": 128}),
    "gpt_neox": ("GPTNeoXForCausalLM", {}),
    "gpt_oss": ("GptOssForCausalLM", {}),
    "hunyuan": (
        "HunYuanDenseV1ForCausalLM",
        {"head_dim": 128, "max_position_embeddings": 32768, **rope(**ALPHA)},
    ),
    "llama4": ("Llama4ForCausalLM", rope(**LLAMA3)),
    "minimax_m2": ("MiniMaxM2ForCausalLM", {"rotary_dim": 64}),
    "nemotron": ("NemotronForCausalLM", {"num_key_value_heads": 8}),
    "olmo2": ("Olmo2ForCausalLM", {}),
    "olmo3": ("Olmo3ForCausalLM", {"rope_scaling": YARN}),
    "olmoe": ("OlmoeForCausalLM", {}),
    "phi": ("PhiForCausalLM", {}),
    "phi3": ("Phi3ForCausalLM", {"max_position_embeddings": 131072, **rope(**LONGROPE)}),
    "qwen2": ("Qwen2ForCausalLM", rope(**YARN)),
    "qwen2_moe": ("Qwen2MoeForCausalLM", {}),
    "qwen2_vl": (
        "Qwen2VLForConditionalGeneration",
        {"text_config": rope(mrope_section=[16, 24, 24])},
    ),
    "qwen3": ("Qwen3ForCausalLM", {}),
    "qwen3_5": ("Qwen3_5ForCausalLM", rope(mrope_section=[11, 11, 10])),
    "qwen3_5_moe": ("Qwen3_5MoeForCausalLM", rope(mrope_section=[11, 11, 10])),
    "qwen3_moe": ("Qwen3MoeForCausalLM", {"norm_topk_prob": True}),
    "qwen3_next": ("Qwen3NextForCausalLM", {}),
    "qwen3_vl": (
        "Qwen3VLForConditionalGeneration",
        {"text_config": rope(mrope_section=[24, 20, 20])},
    ),
    "seed_oss": ("SeedOssForCausalLM", {}),
    "stablelm": ("StableLmForCausalLM", {}),
    "starcoder2": ("Starcoder2ForCausalLM", {}),
}
ROUTED = [n for n in MODELS if "moe" in n or "deepseek" in n]
ROUTED += ["+mixtral", "gpt_oss", "llama4", "minimax_m2", "qwen3_next"]
# What published configs have, and the converter asks for, but transformers does not write.
_BESIDE = {
    "deepseek_v3": {"scoring_func": "sigmoid"},
    "gpt_neox": {"rotary_pct": 0.25},
    "minimax_m2": {"scoring_func": "sigmoid"},
    "qwen3_5": {"mtp_num_hidden_layers": 1},
    "qwen3_5_moe": {"mtp_num_hidden_layers": 1},
    "qwen3_next": {"mtp_num_hidden_layers": 1},
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    found = {name: tmp_path_factory.mktemp("model") for name in MODELS}
    for name, (architecture, settings) in MODELS.items():
        config = json.loads(json.dumps(settings))
        if "minicpm" not in name:
            kind = getattr(transformers, architecture).config_class
            config = kind(**config).to_dict() | _BESIDE.get(name, {})
        (found[name] / "config.json").write_text(
            json.dumps(config | {"architectures": [architecture]})
        )
    script = Path(ggml.__file__).with_name("config_converter.py")
    ggml.CACHE.mkdir(exist_ok=True)
    subprocess.run([sys.executable, script, ggml.source(), *found.values()], check=True)
    return found


def constants(rope, length):
    x = np.empty((0, 1, rope.width or 2 * len(rope.divisors) or 128), np.float32)
    positions = np.empty((len(rope.sections), 0) if rope.sections else 0, np.int32)
    return plan_rope(x, positions, rope, length).table


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_both_files_give_one_model(name, folders):
    config, checkpoint = folders[name], qref.load(folders[name] / "model.gguf")
    for layer in (3, 4, 5, 7):
        original, converted = (qref.Rope.from_config(c, layer=layer) for c in (config, checkpoint))
        assert (original.width == 0) == (converted.width == 0)
        if original.width != 0:
            check_rope(name, original, converted)

        glus = [qref.Glu.from_config(c, "expert", layer=layer) for c in (config, checkpoint)]
        activation = "gelu_tanh" if name in ("falcon", "gpt_neox") else glus[0].activation
        assert replace(glus[0], casts="once", activation=activation) == glus[1]
        check_scalings(*(qref.Scalings.from_config(c, layer=layer) for c in (config, checkpoint)))

    for role in ("input", "final", "query", "key", "value", "gated", "delta"):
        original, converted = (norm_or_none(c, role) for c in (config, checkpoint))
        if converted is None:
            assert original is None or name == "phi", role  # llama.cpp has no Q and K norms for it
        else:
            eps = float(np.float32(original.eps))
            assert converted == replace(original, eps=eps, weight_offset=0, rounds=()), role


def norm_or_none(config, role):
    with contextlib.suppress(qref.QrefError):
        return qref.Norm.from_config(config, role)


@pytest.mark.parametrize("name", ROUTED)
def test_both_files_give_one_router(name, folders):
    sources = folders[name], qref.load(folders[name] / "model.gguf")
    original, converted = map(qref.Router.from_config, sources)
    if name == "+granitemoe":  # llama.cpp takes the softmax first, and normalizes
        original = replace(original, choose_first=False, normalize=True)
    guard = {"eps": 0, "floor": 2**-14 if original.normalize else 0}
    assert converted == replace(original, **guard, scale=float(np.float32(original.scale)))


def check_rope(name, original, converted):
    stays_half = original.pairing == "half" and not name.startswith("+")
    assert converted.pairing == ("half" if stays_half else "adjacent")
    assert converted.trailing == original.trailing
    assert original.width in (None, converted.width)
    for length in (100, 5000):
        ours, theirs = (
            constants(replace(r, width=converted.width), length) for r in (original, converted)
        )
        # The converter works its factors out in float32, and stops a pair by dividing by 1e30.
        np.testing.assert_allclose(theirs.frequencies, ours.frequencies, rtol=2e-6, atol=1e-30)
        assert theirs.cos_scale == pytest.approx(ours.cos_scale, rel=2e-7)
        assert np.array_equal(theirs.axes, ours.axes)


def check_scalings(original, converted):
    def effect(scale):
        return 1 / scale.value if scale.divide else scale.value

    def effects(each):  # a factor before the output matrix is one after it in llama.cpp
        logits = effect(each.head_input) * effect(each.logits)
        return effect(each.embedding), effect(each.residual), logits

    assert effects(converted) == pytest.approx(effects(original))
    for name in ("attention_softcap", "logit_softcap", "query_temperature"):
        assert getattr(converted, name) == pytest.approx(getattr(original, name))
    # A file that gives no scale has heads of query_pre_attn_scalar channels.
    assert (converted.attention or 256**-0.5) == pytest.approx(original.attention or 256**-0.5)


def test_nearly_every_architecture_in_the_table_is_converted(folders):
    seen = {qref.load(f / "model.gguf").metadata["general.architecture"] for f in folders.values()}
    siblings = {"exaone", "hunyuan-moe", "internlm2", "qwen3vlmoe"}
    assert rules("gguf").keys() - seen == siblings


def test_each_architecture_rotates_in_the_mode_that_llama_cpp_gives_it():
    """The converter does not say, so this reads the switch in `llama_model_rope_type`."""
    names, model = ((ggml.source() / f"src/llama-{n}.cpp").read_text() for n in ("arch", "model"))
    names = dict(re.findall(r'{ LLM_ARCH_(\w+), +"(.*?)"', names))
    switch = model.partition("llama_rope_type llama_model_rope_type(")[2].partition("\n}")[0]
    modes = {
        names.get(label): mode
        for labels, mode in re.findall(r"(.*?)LLAMA_ROPE_TYPE_(\w+);", switch, re.DOTALL)
        for label in re.findall(r"case LLM_ARCH_(\w+):", labels)
    }
    meanings = {
        "NORM": ("adjacent", None),
        "NEOX": ("half", None),
        "MROPE": ("half", "sectioned"),
        "IMROPE": ("half", "interleaved"),
    }
    for name in rules("gguf"):
        family = read_settings({"general.architecture": name}).family
        assert (family.pairing, family.layout) == meanings[modes[name]], name
