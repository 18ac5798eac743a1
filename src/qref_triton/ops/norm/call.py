"""`norm` and `add_norm` as callers see them: checks, transfers and the choice of a kernel."""

from typing import Any

from qref.arguments.norm import NormPlan, plan_add_norm, plan_norm
from qref.config import Norm
from qref.launch import ceil_div
from qref.launch.rows import output_pair
from qref.launch.steps import NormSteps
from qref.numerics import as_dtype
from qref_triton.ops.norm.kernels import Job, long_norm_kernel, norm_kernel
from qref_triton.ops.rows import LONG_ROW_TILE
from qref_triton.runtime import arrays
from qref_triton.runtime.rows import RowLaunch, Rows, source, target, tile_shape, vector_length

_WIDEST = 16384  # the longest row that one tile holds


def norm(
    x: Any,
    weight: Any = None,
    norm: Norm | None = None,
    *,
    bias: Any = None,
    gate: Any = None,
    dtype: object = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """See `qref.norm`."""
    plan = plan_norm(x, weight, norm, bias=bias, gate=gate, dtype=dtype)
    with arrays.working_on(stream):
        result = target(out, plan.shape, plan.dtype, plan.group_size)
        _normalize(plan, {"x": x, "gate": gate, "weight": weight, "bias": bias}, result, None)
        return arrays.delivered(result.data, out, x, gate, weight, bias)


def add_norm(
    x: Any,
    residual: Any,
    weight: Any = None,
    norm: Norm | None = None,
    *,
    bias: Any = None,
    dtype: object = None,
    out: Any = None,
    stream: Any = None,
) -> tuple[Any, Any]:
    """See `qref.add_norm`."""
    plan = plan_add_norm(x, residual, weight, norm, bias=bias, dtype=dtype)
    inputs, outs = {"x": x, "residual": residual, "weight": weight, "bias": bias}, output_pair(out)
    with arrays.working_on(stream):
        normed = target(outs[0], plan.shape, plan.dtype, plan.group_size)
        kept = target(outs[1], plan.shape, as_dtype(residual.dtype), plan.group_size)
        _normalize(plan, inputs, normed, kept)
        return (
            arrays.delivered(normed.data, outs[0], *inputs.values(), *outs),
            arrays.delivered(kept.data, outs[1], *inputs.values(), *outs),
        )


def _normalize(plan: NormPlan, inputs: dict[str, Any], out: Rows, kept: Rows | None) -> None:
    width, steps = plan.group_size, NormSteps.of(plan)
    x, side, weight, bias = (source(array, role, width) for role, array in inputs.items())
    operands = (x, side, weight, bias, out, kept)
    weight_rows = plan.weight_groups if plan.weight_groups > 1 else None
    job = Job(*operands, weight_rows, plan.eps, plan.weight_offset, plan.residual_limit)
    vector = vector_length(operands, width)
    if width <= _WIDEST:
        rows, columns, warps = tile_shape(width, _WIDEST, (x, side), vector)
        arguments = (plan.groups, width, job, steps, rows, columns, vector)
        RowLaunch(norm_kernel, (ceil_div(plan.groups, rows),), arguments, warps).run()
    else:
        long_arguments = (width, job, steps, LONG_ROW_TILE, vector)
        RowLaunch(long_norm_kernel, (plan.groups,), long_arguments, warps=16).run()
