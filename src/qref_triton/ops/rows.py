"""What the kernels that go row by row share: strided operands, their tiles, and a row's sum."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from triton.language import tensor
from triton.runtime.jit import mangle_type

from qref.arguments.norm import MAX_GROUP_SIZE
from qref.errors import QrefError
from qref.launch.rows import RowLayout, next_power_of_two, require_distinct, row_layout
from qref.numerics import as_dtype
from qref.numerics.dtypes import DType
from qref_triton.functions import negative_zero
from qref_triton.numerics import rounded, unify_nans
from qref_triton.runtime import arrays
from qref_triton.runtime.launch import Launch, Variant

LONG_ROW_TILE = 8192
_LEVELS = tl.constexpr((MAX_GROUP_SIZE // LONG_ROW_TILE).bit_length())
_BYTES_IN_FLIGHT = 64  # what each thread asks of memory before it waits


class Rows(NamedTuple):
    """An array, and the members of its `qref.launch.rows.RowLayout`."""

    data: tensor  # on the host a torch tensor, and in a kernel a pointer
    pitch: int
    step: int
    run: int
    gap: int

    @classmethod
    def of(cls, data: torch.Tensor, role: str, width: int) -> "Rows":
        return cls(data, *row_layout(role, tuple(data.shape), data.stride(), width))

    def in_octets(self) -> bool:
        return RowLayout(*self[1:]).in_octets(self.data.data_ptr())


class RowLaunch(Launch):
    """Integers within tuples are int64. Triton would type each by its value, and drop a 1."""

    def variant(self) -> Variant:
        plain, arguments = super().variant(), (0,) * len(self.blocks) + self.arguments
        pairs = zip(plain.types, arguments, strict=True)
        return plain._replace(
            types=tuple(_type(a) if isinstance(a, tuple) else t for t, a in pairs)
        )


def _type(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return getattr(argument, "_make", tuple)(map(_type, argument))
    return "i64" if isinstance(argument, int) else mangle_type(argument)


def on_the_device(array: Any, role: str) -> torch.Tensor:
    """An input as a tensor. One that is already on the device is never copied."""
    is_host = isinstance(array, np.ndarray)
    return arrays.upload(np.asarray(array)) if is_host else arrays.device_tensor(array, role)


def source(array: Any, role: str, width: int) -> Rows | None:
    return None if array is None else Rows.of(on_the_device(array, role), role, width)


def target(out: Any, shape: tuple[int, ...], dtype: DType, width: int) -> Rows:
    """Where a result goes: the caller's `out`, which may be a view, or new memory."""
    data = arrays.empty(shape, dtype) if out is None else arrays.device_tensor(out, "out")
    if (tuple(data.shape), as_dtype(data.dtype)) != (shape, dtype):
        raise QrefError(
            f"out must be {dtype} {list(shape)}, not {as_dtype(data.dtype)} {list(data.shape)}"
        )
    require_distinct(shape, data.stride())
    return Rows.of(data, "out", width)


def vector_length(operands: Iterable[Rows | None], *lengths: int) -> int:
    """8 if the operands can be moved in whole octets, in stretches of these `lengths`, else 1."""
    aligned = all(rows is None or rows.in_octets() for rows in operands)
    return 8 if aligned and all(length % 8 == 0 for length in lengths) else 1


def tile_shape(
    width: int, widest: int, inputs: Iterable[Rows | None], vector: int
) -> tuple[int, int, int]:
    """The rows and columns of a tile, and its warps."""
    value_bytes = next_power_of_two(sum(rows.data.itemsize for rows in inputs if rows is not None))
    columns = min(max(next_power_of_two(width), 64), widest)
    # In narrow tiles each of a thread's octets is in another row, and pays for that row's scale.
    most = 16 if columns <= 256 else 32
    per_warp = 32 * (min(_BYTES_IN_FLIGHT // value_bytes, most) if vector > 1 else 8)
    warps = min(max(columns // per_warp, 4), 32)
    return max(warps * per_warp // columns, 1), columns, warps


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
