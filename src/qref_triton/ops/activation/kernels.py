"""One kernel that is generic over a formula, and one for the GLU that first sums each row."""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.numerics import round_to
from qref_triton.ops.activation.formulas import GluNumbers, glu, relu
from qref_triton.ops.rows import Tile, load, row_sum, store, tile_at, tile_sum
from qref_triton.runtime.rows import Rows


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
    numbers: GluNumbers,
    STEPS: tl.constexpr,
    step: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    VECTOR: tl.constexpr,
    WHOLE: tl.constexpr,
) -> None:
    """`glu` on what exceeds a cutoff that the row's mean and deviation set."""
    row = (first_row_tile + tl.program_id(0)) * ROWS + tl.arange(0, ROWS)[:, None]
    count = width.to(tl.float32)
    if WHOLE:
        whole = tile_at(row, row < rows, 0, width, COLUMNS, VECTOR)
        values = load(gate, whole, VECTOR)
        mean = tl.div_rn(tile_sum(values, whole.inside), count)
        squares = tile_sum((values - mean) * (values - mean), whole.inside)
    else:
        total = row_sum(_deviations, (gate, 0.0), row, width, COLUMNS, VECTOR, False)
        mean = tl.div_rn(total, count)
        squares = row_sum(_deviations, (gate, mean), row, width, COLUMNS, VECTOR, True)
    deviation = round_to(tl.sqrt_rn(tl.div_rn(squares, count)), step)
    cutoff = round_to(round_to(mean, step) + round_to(deviation * numbers.sparsity, step), step)

    for first in range(0, width, COLUMNS):
        tile = tile_at(row, row < rows, first, width, COLUMNS, VECTOR)
        x = relu(round_to(load(gate, tile, VECTOR) - cutoff, step))
        y = None if up is None else load(up, tile, VECTOR)
        store(out, tile, glu(x, y, numbers, STEPS, step), VECTOR)
