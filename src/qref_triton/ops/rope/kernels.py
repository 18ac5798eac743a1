"""From positions to sines and cosines, and the turn of each pair of channels."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from triton.language import tensor

from qref.arguments.rope import MAX_POSITION
from qref_triton.functions import sincos
from qref_triton.numerics import missing, round_to
from qref_triton.ops.rows import Tile, load, pointers, store, tile_at
from qref_triton.runtime.rows import Rows

_MAX_POSITION = tl.constexpr(MAX_POSITION)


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
