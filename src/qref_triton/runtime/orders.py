"""The order in which matmul sums a layer's inputs, worked out on the device.

EXL2 and Marlin store their columns in that order. GPTQ leaves them in place and names their groups.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from triton.language import tensor

from qref.formats import LayerFormat
from qref.launch import ceil_div
from qref_triton.formats.layers import LayerDecoder
from qref_triton.formats.layers.reading import Part
from qref_triton.runtime.launch import Launch

_SCANNED = tl.constexpr(1024)  # inputs at a time


class Order(NamedTuple):
    """int32 [matrices, K]. A decoder's k is `when_...`[column], or with None the column itself."""

    inputs: torch.Tensor  # the input that each place of the sum takes
    when_summing: torch.Tensor | None = None
    when_decoding: torch.Tensor | None = None


@lru_cache(maxsize=1024)  # EXL2 has a format for nearly every layer
def is_ordered(format: LayerFormat) -> bool:
    """Whether it has one of the parts that `order_of` reads."""
    parts = format.parts(*format.fitted(4096, 4096))
    return any(part.holds in ("order", "positions", "groups") for part in parts)


def order_of(parts: Mapping[str, Part], decoder: LayerDecoder, inputs: int) -> Order | None:
    if "order" in parts:
        return Order(parts["order"].data, when_decoding=_inverse(parts["order"].data, inputs))
    if "positions" in parts:
        positions = parts["positions"].data
        return Order(_inverse(positions, inputs), when_decoding=positions)
    if "groups" in parts:
        groups, size = parts["groups"].data, decoder.format.group_size
        order = torch.empty_like(groups)
        blocks = (ceil_div(inputs, size), groups.numel() // max(inputs, 1))
        Launch(sort_kernel, blocks, (groups, order, inputs, size)).run()
        return Order(order, when_summing=order)
    return None


def _inverse(order: torch.Tensor, inputs: int) -> torch.Tensor:
    inverse = torch.empty_like(order)
    blocks = (ceil_div(inputs, _SCANNED.value), order.numel() // max(inputs, 1))
    Launch(invert_kernel, blocks, (order, inverse, inputs)).run()
    return inverse


@triton.jit
def invert_kernel(
    first_tile: tl.int32, first_matrix: tl.int64, order: tensor, inverse: tensor, inputs: tl.int32
) -> None:
    start = (first_matrix + tl.program_id(1)) * inputs
    index = (first_tile + tl.program_id(0)) * _SCANNED + tl.arange(0, _SCANNED)
    place = tl.load(order + start + index, index < inputs, other=-1)
    tl.store(inverse + start + place, index, (place >= 0) & (place < inputs))


@triton.jit
def sort_kernel(
    first_group: tl.int32,
    first_matrix: tl.int64,
    groups: tensor,
    order: tensor,
    inputs: tl.int32,
    group_size: tl.int32,
) -> None:
    """Each program lists the inputs of one group. All groups before it are full."""
    start, group = (first_matrix + tl.program_id(1)) * inputs, first_group + tl.program_id(0)
    taken = group * group_size
    for first in range(0, inputs, _SCANNED):
        k = first + tl.arange(0, _SCANNED)
        is_mine = tl.load(groups + start + k, k < inputs, other=-1) == group
        place = taken + tl.cumsum(is_mine.to(tl.int32), 0) - 1
        tl.store(order + start + place, k, is_mine & (place < inputs))
        taken += tl.sum(is_mine.to(tl.int32))
