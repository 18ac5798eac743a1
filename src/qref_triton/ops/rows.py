"""What the kernels that go row by row share: tiles of strided operands, and a row's sum."""

from typing import NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from qref.arguments.norm import MAX_GROUP_SIZE
from qref_triton.functions import negative_zero
from qref_triton.numerics import rounded, unify_nans
from qref_triton.runtime.rows import Rows

LONG_ROW_TILE = 8192
_LEVELS = tl.constexpr((MAX_GROUP_SIZE // LONG_ROW_TILE).bit_length())


class Tile(NamedTuple):
    """Some values of every operand: `row` is int64 [rows, 1], and `first` the first column."""

    row: tensor
    first: tensor
    column: tensor  # int32 [1, columns], counted from `first`
    inside: tensor


@triton.jit
def tile_at(
    row: tensor,
    present: tensor,
    first: tensor,
    width: tensor,
    COLUMNS: tl.constexpr,
    VECTOR: tl.constexpr,
) -> Tile:
    column = tl.arange(0, COLUMNS)[None, :]
    left = tl.minimum(width - first, COLUMNS).to(tl.int32)
    # Written so that the compiler sees whole vectors go in or out together.
    return Tile(row, first, column, present & (column < left // VECTOR * VECTOR))


@triton.jit
def pointers(rows: Rows, tile: Tile, VECTOR: tl.constexpr) -> tensor:
    start = tile.row * rows.pitch
    if rows.gap != 0:
        start += tile.row // rows.run * rows.gap
    if VECTOR == 1:
        result = rows.data + start + (tile.first + tile.column.to(tl.int64)) * rows.step
    else:
        result = tl.multiple_of(rows.data + (start + tile.first) + tile.column, [1, 16])
    return result


@triton.jit
def load(rows: Rows, tile: Tile, VECTOR: tl.constexpr) -> tensor:
    """float32 values. Outside the array they are arbitrary."""
    return rounded(tl.load(pointers(rows, tile, VECTOR), tile.inside), tl.float32)


@triton.jit
def store(rows: Rows, tile: Tile, values: tensor, VECTOR: tl.constexpr) -> None:
    if rows.data.dtype.element_ty == tl.bfloat16:
        # The cast may spell the quiet NaN 0x7FFF, which a minimum mends two values at a time.
        bits = unify_nans(values).to(tl.bfloat16).to(tl.int16, bitcast=True)
        finished = tl.minimum(bits, tl.full((), 0x7FC0, tl.int16)).to(tl.bfloat16, bitcast=True)
    else:
        finished = unify_nans(values.to(rows.data.dtype.element_ty))
    tl.store(pointers(rows, tile, VECTOR), finished, tile.inside)


@triton.jit
def tile_sum(terms: tensor, inside: tensor) -> tensor:
    """[rows, 2^n] -> [rows, 1]: adjacent pairs, then pairs of pairs. Padding counts as -0."""
    return _halved(tl.where(inside, terms, negative_zero()))


@triton.jit
def _halved(level: tensor) -> tensor:
    if level.shape[1] > 1:
        result = _halved(tl.sum(level.reshape(level.shape[0], level.shape[1] // 2, 2), axis=2))
    else:
        result = level
    return result


@triton.jit
def row_sum(
    terms: tl.constexpr,
    arguments: tl.tuple,
    row: tensor,
    width: tensor,
    COLUMNS: tl.constexpr,
    VECTOR: tl.constexpr,
    STEPS: tl.constexpr,
) -> tensor:
    """The pairwise sum of `terms(arguments, tile, VECTOR, STEPS)` over one row of many tiles.

    Equal spans are merged as a binary counter carries. A level with nothing waiting holds -0.
    """
    nothing = tl.broadcast_to(negative_zero(), 1, 1)
    waiting: tl.tuple = ()
    for _ in tl.static_range(_LEVELS):
        waiting += (nothing,)
    for first in range(0, width, COLUMNS):
        tile = tile_at(row, True, first, width, COLUMNS, VECTOR)
        total = tile_sum(terms(arguments, tile, VECTOR, STEPS), tile.inside)
        waiting = _carried(waiting, total, first // COLUMNS + 1, nothing)
    result = nothing
    for level in tl.static_range(_LEVELS):
        result += waiting[level]
    return result


@triton.jit
def _carried(waiting: tl.tuple, total: tensor, count: tensor, nothing: tensor) -> tl.tuple:
    """The counter after its `count`th tile, whose sum is `total`."""
    span = count & -count
    levels: tl.tuple = ()
    for level in tl.static_range(_LEVELS):
        merges = span > 2**level
        levels += (tl.where(merges, nothing, tl.where(span == 2**level, total, waiting[level])),)
        total += waiting[level]
    return levels
