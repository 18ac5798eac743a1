"""Which experts a right router may choose, and with what weights. See `spec/bounds.md`.

Each key is a range. A choice is right if some keys from those ranges lead to it.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from qref.arguments.routing import plan_route
from qref.config import Router
from qref.conformance.bounds.activation import capped
from qref.conformance.bounds.estimate import FUNCTION_ULPS, Estimate, exact, where
from qref.conformance.case import Bound, Call, Outputs
from qref.conformance.judge import inside
from qref.numerics import FLOAT32, Array
from qref.ops.routing import places_in_queue, route


class Range(NamedTuple):
    low: Array
    high: Array


@np.errstate(all="ignore")
def route_bounds(logits: Array, router: Router, **options: Any) -> list[Bound | None]:
    """The bound of the weights that go with the reference's ids."""
    ids, _ = route(logits, router, **options)
    bound = Routing(logits, router, **options).weights(ids.reshape(-1, ids.shape[-1]))
    return [None, Bound(*(side.reshape(ids.shape) for side in bound))]


@np.errstate(all="ignore")
def settle_route(call: Call, expected: Outputs, actual: Outputs) -> Outputs:
    """`actual`, in which each token that is right in its own way has the reference's result."""
    routing, shape = Routing(**call.arguments), expected[0].shape
    ids, weights, due_ids, due_weights = (
        each.reshape(-1, shape[-1]) for each in (*actual, *expected)
    )
    own_weights = routing.weights(ids.clip(0, routing.router.experts - 1))
    near = inside(weights, own_weights) | np.isnan(weights) & np.isnan(own_weights.value)
    right = routing.permits(ids) & near.all(axis=-1, keepdims=True)

    if not routing.ordered:  # so that a wrong weight is told as one, and not as a wrong id
        places = np.argsort(np.argsort(due_ids, axis=-1), axis=-1)
        order = np.take_along_axis(np.argsort(ids, axis=-1), places, axis=-1)
        same = (np.take_along_axis(ids, order, axis=-1) == due_ids).all(axis=-1, keepdims=True)
        weights = np.where(same, np.take_along_axis(weights, order, axis=-1), weights)
        ids = np.where(same, due_ids, ids)
    pairs = (due_ids, ids), (due_weights, weights)
    return tuple(np.where(right, due, own).reshape(shape) for due, own in pairs)


class Routing:
    """The steps of one call of `route`, in float64. Arrays are [tokens, experts or top_k]."""

    def __init__(self, logits: Array, router: Router, **options: Any) -> None:
        self.dtype = plan_route(logits, router, **options).dtype
        self.logits, self.router, self.options = logits.reshape(-1, router.experts), router, options
        self.radius: Array | float = 0  # of the logits, if they have errors of their own

    @property
    def ordered(self) -> bool:
        """Whether a pair's weight depends on its place, so that the best has to come first."""
        return self.router.score == "sparsemixer" or self.router.capacity is not None

    @cached_property
    def values(self) -> Estimate:
        """The scores, or the logits where those do the choosing."""
        router, logits = self.router, exact(self.logits).widened(self.radius)
        if router.logit_scale != 1:
            logits = logits * router.logit_scale
        if router.softcap is not None:
            logits = capped(logits, router.softcap, FLOAT32)
        by_logit = router.choose_first or router.score == "sparsemixer"
        return logits if by_logit else _SCORES[router.score](logits)

    @cached_property
    def keys(self) -> Estimate:
        bias = self.options.get("bias")
        return self.values if bias is None else self.values + exact(bias)

    @cached_property
    def spoiled(self) -> Array:
        """bool [tokens, 1]. No choice is better than another among NaN."""
        return np.asarray(np.isnan(self.keys.value).any(axis=-1, keepdims=True))

    def permits(self, ids: Array) -> Array:
        """bool [tokens, 1]: whether these are a token's best experts, up to ties and rounding."""
        router, valid = self.router, (ids >= 0) & (ids < self.router.experts)
        ids = np.where(valid, ids, 0)
        chosen = np.zeros(self.keys.value.shape, bool)
        np.put_along_axis(chosen, ids, True, axis=-1)
        if router.hashed:
            listed = self.options["table"][self.options["token_ids"].reshape(-1)]
            best = (np.sort(ids) == np.sort(listed)).all(axis=-1)
        else:
            best = _may_be_best(chosen, ids, _range(self.keys), router)
        if self.ordered:
            low, high = _range(_taken(self.keys, ids))
            best &= (high[:, :-1] >= low[:, 1:]).all(axis=-1)
        distinct = chosen.sum(axis=-1) == router.top_k
        right = valid.all(axis=-1) & (best | self.spoiled[:, 0] & distinct)
        return np.asarray(right & (distinct | router.hashed))[:, None]

    def competing_keys(self) -> Range:
        """Keys with the groups' masks in them. A right choice has no `low` left out above a `high`.

        Where a table chooses, the ranges are the wrong way round, and so permit nothing.
        """
        router, keys = self.router, _range(self.keys)
        shape = (len(self.logits), router.groups, router.experts // router.groups)
        outcomes = _may_stay_and_go(Range(*(side.reshape(shape) for side in keys)), router)
        stays, goes = (may.repeat(shape[2], axis=1) & (not router.hashed) for may in outcomes)
        masked = 0 if router.zero_dropped else -np.inf
        low = np.minimum(np.where(stays, keys.low, np.inf), np.where(goes, masked, np.inf))
        high = np.maximum(np.where(stays, keys.high, -np.inf), np.where(goes, masked, -np.inf))
        return Range(np.where(self.spoiled, -np.inf, low), np.where(self.spoiled, np.inf, high))

    def weights(self, ids: Array) -> Bound:
        """The bound of the weights of these experts."""
        router, weights = self.router, _taken(self.values, ids)
        if router.score == "sparsemixer":
            weights = _sparsemixer(self.values, ids, 2 * router.jitter)
        elif router.choose_first:
            weights = _SCORES[router.score](weights)
        if router.capacity is not None:
            weights = where(places_in_queue(ids) < router.capacity, weights, exact(0))
        undefined = self.spoiled
        if router.normalize:
            total = (weights.total() + router.eps).clamped(router.floor, np.inf)
            undefined = undefined | (total.value <= total.radius)  # 0 / 0, for all that is known
            weights = weights / total
        weights = weights * router.scale
        if (expert_scale := self.options.get("expert_scale")) is not None:
            weights = weights * exact(expert_scale[ids])
        return weights.bound(self.dtype, undefined)


def _taken(rows: Estimate, ids: Array) -> Estimate:
    return rows[np.arange(len(ids))[:, None], ids]


def _range(x: Estimate) -> Range:
    radius = np.where(np.isfinite(x.value), x.radius, 0)
    return Range(x.value - radius, x.value + radius)


def _softmax(x: Estimate) -> Estimate:
    powers = (x - _taken(x, x.value.argmax(axis=-1)[:, None])).exp().or_flushed()
    return powers / powers.total()


def _sqrt_softplus(x: Estimate) -> Estimate:
    """Kernels use log1p(e^x) or log(1 + e^x), and the second loses a small e^x."""
    by_log1p = x.within_ulps(1).through(lambda x: np.logaddexp(0, x), 2 * FUNCTION_ULPS)
    radius = np.fmax(by_log1p.radius, (x.exp() + 1).log().radius)
    return Estimate(by_log1p.value, radius).sqrt()


_SCORES = {"softmax": _softmax, "sigmoid": Estimate.sigmoid, "sqrt_softplus": _sqrt_softplus}


def _sparsemixer(logits: Estimate, ids: Array, band: float) -> Estimate:
    """A logit within rounding of the band's edge may be in the sum or out of it."""
    shares = exact(np.zeros(ids.shape))
    for slot in range(ids.shape[-1]):
        best = _taken(logits, ids[:, slot, None])
        size = np.maximum(np.abs(logits.value), best.value)
        gap = (best - logits) / Estimate(size, np.maximum(logits.radius, best.radius))
        low, high = _range(gap - band)
        left_out = low > 0
        np.put_along_axis(left_out, ids[:, :slot], True, axis=-1)
        powers = (logits - best).exp()
        powers = where(left_out, exact(0), powers.widened(np.where(high > 0, powers.value, 0)))
        shares = where(np.arange(ids.shape[-1]) == slot, exact(1) / powers.total(), shares)
    return shares


def _may_be_best(chosen: Array, ids: Array, keys: Range, router: Router) -> Array:
    """bool [tokens]: whether, for some right groups, a cut parts the chosen from the others."""
    masked = 0 if router.zero_dropped else -np.inf
    # If any cut will do, so will the highest: that at the top of the lowest chosen key's range.
    cuts = [masked, *np.take_along_axis(keys.high, ids, axis=-1).T[..., None, None]]
    shape = (len(chosen), router.groups, router.experts // router.groups)
    chosen, keys = chosen.reshape(shape), Range(*(side.reshape(shape) for side in keys))
    may_stay, may_go = _may_stay_and_go(keys, router)

    found = np.zeros(len(chosen), bool)
    for cut in cuts:
        stays = may_stay & np.where(chosen, keys.high >= cut, keys.low <= cut).all(axis=2)
        goes = may_go & np.where(chosen, masked >= cut, masked <= cut).all(axis=2)
        fewest, most = (~goes).sum(axis=1), stays.sum(axis=1)
        enough = (fewest <= router.top_groups) & (router.top_groups <= most)
        found |= (stays | goes).all(axis=1) & enough
    return found


def _may_stay_and_go(keys: Range, router: Router) -> tuple[Array, Array]:
    """[tokens, groups, experts of one] -> which groups may be kept, and which may be dropped."""
    best = slice(-2 if router.group_rank == "top2" else -1, None)
    low, high = (_range(exact(np.sort(side)[..., best]).total()[..., 0]) for side in keys)
    surely_ahead = (low.low[:, None, :] > high.high[:, :, None]).sum(axis=2)
    maybe_ahead = (high.high[:, None, :] >= low.low[:, :, None]).sum(axis=2) - 1  # less itself
    return surely_ahead < router.top_groups, maybe_ahead >= router.top_groups
