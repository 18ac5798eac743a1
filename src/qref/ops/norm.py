"""RMS, layer and L2 norms, alone or after a residual add. See `spec/norm.md`."""

from typing import Any

import numpy as np

from qref.arguments.norm import NormPlan, plan_add_norm, plan_norm
from qref.config import Norm
from qref.numerics import FLOAT32, Array, cast, pairwise_sum, sigmoid
from qref.numerics.polynomial import clamp, single
from qref.ops.activation import silu
from qref.ops.rows import finished, require_host, rounded, row_slices


@np.errstate(all="ignore")
def norm(
    x: Array,
    weight: Array | None = None,
    norm: Norm | None = None,
    *,
    bias: Array | None = None,
    gate: Array | None = None,
    dtype: object = None,
) -> Array:
    """Normalize along the last axis: [..., width] -> the same, in `dtype` or else in x's.

    `weight` and `bias` have the shape of x's last axes, so [heads, head] gives each head its own,
    or the shape of one group. `gate` has x's shape.
    """
    plan = plan_norm(x, weight, norm, bias=bias, gate=gate, dtype=dtype)
    require_host(x=x, weight=weight, bias=bias, gate=gate)
    return _by_slices(x, weight, bias, gate, plan)


@np.errstate(all="ignore")
def add_norm(
    x: Array,
    residual: Array,
    weight: Array | None = None,
    norm: Norm | None = None,
    *,
    bias: Array | None = None,
    dtype: object = None,
) -> tuple[Array, Array]:
    """The norm of x + residual, in `dtype` or else in x's, and that sum, in the residual's type."""
    plan = plan_add_norm(x, residual, weight, norm, bias=bias, dtype=dtype)
    require_host(x=x, residual=residual, weight=weight, bias=bias)
    total = cast(x, FLOAT32) + cast(residual, FLOAT32)
    kept = finished(clamp(total, -plan.residual_limit, plan.residual_limit), residual.dtype)
    source = total if plan.norm.residual == "unrounded" else kept
    return _by_slices(source, weight, bias, None, plan), kept


def _by_slices(
    x: Array, weight: Array | None, bias: Array | None, gate: Array | None, plan: NormPlan
) -> Array:
    """Each array is seen as rows of one group. Those of weight and bias repeat along x's."""
    out = np.empty((plan.groups, plan.group_size), plan.dtype)
    x, weight, bias, gate = (_as_groups(array, plan) for array in (x, weight, bias, gate))
    for groups in row_slices(plan.groups, plan.group_size):
        weight_rows = np.arange(groups.start, groups.stop) % plan.weight_groups
        result = _normalize(
            cast(x[groups], FLOAT32),
            None if weight is None else cast(weight[weight_rows], FLOAT32),
            None if bias is None else cast(bias[weight_rows], FLOAT32),
            None if gate is None else cast(gate[groups], FLOAT32),
            plan,
        )
        out[groups] = finished(result, plan.dtype)
    return out.reshape(plan.shape)


def _as_groups(array: Array | None, plan: NormPlan) -> Any:
    return None if array is None else np.asarray(array).reshape(-1, plan.group_size)


def _normalize(
    x: Array, gain: Array | None, bias: Array | None, gate: Array | None, plan: NormPlan
) -> Array:
    """The whole formula, on float32 [groups, group_size]. No product is fused with a sum."""
    norm = plan.norm
    if gain is not None:
        gain = gain + single(plan.weight_offset) if plan.weight_offset else gain
        gain = _step("gain", gain, plan)
    if gate is not None:
        gate = silu(gate) if norm.gate == "silu" else sigmoid(gate)

    if gain is not None and norm.weight_first:
        x = rounded(x * gain, plan.dtype)
    if gate is not None and norm.gate_first:
        x = x * gate
    if norm.kind == "layer":
        x = x - pairwise_sum(x)[:, None] / single(plan.group_size)

    root = _root(x, plan)
    x = x / _step("scale", root, plan) if norm.divide else x * _step("scale", 1 / root, plan)
    x = _step("normalized", x, plan)

    if gain is not None and not norm.weight_first:
        x = x * gain
    if bias is not None:
        x = x + bias
    x = _step("weighted", x, plan)
    return x * gate if gate is not None and not norm.gate_first else x


def _root(x: Array, plan: NormPlan) -> Array:
    """[groups, group_size] -> [groups, 1]: what each group is divided by, eps included."""
    total = pairwise_sum(_step("statistics", x * x, plan))[:, None]
    if plan.norm.kind in ("rms", "layer"):
        total = total / single(plan.group_size)
    total = _step("statistics", total, plan)
    if plan.norm.kind == "l2_floor":
        return clamp(np.sqrt(total), plan.eps, np.inf)
    return np.sqrt(_step("statistics", total + single(plan.eps), plan))


def _step(name: str, values: Array, plan: NormPlan) -> Array:
    """Round the intermediate value called `name` to the result's type, if the convention does."""
    return rounded(values, plan.dtype) if name in plan.norm.rounds else values
