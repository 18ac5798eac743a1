"""Where a program's tile lies, and how to put one together or take one apart.

Triton has no indexing, but it can join and split an axis of length two. That axis lies within a
thread, so `stack` moves no data, and `unstack` makes the compiler bring the axis into one thread.
"""

import triton
import triton.language as tl
from triton.language import tensor


@triton.jit
def span(first_tile: tensor, axis: tl.constexpr, size: tl.constexpr, total: tensor) -> tl.tuple:
    """This program's share of `total` items, `size` to a tile: its int64 start and int32 count."""
    start = (first_tile + tl.program_id(axis)) * size
    return start, tl.minimum(total - start, size).to(tl.int32)


@triton.jit
def clamped(size: tl.constexpr, count: tensor) -> tensor:
    """0 to `size` - 1, but below `count`. Threads past an edge repeat work, and need no masks."""
    return tl.minimum(tl.arange(0, size), count - 1)


@triton.jit
def stack(parts: tl.tuple) -> tensor:
    """2^n tiles [...] -> [..., 2^n]."""
    return _joined(parts, 0, 1).reshape(parts[0].shape + (len(parts),))  # noqa: RUF005, Triton has no * here


@triton.jit
def _joined(parts: tl.tuple, first: tl.constexpr, step: tl.constexpr) -> tensor:
    """Every `step`th part from `first` on -> [..., 2, ..., 2]."""
    if step == len(parts):
        result = parts[first]
    else:
        result = tl.join(_joined(parts, first, 2 * step), _joined(parts, first + step, 2 * step))
    return result


@triton.jit
def unstack(tile: tensor) -> tl.tuple:
    """[a, b, 2^n] -> 2^n tiles [a, b]."""
    if tile.shape[2] == 1:
        parts: tl.tuple = (tile.reshape(tile.shape[0], tile.shape[1]),)
    else:
        even, odd = tile.reshape(tile.shape[0], tile.shape[1], tile.shape[2] // 2, 2).split()
        evens, odds = unstack(even), unstack(odd)
        parts = ()
        for i in tl.static_range(len(evens)):
            parts += (evens[i], odds[i])
    return parts
