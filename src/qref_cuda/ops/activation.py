"""Gated activations, softcap and scalings."""

import math
from typing import Any, NamedTuple

from qref.arguments.activation import (
    GluPlan,
    ScalePlan,
    SoftcapPlan,
    plan_glu,
    plan_scale,
    plan_softcap,
)
from qref.config import Glu, Scale
from qref.launch import ceil_div
from qref.launch.rows import RowLayout
from qref.launch.steps import GluSteps, glu_numbers
from qref.numerics import FLOAT32
from qref_cuda.ops.rows import RowCall, Rows, Team, number_words, row_words
from qref_cuda.runtime.call import Call
from qref_cuda.runtime.compiler import Kernel
from qref_cuda.runtime.spelling import instance, struct_literal

_MOST_THREADS = 128


class _Formula(NamedTuple):
    """A struct of activation.cu, and its members."""

    type: str
    numbers: tuple[float, ...]
    sparse: bool = False


def glu(
    gate: Any,
    up: Any = None,
    glu: Glu | None = None,
    *,
    dtype: object = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """See `qref.glu` and `qref.backend.Backend`."""
    plan = plan_glu(gate, up, glu, dtype=dtype)
    return _map(_glu_formula(plan), plan, {"gate": gate, "up": up}, out, stream)


def launch_glu(call: Call, plan: GluPlan, rows: int, gate: Rows, up: Rows, out: Rows) -> None:
    """`glu` as a step of another call, on `rows` rows of `plan`'s width."""
    _launch(call, _glu_formula(plan), rows, plan.shape[-1], [gate, up, out])


def _glu_formula(plan: GluPlan) -> _Formula:
    steps = GluSteps.of(plan)
    return _Formula(instance("Glu", struct_literal(steps)), glu_numbers(plan), steps.sparse)


def softcap(
    x: Any,
    cap: float,
    *,
    casts: str = "once",
    dtype: object = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """See `qref.softcap` and `qref.backend.Backend`."""
    plan = plan_softcap(x, cap, casts=casts, dtype=dtype)
    formula = _Formula(f"Softcap<{int(plan.step_dtype != FLOAT32)}>", (plan.cap,))
    return _map(formula, plan, {"x": x, "nothing": None}, out, stream)


def scale(
    x: Any,
    factor: Scale | float,
    *,
    residual: Any = None,
    dtype: object = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """See `qref.scale` and `qref.backend.Backend`."""
    plan = plan_scale(x, factor, residual=residual, dtype=dtype)
    formula = _Formula(f"Scale<{int(plan.divide)}>", (plan.factor,))
    return _map(formula, plan, {"x": x, "residual": residual}, out, stream)


def _map(
    formula: _Formula,
    plan: GluPlan | SoftcapPlan | ScalePlan,
    inputs: dict[str, Any],
    out: Any,
    stream: Any,
) -> Any:
    call = RowCall(inputs.values(), [out], stream)
    count, width = math.prod(plan.shape[:-1]), plan.shape[-1]
    operands = [call.source(array, what, width) for what, array in inputs.items()]
    operands.append(call.target(out, plan.shape, plan.dtype, width))
    _launch(call, formula, count, width, operands)
    return call.result()


def _launch(call: Call, formula: _Formula, count: int, width: int, operands: list[Rows]) -> None:
    dense = all(rows.dtype is None or rows.layout == RowLayout(width) for rows in operands)
    if dense and not formula.sparse:  # one long row keeps every warp full
        count, width = 1, count * width
        operands = [rows._replace(layout=RowLayout(0)) for rows in operands]

    team = Team.of(operands, width, _MOST_THREADS)
    if count == 1:
        team = team._replace(threads=_MOST_THREADS, rows=1)
    tiles, types = ceil_div(width, team.tile_size), (rows.type for rows in operands)
    call.launch(
        Kernel("ops/activation.cu", "map_rows", (formula.type, *types, *team.template_arguments)),
        (min(tiles, 1) if formula.sparse else tiles, ceil_div(count, team.rows)),
        team.block,
        (count, width, *row_words(operands), *number_words(*formula.numbers)),
        early=True,
    )
