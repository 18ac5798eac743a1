"""The kernel that hands blocks of x to an encoder.

Where a scale covers more than a block, a first kernel finds the largest magnitude under it.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.encoders.blocks import Blocks, largest
from qref_triton.numerics import bits_of, float_of, rounded
from qref_triton.ops.rows import Tile, pointers
from qref_triton.runtime.rows import Rows


class Shape(NamedTuple):
    """A matrix and its tiles, in rows and in blocks. A program takes 2^`shift` blocks of a row."""

    rows: int
    blocks: int
    tile_rows: int
    tile_blocks: int
    shift: int


class Place(NamedTuple):
    """Where a program's blocks are: int64 [blocks, 1], but for the one `matrix`."""

    matrix: tensor
    row: tensor
    block: tensor


@triton.jit
def quantize_kernel(
    first_row_tile: tl.int64,
    first_column_tile: tl.int64,
    first_matrix: tl.int64,
    x: Rows,
    shape: Shape,
    tiles: tensor,
    codes: tensor,
    scales: tensor,
    shared: tensor,
    encoder: tl.constexpr,
    BLOCKS: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    """`tiles` is what `survey_kernel` left, or None if each block is a tile."""
    at = _place(first_row_tile, first_column_tile, first_matrix, shape, BLOCKS)
    given = _load(x, at, shape, encoder.size, VECTOR)
    values = rounded(given, tl.float32)
    index = (at.matrix * shape.rows + at.row) * shape.blocks + at.block
    if tiles is None:
        tile, leads = index, tl.full(index.shape, True, tl.int1)
        peak = largest(values)
    else:
        tile = _tile_of(at, shape)
        leads = (at.row % shape.tile_rows == 0) & (at.block % shape.tile_blocks == 0)
        peak = float_of(tl.load(tiles + tile))
        if shared is not None:
            shared += tile

    if encoder.is_swizzled:
        scales += _swizzled(at, shape)
    elif scales is not None:
        scales += tile if encoder.scales_tiles else index * encoder.scale_count
    codes += index * encoder.block_bytes
    encoder.encode(values, Blocks(given, codes, scales, shared, peak, leads), encoder)


@triton.jit
def survey_kernel(
    first_row_tile: tl.int64,
    first_column_tile: tl.int64,
    first_matrix: tl.int64,
    x: Rows,
    shape: Shape,
    tiles: tensor,
    SIZE: tl.constexpr,
    BLOCKS: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    """Zeros [tiles] -> the bits of each tile's `largest`.

    A maximum is the same in any order, so atomics cannot change the bytes.
    """
    at = _place(first_row_tile, first_column_tile, first_matrix, shape, BLOCKS)
    values = rounded(_load(x, at, shape, SIZE, VECTOR), tl.float32)
    tile, peak = _tile_of(at, shape), bits_of(largest(values))
    first = tl.min(tile)
    if first == tl.max(tile):  # atomics on one address take turns
        tl.atomic_max(tiles + first, tl.max(peak), sem="relaxed")
    else:
        tl.atomic_max(tiles + tile, peak, sem="relaxed")


@triton.jit
def _place(
    first_row_tile: tensor,
    first_column_tile: tensor,
    first_matrix: tensor,
    shape: Shape,
    BLOCKS: tl.constexpr,
) -> Place:
    """Threads past an edge repeat the last block there. They store the same bytes, unmasked."""
    number = (first_row_tile + tl.program_id(0)) * BLOCKS + tl.arange(0, BLOCKS)[:, None]
    row = number >> shape.shift
    # The column tile's first block, plus the low `shift` bits of the number.
    block = ((first_column_tile + tl.program_id(1) - row) << shape.shift) + number
    matrix = first_matrix + tl.program_id(2)
    return Place(matrix, tl.minimum(row, shape.rows - 1), tl.minimum(block, shape.blocks - 1))


@triton.jit
def _load(x: Rows, at: Place, shape: Shape, SIZE: tl.constexpr, VECTOR: tl.constexpr) -> tensor:
    tile = Tile(at.matrix * shape.rows + at.row, at.block * SIZE, tl.arange(0, SIZE)[None, :], True)
    return tl.load(pointers(x, tile, VECTOR))


@triton.jit
def _tile_of(at: Place, shape: Shape) -> tensor:
    row = at.matrix * tl.cdiv(shape.rows, shape.tile_rows) + at.row // shape.tile_rows
    return row * tl.cdiv(shape.blocks, shape.tile_blocks) + at.block // shape.tile_blocks


@triton.jit
def _swizzled(at: Place, shape: Shape) -> tensor:
    """Scales lie in runs of 512, for 128 rows by 4 blocks."""
    row = at.matrix * tl.cdiv(shape.rows, 128) + (at.row >> 7)
    run = row * tl.cdiv(shape.blocks, 4) + (at.block >> 2)
    return 512 * run + 16 * (at.row & 31) + 4 * (at.row >> 5 & 3) + (at.block & 3)
