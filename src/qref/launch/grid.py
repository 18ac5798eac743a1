"""Cutting a grid into launches that the device accepts."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from qref.launch.device import Device


class Chunk(NamedTuple):
    """One launch. The kernel adds `first` to its block index, in 64 bits, and nothing else moves.

    Advancing pointers instead would need one correct offset for every argument.
    """

    first: tuple[int, ...]
    size: tuple[int, ...]


def grid_chunks(blocks: tuple[int, ...], device: Device) -> Iterator[Chunk]:
    """Launches that cover a grid of `blocks` (x, then y, then z) exactly once; none if empty."""
    limits = device.grid_limits[: len(blocks)]
    starts = [range(0, count, limit) for count, limit in zip(blocks, limits, strict=True)]
    if 0 in blocks:
        return
    for first in itertools.product(*starts):
        remaining = (count - start for count, start in zip(blocks, first, strict=True))
        yield Chunk(first, tuple(map(min, remaining, limits)))
