"""`glu`, `softcap` and `scale` as callers see them: checks, transfers and tiles."""

import math
from typing import Any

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

_WIDEST = 2048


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
    formula = (glu_numbers(plan), formulas.glu, GluSteps.of(plan))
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
    return _map(((plan.cap,), formulas.softcap, None), plan, {"x": x, "nothing": None}, out, stream)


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
    formula = ((plan.factor,), formulas.scale, plan.divide)
    return _map(formula, plan, {"x": x, "residual": residual}, out, stream)


def _map(
    formula: tuple[tuple[float, ...], Any, Any],
    plan: GluPlan | SoftcapPlan | ScalePlan,
    inputs: dict[str, Any],
    out: Any,
    stream: Any,
) -> Any:
    """`formula` is the kernel's numbers, its function and that function's STEPS."""
    count, width = math.prod(plan.shape[:-1]), plan.shape[-1]
    with arrays.working_on(stream):
        result = target(out, plan.shape, plan.dtype, width)
        operands = [*(source(array, role, width) for role, array in inputs.items()), result]
        is_sparse = isinstance(plan, GluPlan) and plan.sparsity is not None
        launch = _sparse_launch if is_sparse else _launch
        launch(count, width, operands, (*formula, arrays.triton_dtype(plan.step_dtype))).run()
        return arrays.delivered(result.data, out, *inputs.values())


def _launch(
    count: int, width: int, operands: list[Rows | None], formula: tuple[Any, ...]
) -> RowLaunch:
    widest = width
    if all(rows is None or rows.data.is_contiguous() for rows in operands):
        count, width, widest = 1, count * width, _WIDEST  # one long row keeps every warp full
        operands = [rows and rows._replace(pitch=0, step=1) for rows in operands]
    vector = vector_length(operands, width)
    rows, columns, warps = tile_shape(widest, _WIDEST, operands[:2], vector)
    arguments = (count, width, *operands, *formula, rows, columns, vector)
    return RowLaunch(
        map_kernel, (ceil_div(width, columns), ceil_div(count, rows)), arguments, warps
    )


def _sparse_launch(
    count: int, width: int, operands: list[Rows | None], formula: tuple[Any, ...]
) -> RowLaunch:
    numbers, _, steps, step = formula
    vector = vector_length(operands, width)
    rows, columns, warps = tile_shape(width, LONG_ROW_TILE, operands[:2], vector)
    arguments = (
        count,
        width,
        *operands,
        numbers,
        steps,
        step,
        rows,
        columns,
        vector,
        width <= columns,
    )
    return RowLaunch(sparse_glu_kernel, (ceil_div(count, rows) if width else 0,), arguments, warps)
