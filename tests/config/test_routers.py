"""`Router.from_config` and `route` against every router class in transformers."""

from dataclasses import replace

import numpy as np
import pytest
import transformers
from oracles import routers
from oracles.decoders import text_decoders
from support.helpers import activations

import qref
from qref import Router
from qref.config.reading.families import rules

REFUSED = {"doge", "inkling_text", "zaya"}
FAMILIES = sorted(routers.router_names().keys() - REFUSED)

# The lower rows have sigmoids so small that each guard of the normalization shows.
LOGITS = activations((48, 1024), np.float32) + np.repeat(
    np.array([0] * 9 + [-16, -37, -48], np.float32), 4
).reshape(-1, 1)

EXPERTS, TOP_K = (
    r"(num|num_local|n_routed|moe_num)_experts",
    r"num_experts_per_tok|moe_(top)?k|top_k_experts",
)
USUAL = {EXPERTS: lambda n: n or 16, TOP_K: lambda k: k or 1}
MOVED = {
    EXPERTS: 24,
    TOP_K: 3,
    "n_group": 4,
    "topk_group": 2,
    "norm_topk_prob": lambda default: not default,
    r"(moe_)?route[dr]_scaling_factor|route_scale": 1.7,
    "scoring_func": lambda default: "sqrtsoftplus" if default == "sigmoid" else "sigmoid",
    "topk_method": "group_limited_greedy",
    "expert_selection_fn": "sigmoid",
    "moe_norm_min": 0.4,
    "moe_router_logit_softcapping": 3.0,
    "router_jitter_noise": 0.2,
    "output_multiplier": 0.9,
    "zero_expert_num": 5,
    "ffn_config": {"moe_num_experts": 24, "moe_top_k": 3, "moe_normalize_expert_weights": None},
}
# Settings that are refused for these families, and tested as such below.
KEPT = {"deepseek_v2": {"norm_topk_prob": False}, "phimoe": {TOP_K: 2}}


# The routers of models that are no text decoders, whose configs `from_config` does not read.
TOP_3 = {"num_experts_per_tok": 3}
SOFTMAX, QUEUES = Router(experts=24, top_k=3), {"d_model": 32, "num_experts": 8}
OTHERS = {
    "Dots3NoteVisionTopKRouter": (
        ("Dots3NoteVisionConfig", TOP_3 | {"router_scaling_factor": 1.7}),
        Router(experts=64, top_k=3, score="sigmoid", normalize=True, eps=1e-20, scale=1.7),
    ),
    "OpenAIPrivacyFilterTopKRouter": (
        ("OpenAIPrivacyFilterConfig", TOP_3 | {"num_local_experts": 24}),
        replace(SOFTMAX, choose_first=True, scale=1 / 3),
    ),
    "Qwen3OmniMoeTalkerTextTopKRouter": (
        ("Qwen3OmniMoeTalkerTextConfig", TOP_3 | {"num_experts": 24, "norm_topk_prob": False}),
        SOFTMAX,
    ),
    "Qwen3OmniMoeTextTopKRouter": (
        ("Qwen3OmniMoeTextConfig", TOP_3 | {"num_experts": 24}),
        replace(SOFTMAX, normalize=True),
    ),
    "SwitchTransformersTop1Router": (
        ("SwitchTransformersConfig", QUEUES | {"expert_capacity": 4}),
        Router(experts=8, top_k=1, capacity=4),
    ),
    "NllbMoeTop2Router": (
        ("NllbMoeConfig", QUEUES | {"moe_eval_capacity_token_fraction": 8 / len(LOGITS)}),
        Router(experts=8, top_k=2, capacity=8, normalize=True, floor=2**-23),
    ),
}


def compare(family, values, **wrong):
    config = routers.config_with(family, values)
    for name in routers.router_names()[family]:
        layer = 3 if name == "DeepseekV4TopKRouter" else 0  # the layers before it are hashed
        router = replace(Router.from_config(config, layer=layer), **wrong)
        assert_agrees(router, *routers.run(name, config, LOGITS, layer))


def assert_agrees(router, logits, theirs, arrays):
    ids, weights = qref.route(logits, router, **arrays)
    ours = np.zeros_like(theirs)
    np.put_along_axis(ours, ids, weights, axis=-1)
    # With no absolute tolerance, the two must also choose the same experts.
    np.testing.assert_allclose(ours, theirs, rtol=2**-18, atol=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_router_agrees_by_default_and_with_every_setting_moved(family):
    compare(family, USUAL)
    compare(family, MOVED | KEPT.get(family, {}))

    try:
        bare = Router.from_config({"model_type": family}, layer=0)
    except qref.QrefError as error:
        assert "is missing" in str(error)
    else:
        assert bare == Router.from_config(text_decoders()[family](), layer=0)


@pytest.mark.parametrize("name", OTHERS)
def test_a_router_outside_the_text_decoders_agrees(name):
    (kind, settings), router = OTHERS[name]
    outcome = routers.run(name, getattr(transformers, kind)(**settings), LOGITS)
    assert_agrees(router, *outcome)
    if router.capacity:
        with pytest.raises(AssertionError):
            assert_agrees(replace(router, capacity=router.capacity + 1), *outcome)


def test_every_router_class_is_compared_or_refused():
    names = routers.router_names()
    compared = {name for family in FAMILIES for name in names[family]} | OTHERS.keys()
    refused = {name for family in REFUSED for name in names[family]}
    assert routers.router_classes().keys() == compared | refused
    assert (len(compared), len(refused)) == (80, 3)  # as docs/configs.md says
    # DBRX chooses in its block, and is compared through that.
    assert routers.classes_that_choose() - routers.router_classes().keys() == {"DbrxFFN"}


def test_the_table_names_every_decoder_that_has_a_router():
    assert rules("huggingface_routers").keys() == routers.router_names().keys() | {"kimi_k2"}
    assert rules("gguf_routers").keys() <= rules("gguf").keys()


@pytest.mark.parametrize(
    ("family", "wrong"),
    [
        ("deepseek_v3", {"group_rank": "max"}),
        ("deepseek_v3", {"zero_dropped": True}),
        ("deepseek_v3", {"eps": 0}),
        ("kolibri1", {"choose_first": False}),
        ("lfm2_moe", {"eps": 0, "floor": 1e-6}),
        ("phimoe", {"jitter": 0.02}),
    ],
)
def test_the_sweep_notices_a_wrong_router(family, wrong):
    with pytest.raises(AssertionError):
        compare(family, USUAL, **wrong)


def test_layers_that_differ():
    older = {"model_type": "deepseek_v4", "num_hash_layers": 2}
    assert [Router.from_config(older, layer=n).hashed for n in (1, 2)] == [True, False]
    with pytest.raises(qref.QrefError, match="differs between layers: pass layer="):
        Router.from_config(older)
    listed = {"model_type": "hunyuan_v1_moe", "num_hidden_layers": 2, "num_experts": [4, 8]}
    assert Router.from_config(listed, layer=1).experts == 8


def gguf(architecture, **keys):
    keys = {"expert_count": 8, "expert_used_count": 2, **keys}
    return {"general.architecture": architecture} | {f"{architecture}.{k}": keys[k] for k in keys}


def test_gguf_keys_that_the_converter_does_not_write_by_default():
    plain = Router(experts=8, top_k=2)
    for function, fields in ((1, {}), (3, {"choose_first": True}), (4, {"score": "sqrt_softplus"})):
        config = gguf("glm4moe", expert_gating_func=function, expert_weights_scale=0.0)
        assert Router.from_config(config) == replace(plain, **fields)
    assert Router.from_config(gguf("deepseek2", expert_group_count=0)) == plain
    assert Router.from_config(gguf("deepseek2", vocab_size=154880)).score == "sigmoid"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        *(({"model_type": name}, f"no Router can be read for {name}") for name in sorted(REFUSED)),
        ({"model_type": "llama"}, "no router for llama"),
        ({"model_type": "mixtrall"}, "'mixtrall' is not in the family table"),
        ({"model_type": "mixtral", "num_local_experts": "8"}, "num_local_experts must be an int"),
        ({"model_type": "mixtral", "num_experts": 4, "num_local_experts": 8}, "contradicts"),
        ({"model_type": "gemma4_text"}, "num_experts is missing"),
        ({"model_type": "deepseek_v2", "norm_topk_prob": True}, "norm_topk_prob is True"),
        ({"model_type": "deepseek_v3", "scoring_func": "softmax"}, "known only for 'sigmoid'"),
        ({"model_type": "deepseek_v3", "n_group": 7}, "groups 7 does not divide"),
        ({"model_type": "phimoe", "num_experts_per_tok": 3}, "known only for 2"),
        (gguf("deepseek2", expert_gating_func=9), "deepseek2.expert_gating_func is 9"),
        (gguf("deepseek2", expert_group_count=2), "expert_group_used_count is missing"),
        (gguf("minimax-m2"), "expert_gating_func is missing"),
    ],
)
def test_refusals_name_the_cause(config, message):
    with pytest.raises(qref.QrefError, match=message):
        Router.from_config(config)
