"""Norms, alone or after a residual add."""

from typing import Any

from qref.arguments.norm import NormPlan, plan_add_norm, plan_norm
from qref.config import Norm
from qref.launch import ceil_div
from qref.launch.rows import output_pair
from qref.launch.steps import NormSteps
from qref_cuda.ops.rows import RowCall, Rows, Team, number_words, row_words
from qref_cuda.runtime.compiler import Kernel
from qref_cuda.runtime.spelling import struct_literal

_MOST_THREADS = 512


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
    """See `qref.norm` and `qref.backend.Backend`."""
    plan = plan_norm(x, weight, norm, bias=bias, gate=gate, dtype=dtype)
    inputs = {"x": x, "gate": gate, "weight": weight, "bias": bias}
    return _normalize(plan, inputs, [out], stream)[0]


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
    """See `qref.add_norm` and `qref.backend.Backend`."""
    plan = plan_add_norm(x, residual, weight, norm, bias=bias, dtype=dtype)
    inputs = {"x": x, "residual": residual, "weight": weight, "bias": bias}
    normed, kept = _normalize(plan, inputs, [*output_pair(out)], stream)
    return normed, kept


def _normalize(plan: NormPlan, inputs: dict[str, Any], outs: list[Any], stream: Any) -> list[Any]:
    call, width = RowCall(inputs.values(), outs, stream), plan.group_size
    operands = [call.source(array, what, width) for what, array in inputs.items()]
    operands.append(call.target(outs[0], plan.shape, plan.dtype, width))
    types = [rows.type for rows in operands]
    if plan.residual_dtype is None:
        operands.append(Rows())
    else:
        operands.append(call.target(outs[1], plan.shape, plan.residual_dtype, width))

    team, steps = Team.of(operands, width, _MOST_THREADS), struct_literal(NormSteps.of(plan))
    whole = width <= team.tile_size
    numbers = number_words(plan.eps, plan.weight_offset, plan.residual_limit)
    call.launch(
        Kernel("ops/norm.cu", "norm_rows", (steps, *types, *team.template_arguments, whole)),
        (1, ceil_div(plan.groups, team.rows)),
        team.block,
        (plan.groups, width, *row_words(operands), plan.weight_groups, *numbers),
    )
    return call.results()
