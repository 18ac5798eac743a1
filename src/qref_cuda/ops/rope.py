"""Rotary position embedding."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from qref.arguments.rope import RopeTable, check_positions, plan_rope
from qref.config import Rope
from qref.launch import ceil_div
from qref.launch.steps import RopeSteps, require_room_in_place
from qref_cuda.ops.rows import (
    RowCall,
    is_regular,
    number_words,
    octets_per_thread,
    row_words,
    value_strides,
)
from qref_cuda.runtime.arrays import DeviceArray, is_on_device, upload
from qref_cuda.runtime.compiler import Kernel
from qref_cuda.runtime.driver import Gpu
from qref_cuda.runtime.spelling import element_type, struct_literal

_THREADS, _MOST_LANES = 128, 32
_uploaded: WeakKeyDictionary[RopeTable, dict[Gpu, list[DeviceArray]]] = WeakKeyDictionary()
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
    """See `qref.rope` and `qref.backend.Backend`."""
    plan = plan_rope(x, positions, rope, sequence_length)
    if not is_on_device(positions):
        check_positions(np.asarray(positions))
    call, steps = RowCall([x, positions], [out], stream), RopeSteps.of(plan)
    (tokens, heads, head), pairs = plan.shape, plan.width // 2
    source, target = call.source(x, "x", head), call.target(out, plan.shape, plan.dtype, head)
    if 0 in plan.shape:
        return call.result()
    if source.address == target.address:
        require_room_in_place(plan, 8 * _MOST_LANES)
    if call.is_captured():
        _captured.add(plan.table)

    seen, regular = call.read(positions, "positions"), is_regular([source, target], pairs, head)
    lanes, rounds = min(ceil_div(pairs, 8), _MOST_LANES), octets_per_thread([source] * 2, regular)
    head_tiles = ceil_div(heads, rounds * (_THREADS // lanes))
    heads_at_once = ceil_div(heads, rounds * head_tiles)
    tokens_at_once = _THREADS // (lanes * heads_at_once)
    threads = (lanes, heads_at_once * tokens_at_once)
    call.launch(
        Kernel(
            "ops/rope.cu",
            "rope",
            (struct_literal(steps), source.type, element_type(seen.dtype), rounds, regular),
        ),
        (ceil_div(tokens, tokens_at_once), head_tiles),
        threads,
        (
            *(*plan.shape, plan.start, pairs),
            *row_words([source, target]),
            *_angles(call.gpu, plan.table, seen),
            *(heads_at_once, tokens_at_once),
        ),
        shared_bytes=64 * tokens_at_once * (1 + steps.split_pairs) * lanes,
    )
    return call.result()


def _angles(gpu: Gpu, table: RopeTable, positions: DeviceArray) -> tuple[int, ...]:
    """The members of the kernel's `Angles`."""
    copies = _uploaded.setdefault(table, {})
    if gpu not in copies:
        copies[gpu] = [upload(table.frequencies), upload(table.axes)]
    frequencies, axes = (array.address for array in copies[gpu])
    strides = value_strides(positions) or (positions.shape[-1], 1)
    return (
        *(positions.address, strides[0], strides[-1]),
        *(frequencies, axes if len(positions.shape) == 2 else 0),
        *number_words(table.cos_scale, table.sin_scale),
    )
