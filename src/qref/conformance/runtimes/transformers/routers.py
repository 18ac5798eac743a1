"""Routers. A case gives the logits, so they stand in for the result of a module's projection."""

from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from qref.config import Router
from qref.conformance.runtimes._torch_arrays import to_torch, torch_dtype
from qref.conformance.runtimes.transformers.models import model_code, parameter
from qref.errors import UnsupportedError
from qref.numerics import FLOAT32, Array


class _Projecting(TorchFunctionMode):
    """An identity matrix would not do: it spreads one infinite logit over the row, as NaN."""

    def __init__(self, logits: torch.Tensor) -> None:
        self.logits = logits

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return self.logits if func is torch.nn.functional.linear else func(*args, **kwargs or {})


def route(
    logits: Array,
    router: Router,
    bias: Array | None = None,
    token_ids: Array | None = None,
    *,
    table: Array | None = None,
    expert_scale: Array | None = None,
    dtype: object = FLOAT32,
) -> tuple[Any, Any]:
    name = _router_class(router, bias is not None, expert_scale is not None)
    module = model_code(name)(_config(router)).eval()
    flat = to_torch(logits).float().reshape(-1, router.experts)
    inputs = [torch.zeros(len(flat), 1)]
    if bias is not None and name.startswith("lfm2_moe"):
        inputs.append(to_torch(bias))
    elif bias is not None:
        getattr(module, "moe_statics", module).e_score_correction_bias.data = to_torch(bias)
    if expert_scale is not None:
        module.per_expert_scale = parameter(expert_scale)
    if table is not None and token_ids is not None:
        module.tid2eid = to_torch(table)
        inputs.append(to_torch(token_ids))

    with torch.no_grad(), _Projecting(flat):
        _, weights, ids = module(*inputs)
    shape = (*logits.shape[:-1], router.top_k)
    return ids.int().reshape(shape), weights.to(torch_dtype(dtype)).reshape(shape)


def _router_class(router: Router, has_bias: bool, has_expert_scale: bool) -> str:
    plain = Router(experts=router.experts, top_k=router.top_k)
    normalized = replace(plain, normalize=True)
    sigmoid = replace(normalized, score="sigmoid")
    v4 = replace(normalized, score="sqrt_softplus", eps=1e-20, scale=router.scale)
    designs = {
        (normalized, False): "gemma4.Gemma4TextRouter"
        if has_expert_scale
        else "mixtral.MixtralTopKRouter",
        (plain, False): "olmoe.OlmoeTopKRouter",
        (replace(plain, choose_first=True), False): "gpt_oss.GptOssTopKRouter",
        (replace(normalized, floor=router.floor), True): "ernie4_5_moe.Ernie4_5_MoeTopKRouter",
        (replace(sigmoid, eps=1e-6, scale=router.scale), True): "lfm2_moe.Lfm2MoeTopKRouter",
        (replace(sigmoid, softcap=router.softcap), True): "laguna.LagunaTopKRouter",
        (replace(sigmoid, choose_first=True), True): "kolibri1.Kolibri1TopKRouter",
        (v4, True): "deepseek_v4.DeepseekV4TopKRouter",
        (replace(v4, hashed=True), False): "deepseek_v4.DeepseekV4HashRouter",
    }
    if router.top_k == 2:
        sparse = replace(plain, score="sparsemixer", jitter=router.jitter)
        designs[sparse, False] = "phimoe.PhimoeTopKRouter"
    if router.groups > 1:
        groups: Any = {"groups": router.groups, "top_groups": router.top_groups}
        v2 = replace(plain, **groups, group_rank="max", zero_dropped=True, scale=router.scale)
        v3 = replace(sigmoid, **groups, eps=1e-20, scale=router.scale)
        designs[v2, False] = "deepseek_v2.DeepseekV2TopkRouter"
        designs[v3, True] = "deepseek_v3.DeepseekV3TopkRouter"
        designs[replace(v3, zero_dropped=True), True] = "axk2.AXK2TopkRouter"
    if (router, has_bias) not in designs:
        raise UnsupportedError("routers that no model has, or whose module returns no ids")
    return designs[router, has_bias]


def _config(router: Router) -> SimpleNamespace:
    """Every spelling that one of those classes reads."""
    return SimpleNamespace(
        hidden_size=1,
        vocab_size=1,
        rms_norm_eps=1e-6,
        num_experts=router.experts,
        num_local_experts=router.experts,
        num_experts_per_tok=router.top_k,
        top_k_experts=router.top_k,
        n_group=router.groups,
        topk_group=router.top_groups,
        topk_method="group_limited_greedy",
        scoring_func="sqrtsoftplus",
        norm_topk_prob=router.normalize,
        moe_norm_min=router.floor,
        routed_scaling_factor=router.scale,
        moe_router_logit_softcapping=router.softcap or 0.0,
        router_jitter_noise=router.jitter,
        input_jitter_noise=0.0,
        use_expert_bias=True,
    )
