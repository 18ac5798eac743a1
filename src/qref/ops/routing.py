"""From a token's logits to its experts and their weights. See `spec/routing.md`."""

import numpy as np

from qref.arguments.routing import RoutePlan, check_lookup, plan_route
from qref.config import Router
from qref.numerics import FLOAT32, Array, cast, exp, log, maximum, pairwise_sum, sigmoid
from qref.numerics.polynomial import clamp, single
from qref.ops.activation import capped, relu
from qref.ops.rows import finished, require_host, row_slices


@np.errstate(all="ignore")
def route(
    logits: Array,
    router: Router,
    bias: Array | None = None,
    token_ids: Array | None = None,
    *,
    table: Array | None = None,
    expert_scale: Array | None = None,
    dtype: object = None,
) -> tuple[Array, Array]:
    """[..., experts] -> int32 ids and weights (in `dtype` or else float32), each [..., top_k].

    The best expert comes first, and the lowest index wins a tie. `bias` [experts] sways the choice
    and never enters a weight; `expert_scale` [experts] does the opposite. A hashed router takes
    its experts from `table` [vocabulary, top_k], at the rows `token_ids` [...].
    """
    plan = plan_route(
        logits,
        router,
        bias=bias,
        token_ids=token_ids,
        table=table,
        expert_scale=expert_scale,
        dtype=dtype,
    )
    require_host(
        logits=logits, bias=bias, token_ids=token_ids, table=table, expert_scale=expert_scale
    )
    logits = np.asarray(logits).reshape(plan.tokens, router.experts)
    listed = None if table is None or token_ids is None else _look_up(table, token_ids, router)

    ids = np.empty((plan.tokens, router.top_k), np.int32)
    weights: Array = np.empty(ids.shape, np.float32)
    for rows in row_slices(*logits.shape):
        given = None if listed is None else listed[rows]
        ids[rows], weights[rows] = _choose(cast(logits[rows], FLOAT32), bias, given, plan)

    if router.capacity is not None:
        weights = np.where(places_in_queue(ids) < router.capacity, weights, weights * single(0))
    if router.normalize:
        total = pairwise_sum(weights)[:, None] + single(plan.eps)
        weights = weights / clamp(total, plan.floor, np.inf)
    weights = weights * single(plan.scale)
    if expert_scale is not None:
        weights = weights * cast(expert_scale, FLOAT32)[ids]
    return ids.reshape(plan.shape), finished(weights, plan.dtype).reshape(plan.shape)


def softmax(x: Array) -> Array:
    """Along each row of float32 [rows, width]."""
    powers = exp(x - x.max(axis=-1, keepdims=True))
    return np.asarray(powers / pairwise_sum(powers)[:, None])


def softplus(x: Array) -> Array:
    """ln(1 + e^x), as max(x, 0) + ln(1 + t) for t = e^-|x|, which cannot overflow."""
    small = exp(-np.abs(x))
    near_one = single(1) + small
    # 1 + t rounds away the low bits of a small t. Scaling by t / ((1 + t) - 1) makes up for that.
    tail = np.where(near_one == 1, small, log(near_one) * (small / (near_one - single(1))))
    return np.asarray(relu(x) + tail)


def sqrt_softplus(x: Array) -> Array:
    return np.asarray(np.sqrt(softplus(x)))


_SCORES = {"softmax": softmax, "sigmoid": sigmoid, "sqrt_softplus": sqrt_softplus}


def _choose(
    logits: Array, bias: Array | None, listed: Array | None, plan: RoutePlan
) -> tuple[Array, Array]:
    """float32 [tokens, experts] -> the chosen experts and their scores, each [tokens, top_k].

    Experts are chosen by their `keys`, unless a hashed router has `listed` them.
    """
    router = plan.router
    logits = logits * single(plan.logit_scale)
    if plan.softcap is not None:
        logits = capped(logits, plan.softcap, FLOAT32)
    by_logit = router.choose_first or router.score == "sparsemixer"
    values = logits if by_logit else _SCORES[router.score](logits)

    keys = values if bias is None else values + cast(bias, FLOAT32)
    spoiled = np.isnan(keys).any(axis=-1, keepdims=True)
    if router.groups > 1:
        ranks = _group_ranks(keys, router)
        spoiled |= np.isnan(ranks).any(axis=-1, keepdims=True)
        keys = _within_top_groups(keys, ranks, router)
    ids = _best(keys, router.top_k) if listed is None else listed

    scores = np.take_along_axis(values, ids, axis=-1)
    if router.score == "sparsemixer":
        scores = _sparsemixer(logits, ids, plan.band)
    elif router.choose_first:
        scores = _SCORES[router.score](scores)
    # A token with a NaN key gets NaN scores. Its ids are 0, 1, 2..., so they are safe to follow.
    ids = np.where(spoiled, np.arange(router.top_k), ids)
    return ids, np.where(spoiled, single(np.nan), scores)


def _best(keys: Array, count: int) -> Array:
    """Where each row's largest keys are, best first. A stable sort keeps ties in index order."""
    return np.argsort(-keys, axis=-1, kind="stable")[..., :count]


def _group_ranks(keys: Array, router: Router) -> Array:
    """Each group's best key, or the sum of its best two: [tokens, experts] -> [tokens, groups]."""
    rising = np.sort(keys.reshape(len(keys), router.groups, -1), axis=-1)
    return rising[..., -1] if router.group_rank == "max" else rising[..., -1] + rising[..., -2]


def _within_top_groups(keys: Array, ranks: Array, router: Router) -> Array:
    """The keys, with -infinity or 0 for each expert outside the token's best groups."""
    kept = np.zeros(ranks.shape, bool)
    np.put_along_axis(kept, _best(ranks, router.top_groups), True, axis=-1)
    kept = kept.repeat(router.experts // router.groups, axis=-1)
    return np.where(kept, keys, single(0 if router.zero_dropped else -np.inf))


def _sparsemixer(logits: Array, ids: Array, band: float) -> Array:
    """Each choice's share of a softmax over the logits that are near it and not yet chosen."""
    scores = np.empty(ids.shape, np.float32)
    for slot in range(ids.shape[-1]):
        best = np.take_along_axis(logits, ids[:, slot, None], axis=-1)
        left_out = (best - logits) / maximum(np.abs(logits), best) > single(band)
        np.put_along_axis(left_out, ids[:, :slot], True, axis=-1)
        powers = np.where(left_out, single(0), exp(logits - best))
        scores[:, slot] = single(1) / pairwise_sum(powers)
    return scores


def _look_up(table: Array, token_ids: Array, router: Router) -> Array:
    """[vocabulary, top_k], [...] -> [tokens, top_k]."""
    check_lookup(token_ids, table, router.experts)
    return np.asarray(table[token_ids.reshape(-1)])


def places_in_queue(ids: Array) -> Array:
    """For each choice in ids [tokens, top_k], how many others reach its expert before it.

    Every token's first choice arrives, in the tokens' order, before any second choice.
    """
    arrivals = ids.T.reshape(-1)
    order = np.argsort(arrivals, kind="stable")
    by_expert = arrivals[order]
    places = np.empty_like(order)
    places[order] = np.arange(len(order)) - np.searchsorted(by_expert, by_expert)
    return places.reshape(ids.T.shape).T
