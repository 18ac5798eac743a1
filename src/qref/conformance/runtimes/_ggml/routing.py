"""`route`, as the first half of `build_moe_ffn`. The CUDA backend fuses these very nodes."""

import math
from typing import Any

from qref.config import Router
from qref.conformance.runtimes._ggml.activations import capped
from qref.conformance.runtimes._ggml.graph import Graph, Tensor, shape_of
from qref.errors import UnsupportedError
from qref.numerics import FLOAT32, Array, as_dtype


def route(
    graph: Graph,
    logits: Array,
    router: Router,
    bias: Array | None = None,
    token_ids: Array | None = None,
    *,
    table: Array | None = None,
    expert_scale: Array | None = None,
    dtype: Any = None,
) -> tuple[Array, Array]:
    if router.score == "sparsemixer" or router.capacity is not None:
        raise UnsupportedError("routers that llama.cpp lacks")
    if router.group_rank != "top2" or router.zero_dropped:
        raise UnsupportedError("rules for groups that llama.cpp lacks")
    tokens, top_k = math.prod(logits.shape[:-1]), router.top_k

    values = graph.rows(logits)
    if router.logit_scale != 1:
        values = graph.scale(values, router.logit_scale)
    if router.softcap is not None:
        values = capped(graph, values, router.softcap)
    if not router.choose_first:
        values = _scores(graph, router, values)
    if table is not None and token_ids is not None:
        ids = graph.get_rows(graph.array(table), graph.array(token_ids.reshape(-1)))
    else:
        keys = values if bias is None else graph.add(values, graph.floats(bias))
        keys = _in_top_groups(graph, router, keys) if router.groups > 1 and tokens else keys
        ids = graph.argsort_top_k(keys, top_k)

    weights = graph.get_rows(graph.reshape(values, tokens, router.experts, 1), ids)
    if router.choose_first:
        weights = _scores(graph, router, graph.reshape(weights, tokens, top_k))
        weights = graph.reshape(weights, tokens, top_k, 1)
    if router.normalize:
        weights = _normalized(graph, router, graph.reshape(weights, tokens, top_k))
        weights = graph.reshape(weights, tokens, top_k, 1)
    if router.scale != 1:
        weights = graph.scale(weights, router.scale)
    if expert_scale is not None:
        scales = graph.repeat_4d(graph.floats(expert_scale[:, None]), 1, router.experts, tokens, 1)
        weights = graph.mul(weights, graph.get_rows(scales, ids))

    graph.run(weights := graph.to(weights, as_dtype(dtype or FLOAT32)), ids := graph.cont(ids))
    shape = (*logits.shape[:-1], top_k)
    return graph.read(ids, shape), graph.read(weights, shape)


def _scores(graph: Graph, router: Router, logits: Tensor) -> Tensor:
    if router.score == "sqrt_softplus":
        return graph.sqrt(graph.softplus(logits))
    return graph.soft_max(logits) if router.score == "softmax" else graph.sigmoid(logits)


def _in_top_groups(graph: Graph, router: Router, keys: Tensor) -> Tensor:
    """[tokens, experts], with -inf outside the groups whose best two keys add up highest."""
    tokens, groups, size = shape_of(keys)[-2], router.groups, router.experts // router.groups
    grouped = graph.reshape(keys, tokens, groups, size)
    best = graph.argsort_top_k(grouped, 2)
    best = graph.get_rows(graph.reshape(grouped, tokens, groups, size, 1), best)
    ranks = graph.sum_rows(graph.reshape(best, tokens, groups, 2))
    top = graph.argsort_top_k(graph.reshape(ranks, tokens, groups), router.top_groups)
    kept = graph.set_rows(graph.fill(grouped, -math.inf), graph.get_rows(grouped, top), top)
    return graph.reshape(kept, tokens, router.experts)


def _normalized(graph: Graph, router: Router, weights: Tensor) -> Tensor:
    """llama.cpp has an eps or a floor. Its floor is always 2^-14, and this is the router's."""
    total = graph.sum_rows(weights)
    if router.eps:
        total = graph.scale_bias(total, 1, router.eps)
    if router.floor or not router.eps:
        total = graph.clamp(total, router.floor, math.inf)
    return graph.div(weights, total)
