"""The choice of experts, their weights, and the sum of their results."""

import numpy as np

from qref.config import Glu
from qref.conformance.bounds.estimate import Estimate, exact
from qref.conformance.bounds.routing import Routing
from qref.conformance.replay.estimates.products import product
from qref.conformance.replay.estimates.rowwise import gated
from qref.conformance.replay.estimates.task import Task, sum_growth
from qref.conformance.replay.precision import Precision
from qref.formats.bank import ExpertBank
from qref.numerics import Array
from qref.ops.routing import route


def chosen_experts(task: Task) -> Estimate:
    """The runtime's choice wherever it is a right one. Without one, a near tie is left open."""
    routing, (ids, _) = _routing(task), route(task["logits"], task["router"])
    keys = routing.keys
    if task.claimed is not None:
        # Logits that are hardly known permit any choice, which is no check.
        logits = task.given("logits")
        is_known = logits.radius.mean(axis=1) <= np.abs(logits.value).mean(axis=1)
        chosen = exact(np.where(routing.permits(task.claimed), task.claimed, ids))
        return chosen.widened(np.where(is_known, 0, np.inf)[:, None])
    highest = keys.value + keys.radius
    np.put_along_axis(highest, ids, -np.inf, axis=1)
    lowest = np.take_along_axis(keys.value - keys.radius, ids, axis=1)
    return exact(ids).widened(np.where(lowest > highest.max(axis=1, keepdims=True), 0, np.inf))


def expert_weights(task: Task) -> Estimate:
    ids = task.given("ids")
    known = ids.value.astype(np.int64).clip(0, task["router"].experts - 1)
    weights = Estimate(*_routing(task).weights(known)).rounded(task.precision.dtype)
    return weights.widened(np.where(known == ids.value, ids.radius, np.inf))


def _routing(task: Task) -> Routing:
    routing = Routing(task["logits"], task["router"], dtype=task.precision.dtype)
    routing.radius = task.given("logits").radius
    return routing


def experts(task: Task) -> Estimate:
    """A token's results are added in any order, and in the runtime's type."""
    x, ids, weights = task.given("x"), task.given("ids"), task.given("weights")
    columns, precision = task.sample.columns, task.precision
    top_k, count = ids.value.shape[1], task["bank"].down.shape[0]
    terms = exact(np.zeros((len(x.value), len(columns), top_k + 1)))  # the shared one last
    for expert in np.intersect1d(ids.value, np.arange(count)).astype(int).tolist():
        tokens, slots = np.nonzero(ids.value == expert)
        own, weight = x[tokens], weights[tokens, slots, None]
        if task["weight_input"]:
            own, weight = (own * weight).rounded(precision.dtype), exact(1)
        result = _expert(own, task["bank"], expert, task["glu"], columns, precision) * weight
        terms.value[tokens, :, slots], terms.radius[tokens, :, slots] = result.value, result.radius
    if task["shared"] is not None:
        glu = task["shared_glu"] or task["glu"]
        result = _expert(x, task["shared"], 0, glu, columns, precision)
        if logits := task.optional("shared_logits"):
            result = result * logits.sigmoid().rounded(precision.dtype)
        terms.value[..., -1], terms.radius[..., -1] = result.value, result.radius
    total = terms.rounded(precision.dtype).total()[..., 0]
    in_sums = sum_growth(top_k + 1, precision.dtype) * terms.size.sum(axis=2)
    is_open = (ids.radius > 0) | (ids.value < 0) | (ids.value >= count)
    return total.widened(np.where(is_open.any(axis=1, keepdims=True), np.inf, in_sums))


def _expert(
    x: Estimate, bank: ExpertBank, expert: int, glu: Glu, columns: Array, precision: Precision
) -> Estimate:
    def project(name: str, x: Estimate, rows: Array | None = None) -> Estimate:
        w, bias = bank.projection(name)
        rows = np.arange(w.shape[-2]) if rows is None else rows
        first = expert * w.shape[-2]
        return product(precision.activations(x, w), w, first + rows, bias, precision)

    if bank.gate_up is None:
        gate, up = project("gate", x), project("up", x)
    else:
        both, half = project("gate_up", x), bank.down.shape[-1]
        gate, up = both[:, :half], both[:, half:]
        if bank.interleaved:
            gate, up = both[:, 0::2], both[:, 1::2]
    return project("down", gated(gate, up, glu, precision), columns)
