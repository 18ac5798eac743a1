"""`glu`, `softcap` and `scale` as callers see them: checks, transfers and tiles."""

import math
from typing import Any, NamedTuple

import triton.language as tl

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
from qref.launch.steps import GluSteps, glu_numbers
from qref_triton.ops.activation import formulas
from qref_triton.ops.activation.kernels import map_kernel, sparse_glu_kernel
from qref_triton.ops.rows import LONG_ROW_TILE
from qref_triton.runtime import arrays
from qref_triton.runtime.rows import RowLaunch, Rows, source, target, tile_shape, vector_length

_WIDEST = 2048  # the columns of a tile


class Formula(NamedTuple):
    """The `numbers, formula, STEPS` of `map_kernel`."""

    numbers: tuple[float, ...]
    function: Any
    steps: Any


def glu(
    gate: Any,
    up: Any = None,
    glu: Glu | None = None,
    *,
    dtype: object = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """See `qref.glu`."""
    plan = plan_glu(gate, up, glu, dtype=dtype)
    numbers = formulas.GluNumbers(*glu_numbers(plan))
    formula = Formula(numbers, formulas.glu, GluSteps.of(plan))
    return _map(formula, plan, {"gate": gate, "up": up}, out, stream)


def softcap(
    x: Any,
    cap: float,
    *,
    casts: str = "once",
    dtype: object = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """See `qref.softcap`."""
    plan = plan_softcap(x, cap, casts=casts, dtype=dtype)
    formula = Formula((plan.cap,), formulas.softcap, None)
    return _map(formula, plan, {"x": x, "no second operand": None}, out, stream)


def scale(
    x: Any,
    factor: Scale | float,
    *,
    residual: Any = None,
    dtype: object = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """See `qref.scale`."""
    plan = plan_scale(x, factor, residual=residual, dtype=dtype)
    formula = Formula((plan.factor,), formulas.scale, plan.divide)
    return _map(formula, plan, {"x": x, "residual": residual}, out, stream)


def _map(
    formula: Formula,
    plan: GluPlan | SoftcapPlan | ScalePlan,
    inputs: dict[str, Any],
    out: Any,
    stream: Any,
) -> Any:
    count, width = math.prod(plan.shape[:-1]), plan.shape[-1]
    with arrays.working_on(stream):
        result = target(out, plan.shape, plan.dtype, width)
        operands = [*(source(array, role, width) for role, array in inputs.items()), result]
        is_sparse = isinstance(plan, GluPlan) and plan.sparsity is not None
        launch = _sparse_launch if is_sparse else _launch
        launch(count, width, operands, formula, arrays.triton_dtype(plan.step_dtype)).run()
        return arrays.delivered(result.data, out, *inputs.values())


def _launch(
    count: int, width: int, operands: list[Rows | None], formula: Formula, step: tl.dtype
) -> RowLaunch:
    is_flat = all(rows is None or rows.data.is_contiguous() for rows in operands)
    if is_flat:
        count, width = 1, count * width  # one long row keeps every warp full
        operands = [rows and rows._replace(pitch=0, step=1) for rows in operands]
    vector = vector_length(operands, width)
    rows, columns, warps = tile_shape(_WIDEST if is_flat else width, _WIDEST, operands[:2], vector)
    blocks = (ceil_div(width, columns), ceil_div(count, rows))
    arguments = (count, width, *operands, *formula, step, rows, columns, vector)
    return RowLaunch(map_kernel, blocks, arguments, warps)


def _sparse_launch(
    count: int, width: int, operands: list[Rows | None], formula: Formula, step: tl.dtype
) -> RowLaunch:
    vector = vector_length(operands, width)
    rows, columns, warps = tile_shape(width, LONG_ROW_TILE, operands[:2], vector)
    tile = (rows, columns, vector, width <= columns)
    arguments = (count, width, *operands, formula.numbers, formula.steps, step, *tile)
    return RowLaunch(sparse_glu_kernel, (ceil_div(count, rows) if width else 0,), arguments, warps)
