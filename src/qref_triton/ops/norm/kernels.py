"""The steps of a norm, and the two kernels that take them.

A row that fits one tile is read once and stays in registers. A longer one is read again for each
sum and for the result.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.functions import at_least, clamp, negated, sigmoid
from qref_triton.numerics import round_to
from qref_triton.ops.activation.formulas import silu
from qref_triton.ops.rows import Tile, load, row_sum, store, tile_at, tile_sum
from qref_triton.runtime.rows import Rows


class Job(NamedTuple):
    """A call's arrays and numbers. `side` is the gate or the residual: they never come together."""

    x: Rows | None
    side: Rows | None
    weight: Rows | None
    bias: Rows | None
    out: Rows
    kept: Rows | None  # the new residual
    weight_rows: int | None  # None if there is only one
    eps: float
    weight_offset: float
    limit: float


@triton.jit
def _parameter(rows: Rows, job: Job, tile: Tile, VECTOR: tl.constexpr) -> tensor:
    row = tile.row * 0 if job.weight_rows is None else tile.row % job.weight_rows
    return load(rows, Tile(row, tile.first, tile.column, tile.inside), VECTOR)


@triton.jit
def _gain(job: Job, tile: Tile, VECTOR: tl.constexpr, STEPS: tl.constexpr) -> tensor:
    gain = _parameter(job.weight, job, tile, VECTOR)
    if STEPS.offset:
        gain += job.weight_offset
    return round_to(gain, job.out.data.dtype.element_ty, STEPS.round_gain)


@triton.jit
def _gate(job: Job, tile: Tile, VECTOR: tl.constexpr, STEPS: tl.constexpr) -> tensor:
    gate = load(job.side, tile, VECTOR)
    return silu(gate) if STEPS.gate == "silu" else sigmoid(gate)


@triton.jit
def _input(
    job: Job, tile: Tile, VECTOR: tl.constexpr, STEPS: tl.constexpr, LAST: tl.constexpr
) -> tensor:
    """What gets normalized. x or the residual may be overwritten only at its `LAST` reading."""
    x = load(job.x, tile, VECTOR)
    if job.kept is not None:
        x += load(job.side, tile, VECTOR)
        kept = clamp(x, negated(job.limit), job.limit) if STEPS.residual == "clamped" else x
        if LAST:
            store(job.kept, tile, kept, VECTOR)
        x = round_to(kept, job.kept.data.dtype.element_ty, STEPS.residual != "unrounded")
    if STEPS.weight_first:
        x = round_to(x * _gain(job, tile, VECTOR, STEPS), job.out.data.dtype.element_ty)
    if STEPS.gate_first:
        x *= _gate(job, tile, VECTOR, STEPS)
    return x


@triton.jit
def _squares(job: Job, x: tensor, STEPS: tl.constexpr) -> tensor:
    return round_to(x * x, job.out.data.dtype.element_ty, STEPS.round_statistics)


@triton.jit
def _scale(job: Job, squares: tensor, count: tensor, STEPS: tl.constexpr) -> tensor:
    """What a row is multiplied by, or with `divide` divided by."""
    dtype: tl.constexpr = job.out.data.dtype.element_ty
    if STEPS.kind == "rms" or STEPS.kind == "layer":
        squares = tl.div_rn(squares, count)
    squares = round_to(squares, dtype, STEPS.round_statistics)
    if STEPS.kind == "l2_floor":
        root = at_least(tl.sqrt_rn(squares), job.eps)
    else:
        root = tl.sqrt_rn(round_to(squares + job.eps, dtype, STEPS.round_statistics))
    return round_to(root if STEPS.divide else tl.div_rn(1.0, root), dtype, STEPS.round_scale)


@triton.jit
def _finish(
    job: Job, tile: Tile, x: tensor, scale: tensor, VECTOR: tl.constexpr, STEPS: tl.constexpr
) -> None:
    dtype: tl.constexpr = job.out.data.dtype.element_ty
    x = round_to(tl.div_rn(x, scale) if STEPS.divide else x * scale, dtype, STEPS.round_normalized)
    if job.weight is not None and not STEPS.weight_first:
        x *= _gain(job, tile, VECTOR, STEPS)
    if job.bias is not None:
        x += _parameter(job.bias, job, tile, VECTOR)
    x = round_to(x, dtype, STEPS.round_weighted)
    if STEPS.gate != "none" and not STEPS.gate_first:
        x *= _gate(job, tile, VECTOR, STEPS)
    store(job.out, tile, x, VECTOR)


@triton.jit
def norm_kernel(
    first_tile: tl.int64,
    rows: tl.int64,
    width: tl.int32,
    job: Job,
    STEPS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    row = (first_tile + tl.program_id(0)) * ROWS + tl.arange(0, ROWS)[:, None]
    tile, count = tile_at(row, row < rows, 0, width, COLUMNS, VECTOR), width.to(tl.float32)
    x = _input(job, tile, VECTOR, STEPS, True)
    if STEPS.kind == "layer":
        x -= tl.div_rn(tile_sum(x, tile.inside), count)
    scale = _scale(job, tile_sum(_squares(job, x, STEPS), tile.inside), count, STEPS)
    _finish(job, tile, x, scale, VECTOR, STEPS)


@triton.jit
def _terms(job: Job, tile: Tile, VECTOR: tl.constexpr, STEPS: tl.constexpr) -> tensor:
    return _input(job, tile, VECTOR, STEPS, False)


@triton.jit
def _squared_terms(
    arguments: tl.tuple, tile: Tile, VECTOR: tl.constexpr, STEPS: tl.constexpr
) -> tensor:
    job, mean = arguments
    return _squares(job, _input(job, tile, VECTOR, STEPS, False) - mean, STEPS)


@triton.jit
def long_norm_kernel(
    first_row: tl.int64,
    width: tl.int32,
    job: Job,
    STEPS: tl.constexpr,
    COLUMNS: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    row, count = (first_row + tl.program_id(0))[None, None], width.to(tl.float32)
    mean = tl.zeros((1, 1), tl.float32)  # subtracting +0 changes nothing
    if STEPS.kind == "layer":
        mean = tl.div_rn(row_sum(_terms, job, row, width, COLUMNS, VECTOR, STEPS), count)
    squares = row_sum(_squared_terms, (job, mean), row, width, COLUMNS, VECTOR, STEPS)
    scale = _scale(job, squares, count, STEPS)
    for first in range(0, width, COLUMNS):
        tile = tile_at(row, True, first, width, COLUMNS, VECTOR)
        _finish(job, tile, _input(job, tile, VECTOR, STEPS, True) - mean, scale, VECTOR, STEPS)
