"""How far from the float64 value a right norm can be. `spec/bounds.md` has the derivation.

A `Norm` declares which steps may round to the result's type. The order of its sums is free.
"""

import math

import numpy as np

from qref.arguments.norm import NormPlan, plan_add_norm, plan_norm
from qref.config import Norm
from qref.conformance.bounds.estimate import Estimate, constant, exact
from qref.conformance.case import Bound
from qref.numerics import Array


@np.errstate(all="ignore")
def norm_bound(
    x: Array,
    weight: Array | None = None,
    norm: Norm | None = None,
    *,
    bias: Array | None = None,
    gate: Array | None = None,
    dtype: object = None,
) -> Bound:
    """The bound of each element of `qref.norm` with these arguments."""
    plan = plan_norm(x, weight, norm, bias=bias, gate=gate, dtype=dtype)
    return bound_of_norm(exact(x), weight, bias, None if gate is None else exact(gate), plan)


@np.errstate(all="ignore")
def add_norm_bounds(
    x: Array,
    residual: Array,
    weight: Array | None = None,
    norm: Norm | None = None,
    *,
    bias: Array | None = None,
    dtype: object = None,
) -> tuple[Bound, None]:
    """The same for `qref.add_norm`. Its sum is one IEEE addition, so that has to be exact."""
    plan = plan_add_norm(x, residual, weight, norm, bias=bias, dtype=dtype)
    total = x.astype(np.float32) + residual.astype(np.float32)
    if plan.norm.residual != "unrounded":
        total = np.clip(total, -plan.residual_limit, plan.residual_limit).astype(residual.dtype)
    return bound_of_norm(exact(total), weight, bias, None, plan), None


def bound_of_norm(
    x: Estimate, weight: Array | None, bias: Array | None, gate: Estimate | None, plan: NormPlan
) -> Bound:
    """For inputs that may have errors of their own."""
    if not x.value.size:
        return Bound(np.zeros(plan.shape), np.zeros(plan.shape))

    def grouped(values: Estimate) -> Estimate:
        return values.reshape(-1, plan.weight_groups, plan.group_size)

    norm, result = plan.norm, grouped(x)
    gain = gating = exact(1)
    if weight is not None:
        gain = _step("gain", grouped(exact(weight)) + norm.weight_offset, plan)
    if gate is not None:
        gating = grouped(gate).sigmoid()
        gating = gating * grouped(gate) if norm.gate == "silu" else gating

    if norm.weight_first:
        result = (result * gain).rounded(plan.dtype)
    if norm.gate_first:
        result *= gating
    undefined = norm.kind == "layer" and result.variance_may_overflow()
    if norm.kind == "layer":
        result -= result.mean()
    result = _step("normalized", result * _scale(result, plan), plan)
    if weight is not None and not norm.weight_first:
        result *= gain
    if bias is not None:
        result += grouped(exact(bias))
    if gate is not None and not norm.gate_first:
        result = _step("weighted", result, plan) * gating
    return Bound(*(side.reshape(plan.shape) for side in result.bound(plan.dtype, undefined)))


def _scale(x: Estimate, plan: NormPlan) -> Estimate:
    """One over each group's size. It covers dividing by the root, and rounding either or both."""
    norm, total = plan.norm, _step("statistics", x * x, plan).total()
    if norm.kind in ("rms", "layer"):
        total /= plan.group_size
    total = _step("statistics", total, plan)
    if norm.kind == "l2_floor":
        root = total.sqrt().clamped(plan.eps, math.inf)
    else:
        eps = _step("statistics", constant(norm.eps), plan)
        root = _step("statistics", total + eps, plan).sqrt()
    return _step("scale", exact(1) / _step("scale", root, plan), plan)


def _step(name: str, values: Estimate, plan: NormPlan) -> Estimate:
    return values.rounded(plan.dtype) if name in plan.norm.rounds else values
