"""Rotary position embedding."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
import triton
import triton.language as tl
from triton.language import tensor

from qref.arguments.rope import MAX_POSITION, RopeTable, check_positions, plan_rope
from qref.config import Rope
from qref.launch import ceil_div
from qref.launch.rows import next_power_of_two
from qref.launch.steps import RopeSteps, require_room_in_place
from qref_triton.functions import round_to, sincos
from qref_triton.numerics import missing
from qref_triton.ops.rows import (
    RowLaunch,
    Rows,
    Tile,
    load,
    on_the_device,
    pointers,
    store,
    target,
    tile_at,
    vector_length,
)
from qref_triton.runtime import arrays

_MAX_POSITION = tl.constexpr(MAX_POSITION)
_TILE_PAIRS, _MOST_PAIRS, _WARPS = 512, 256, 1  # in a tile, and in one head of it
_uploaded: WeakKeyDictionary[RopeTable, dict[torch.device, list[torch.Tensor]]] = (
    WeakKeyDictionary()
)
_captured: set[RopeTable] = set()  # a graph holds only addresses, so these are kept for good


class Angles(NamedTuple):
    """See `qref.arguments.rope.RopeTable`. `axes` is None if there is only one."""

    positions: torch.Tensor
    axis_pitch: int
    token_pitch: int
    frequencies: torch.Tensor
    axes: torch.Tensor | None
    cos_scale: float
    sin_scale: float


@triton.jit
def _table(
    angles: Angles,
    token: tensor,
    pair: tensor,
    entry: tensor,
    dtype: tl.constexpr,
    HEADS: tl.constexpr,
) -> tl.tuple:
    """[tokens, 1], [1, pairs] -> sin and cos, rounded to `dtype`, [tokens · HEADS, pairs].

    `entry` is where `axes` names the row of positions.
    """
    offset = token * angles.token_pitch
    if angles.axes is not None:
        offset = offset + tl.load(angles.axes + entry).to(tl.int64) * angles.axis_pitch
    position = tl.load(angles.positions + offset)
    valid = (position >= -_MAX_POSITION) & (position <= _MAX_POSITION)
    position = tl.where(valid, position.to(tl.int32).to(tl.float32), missing(tl.float32))
    sin, cos = sincos(position * tl.load(angles.frequencies + pair))
    sin, cos = round_to(sin * angles.sin_scale, dtype), round_to(cos * angles.cos_scale, dtype)
    return _repeated(sin, HEADS), _repeated(cos, HEADS)


@triton.jit
def _repeated(rows: tensor, TIMES: tl.constexpr) -> tensor:
    copies = rows[:, None, :].broadcast_to(rows.shape[0], TIMES, rows.shape[1])
    return copies.reshape(rows.shape[0] * TIMES, rows.shape[1])


@triton.jit
def _heads(rows: Rows, token: tensor) -> Rows:
    """A gap can only come between tokens, so it is added here and nothing is divided."""
    return Rows(rows.data + token * rows.gap, rows.pitch, rows.step, 1, 0)


@triton.jit
def rope_kernel(
    first_tile: tl.int64,
    tokens: tl.int64,
    heads: tl.int64,
    start: tl.int64,
    pairs: tl.int32,
    unturned: tl.tuple,
    x: Rows,
    out: Rows,
    angles: Angles,
    STEPS: tl.constexpr,
    TOKENS: tl.constexpr,
    HEADS: tl.constexpr,
    PAIRS: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    """Turn `pairs` pairs from channel `start` on, and copy the range `unturned` unless None.

    A thread works out its own sines and cosines, so it takes many heads in turn to pay for them.
    """
    dtype: tl.constexpr = out.data.dtype.element_ty
    table_dtype: tl.constexpr = dtype if STEPS.round_tables else tl.float32
    step: tl.constexpr = dtype if STEPS.round_products else tl.float32
    first_token = (first_tile + tl.program_id(0)) * TOKENS
    index = tl.arange(0, TOKENS * HEADS)[:, None]
    token, head = first_token + index // HEADS, index % HEADS
    table_token = tl.minimum(first_token + tl.arange(0, TOKENS)[:, None], tokens - 1)
    source, target = _heads(x, token), _heads(out, token)

    for pair in range(0, pairs, PAIRS):
        own = tl.minimum(pair + tl.arange(0, PAIRS)[None, :], pairs - 1)
        sin, cos = _table(angles, table_token, own, own, table_dtype, HEADS)
        second_sin, second_cos = sin, cos
        if STEPS.split_pairs:
            second_sin, second_cos = _table(
                angles, table_token, own, pairs + own, table_dtype, HEADS
            )

        for first_head in range(0, heads, HEADS):
            row = token * heads + first_head + head
            present = (token < tokens) & (head < heads - first_head)
            both = tile_at(row, present, start + 2 * pair, start + 2 * pairs, 2 * PAIRS, VECTOR)
            low = tile_at(row, present, start + pair, start + pairs, PAIRS, VECTOR)
            high = Tile(row, low.first + pairs, low.column, low.inside)
            if STEPS.adjacent_in:
                first, second = load(source, both, VECTOR).reshape(TOKENS * HEADS, PAIRS, 2).split()
            else:
                first, second = load(source, low, VECTOR), load(source, high, VECTOR)
            new_first = round_to(first * cos, step) - round_to(second * sin, step)
            new_second = round_to(second * second_cos, step) + round_to(first * second_sin, step)

            if STEPS.adjacent_out:
                store(target, both, tl.interleave(new_first, new_second), VECTOR)
            else:
                if STEPS.adjacent_in:  # out may be x, and these stores land on others' loads
                    tl.debug_barrier()
                store(target, low, new_first, VECTOR)
                store(target, high, new_second, VECTOR)

    if unturned is not None:
        for first_head in range(0, heads, HEADS):
            row = token * heads + first_head + head
            present = (token < tokens) & (head < heads - first_head)
            for column in range(unturned[0], unturned[1], 2 * PAIRS):
                tile = tile_at(row, present, column, unturned[1], 2 * PAIRS, VECTOR)
                same = tl.load(pointers(source, tile, VECTOR), tile.inside)
                tl.store(pointers(target, tile, VECTOR), same, tile.inside)


def rope(
    x: Any,
    positions: Any,
    rope: Rope | None = None,
    *,
    sequence_length: int | None = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """See `qref.rope`. On the device, a position past ±2^24 gives NaN."""
    plan = plan_rope(x, positions, rope, sequence_length)
    if not arrays.on_device(positions):
        check_positions(positions)
    (tokens, heads, head), pairs = plan.shape, plan.width // 2
    with arrays.working_on(stream):
        source = Rows.of(on_the_device(x, "x"), "x", head)
        result = target(out, plan.shape, plan.dtype, head)
        if 0 in plan.shape:
            return arrays.delivered(result.data, out, x, positions)
        if source.data.data_ptr() == result.data.data_ptr():
            require_room_in_place(plan, _MOST_PAIRS)
        if arrays.is_captured():
            _captured.add(plan.table)

        vector = vector_length([source, result], pairs, head)
        tile = _tile(heads, pairs, vector)
        unturned = (0, plan.start) if plan.start else (plan.width, head)
        arguments = (
            *(tokens, heads, plan.start, pairs, None if plan.width == head else unturned),
            *(source, result),
            _angles(plan.table, on_the_device(positions, "positions")),
            *(RopeSteps.of(plan), *tile, vector),
        )
        blocks = (ceil_div(tokens, tile[0]),)
        RowLaunch(rope_kernel, blocks, arguments, _WARPS).run()
        return arrays.delivered(result.data, out, x, positions)


def _tile(heads: int, pairs: int, vector: int) -> tuple[int, int, int]:
    """The tokens, heads and pairs of a tile. Its heads share their sines and cosines."""
    across = min(max(next_power_of_two(pairs), 16), _MOST_PAIRS)
    rows = max((_TILE_PAIRS if vector > 1 else _TILE_PAIRS // 4) // across, 1)
    together = min(next_power_of_two(heads), rows)
    return rows // together, together, across


def _angles(table: RopeTable, positions: torch.Tensor) -> Angles:
    copies = _uploaded.setdefault(table, {})
    if positions.device not in copies:
        copies[positions.device] = [arrays.upload(table.frequencies), arrays.upload(table.axes)]
    frequencies, axes = copies[positions.device]
    strides, scales = (
        (positions.stride(0), positions.stride(-1)),
        (table.cos_scale, table.sin_scale),
    )
    return Angles(positions, *strides, frequencies, axes if positions.ndim == 2 else None, *scales)
