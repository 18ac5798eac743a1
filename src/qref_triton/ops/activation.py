"""Gated activations, softcap and scalings: one kernel, generic over a formula of two tiles."""

import math
from typing import Any

import triton
import triton.language as tl
from triton.language import tensor

from qref.arguments import activation as constants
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
from qref_triton.functions import at_most, clamp, erf, exp, expm1, negated, round_to, sigmoid, tanh
from qref_triton.ops.rows import (
    LONG_ROW_TILE,
    RowLaunch,
    Rows,
    Tile,
    load,
    row_sum,
    source,
    store,
    target,
    tile_at,
    tile_shape,
    tile_sum,
    vector_length,
)
from qref_triton.runtime import arrays

_ROOT_HALF = tl.constexpr(constants.ROOT_HALF)
_GELU_LINEAR = tl.constexpr(constants.GELU_LINEAR)
_GELU_CUBIC = tl.constexpr(constants.GELU_CUBIC)
_WIDEST = 2048


@triton.jit
def silu(x: tensor) -> tensor:
    return tl.div_rn(x, 1.0 + exp(negated(x)))


@triton.jit
def relu(x: tensor) -> tensor:
    return tl.where(x <= 0, 0.0, x)


@triton.jit
def capped(x: tensor, cap: tensor, step: tl.constexpr) -> tensor:
    return round_to(round_to(tanh(round_to(tl.div_rn(x, cap), step)), step) * cap, step)


@triton.jit
def _activate(x: tensor, numbers: tl.tuple, STEPS: tl.constexpr, step: tl.constexpr) -> tensor:
    _, _, alpha, gate_softcap, _, _, alpha_p, alpha_n, beta, eps = numbers
    if STEPS.activation == "silu":
        result = silu(x)
    elif STEPS.activation == "gelu":
        result = (0.5 * x) * (1.0 + erf(x * _ROOT_HALF))
    elif STEPS.activation == "gelu_tanh":
        result = tl.div_rn(x, 1.0 + exp(x * tl.fma(x * x, _GELU_CUBIC, _GELU_LINEAR)))
    elif STEPS.activation == "relu":
        result = relu(x)
    elif STEPS.activation == "relu2":
        result = relu(x) * relu(x)
    elif STEPS.activation == "sigmoid":
        result = sigmoid(x)
    elif STEPS.activation == "swish":
        linear = capped(x, gate_softcap, step) if STEPS.gate_softcap else x
        result = linear * round_to(sigmoid(round_to(x * alpha, step)), step)
    else:
        above = round_to(alpha_p * x, step) * x
        below = round_to(round_to(expm1(at_most(x, eps)), step) - x, step) * alpha_n
        result = round_to(tl.where(x > 0, above, below), step) + round_to(beta * x, step)
    return result


@triton.jit
def _glu(
    gate: tensor, up: tensor, numbers: tl.tuple, STEPS: tl.constexpr, step: tl.constexpr
) -> tensor:
    _, limit, _, _, up_softcap, up_offset, _, _, _, _ = numbers
    if STEPS.limit and not STEPS.limit_after:
        gate = at_most(gate, limit)
    result = round_to(_activate(gate, numbers, STEPS, step), step)
    if STEPS.limit_after:
        result = at_most(result, limit)
    if up is not None:
        if STEPS.limit:
            up = clamp(up, negated(limit), limit)
        if STEPS.up_softcap:
            up = capped(up, up_softcap, step)
        if STEPS.up_offset:
            up = round_to(up + up_offset, step)
        result *= up
    return result


@triton.jit
def _softcap(
    x: tensor, _: None, numbers: tl.tuple, STEPS: tl.constexpr, step: tl.constexpr
) -> tensor:
    return capped(x, numbers[0], step)


@triton.jit
def _scale(
    x: tensor, residual: tensor, numbers: tl.tuple, DIVIDE: tl.constexpr, step: tl.constexpr
) -> tensor:
    x = tl.div_rn(x, numbers[0]) if DIVIDE else x * numbers[0]
    return x if residual is None else round_to(x, step) + residual


@triton.jit
def map_kernel(
    first_column_tile: tl.int64,
    first_row_tile: tl.int64,
    rows: tl.int64,
    width: tl.int64,
    a: Rows,
    b: Rows,
    out: Rows,
    numbers: tl.tuple,
    formula: tl.constexpr,
    STEPS: tl.constexpr,
    step: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    """out = formula(a, b), where b may be None. The formula rounds its steps to `step`."""
    row = (first_row_tile + tl.program_id(1)) * ROWS + tl.arange(0, ROWS)[:, None]
    first = (first_column_tile + tl.program_id(0)) * COLUMNS
    tile = tile_at(row, row < rows, first, width, COLUMNS, VECTOR)
    x = load(a, tile, VECTOR)
    y = None if b is None else load(b, tile, VECTOR)
    store(out, tile, formula(x, y, numbers, STEPS, step), VECTOR)


@triton.jit
def _deviations(
    arguments: tl.tuple, tile: Tile, VECTOR: tl.constexpr, SQUARED: tl.constexpr
) -> tensor:
    gate, mean = arguments
    x = load(gate, tile, VECTOR) - mean
    return x * x if SQUARED else x


@triton.jit
def sparse_glu_kernel(
    first_row_tile: tl.int64,
    rows: tl.int64,
    width: tl.int32,
    gate: Rows,
    up: Rows,
    out: Rows,
    numbers: tl.tuple,
    STEPS: tl.constexpr,
    step: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    VECTOR: tl.constexpr,
    WHOLE: tl.constexpr,
) -> None:
    """`_glu` on what exceeds a cutoff that the row's mean and deviation set."""
    row = (first_row_tile + tl.program_id(0)) * ROWS + tl.arange(0, ROWS)[:, None]
    count = width.to(tl.float32)
    if WHOLE:
        whole = tile_at(row, row < rows, 0, width, COLUMNS, VECTOR)
        values = load(gate, whole, VECTOR)
        mean = tl.div_rn(tile_sum(values, whole.inside), count)
        squares = tile_sum((values - mean) * (values - mean), whole.inside)
    else:
        mean = tl.div_rn(
            row_sum(_deviations, (gate, 0.0), row, width, COLUMNS, VECTOR, False), count
        )
        squares = row_sum(_deviations, (gate, mean), row, width, COLUMNS, VECTOR, True)
    deviation = round_to(tl.sqrt_rn(tl.div_rn(squares, count)), step)
    cutoff = round_to(round_to(mean, step) + round_to(deviation * numbers[0], step), step)

    for first in range(0, width, COLUMNS):
        tile = tile_at(row, row < rows, first, width, COLUMNS, VECTOR)
        x = relu(round_to(load(gate, tile, VECTOR) - cutoff, step))
        y = None if up is None else load(up, tile, VECTOR)
        store(out, tile, _glu(x, y, numbers, STEPS, step), VECTOR)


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
    formula = (glu_numbers(plan), _glu, GluSteps.of(plan))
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
    return _map(((plan.cap,), _softcap, None), plan, {"x": x, "nothing": None}, out, stream)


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
    formula = ((plan.factor,), _scale, plan.divide)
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
        launch(count, width, operands, (*formula, getattr(tl, plan.step_dtype.name))).run()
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
