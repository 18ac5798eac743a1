"""`Router.from_config` and `route` against every text decoder's router in transformers."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import activations
from oracles import routers
from oracles.decoders import text_decoders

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


def compare(family, values, layer=0, **wrong):
    config = routers.config_with(family, values)
    logits, theirs, arrays = routers.run(family, config, LOGITS, layer)
    router = replace(Router.from_config(config, layer=layer), **wrong)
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
    compare("deepseek_v4", USUAL, layer=3)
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
