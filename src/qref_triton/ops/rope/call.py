"""`rope` as callers see it: checks, transfers, tiles, and the frequencies on the device."""

from typing import Any
from weakref import WeakKeyDictionary

import torch

from qref.arguments.rope import RopeTable, check_positions, plan_rope
from qref.config import Rope
from qref.launch import ceil_div
from qref.launch.rows import next_power_of_two
from qref.launch.steps import RopeSteps, require_room_in_place
from qref_triton.ops.rope.kernels import Angles, rope_kernel
from qref_triton.runtime import arrays
from qref_triton.runtime.rows import RowLaunch, Rows, target, vector_length

_TILE_PAIRS = 512
_MOST_PAIRS = 256  # of one head, in a tile

_uploaded: WeakKeyDictionary[RopeTable, dict[torch.device, list[torch.Tensor]]] = (
    WeakKeyDictionary()
)
_captured: set[RopeTable] = set()  # a graph holds only addresses, so these are kept for good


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
        source = Rows.of(arrays.as_tensor(x, "x"), "x", head)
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
            _angles(plan.table, arrays.as_tensor(positions, "positions")),
            *(RopeSteps.of(plan), *tile, vector),
        )
        blocks = (ceil_div(tokens, tile[0]),)
        RowLaunch(rope_kernel, blocks, arguments, warps=1).run()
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
    strides = (positions.stride(0), positions.stride(-1))
    scales = (table.cos_scale, table.sin_scale)
    return Angles(positions, *strides, frequencies, axes if positions.ndim == 2 else None, *scales)
