"""Loading numbers from the parts of a layer, which are named for what they hold.

A part is seen as a matrix: its first axis gives the row, and all its other axes the column.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.minifloats import power_of_two
from qref_triton.numerics import rounded


class Part(NamedTuple):
    """`size` counts the elements of each matrix of a stack, and `pitch` those of a row."""

    data: Any
    size: Any
    pitch: Any


class Layer(NamedTuple):
    """Matrix number `matrix` of a stack. A kernel's row 0 is its output `first_output`."""

    parts: Any
    outputs: Any
    inputs: Any
    matrix: Any
    first_output: Any


@triton.jit
def address(w: Layer, part: Part, row: tensor, column: tensor = 0) -> tensor:
    return part.data + w.matrix.to(tl.int64) * part.size + (row * part.pitch + column)


@triton.jit
def read(w: Layer, part: Part, row: tensor, column: tensor = 0) -> tensor:
    return tl.load(address(w, part, row, column))


@triton.jit
def read_float(w: Layer, part: Part, row: tensor, column: tensor = 0) -> tensor:
    """float32. A byte is E8M0."""
    stored = read(w, part, row, column)
    return power_of_two(stored) if stored.dtype == tl.uint8 else rounded(stored, tl.float32)


@triton.jit
def read_run(start: tensor, lane: tensor, format: tl.constexpr) -> tensor:
    """The elements `start + lane`, of 2 bytes or more. A run starts at a multiple of 8 of them."""
    places = start + lane
    if lane.numel == 8 and format.is_aligned:
        places = tl.max_contiguous(tl.multiple_of(places, [1, 1, 16]), [1, 1, 8])
    return tl.load(places)


@triton.jit
def read_index(w: Layer, part: Part, index: tensor, count: tensor) -> tensor:
    """A number below `count`. Nobody has checked what is on the device, so it is made one."""
    # Indexed as a row: if Triton saw that a run is contiguous, it would deal it to other threads.
    stored = read(w, part, index).to(tl.uint32)
    return tl.minimum(stored, tl.cast(count - 1, tl.uint32)).to(tl.int32)


@triton.jit
def window(
    start: tensor, step: tensor, first_bit: tensor, length: tensor, may_cross: tl.constexpr
) -> tensor:
    """uint32 whose low `length` bits are a stream's from `first_bit` on. The rest are dirty.

    The stream's words are `step` apart. None is loaded that holds no bit of the window.
    """
    size: tl.constexpr = start.dtype.element_ty.primitive_bitwidth
    log_size: tl.constexpr = 3 + size // 16  # a shift, unlike a signed division, is one instruction
    shift = first_bit & size - 1
    first = _unsigned(tl.load(start + (first_bit >> log_size) * step))
    if may_cross:
        last = _unsigned(tl.load(start + (first_bit + length - 1 >> log_size) * step))
        bits = funnel(last, first, shift) if size == 32 else (last << size | first) >> shift
    else:
        bits = first >> shift
    return bits


@triton.jit
def funnel(high: tensor, low: tensor, shift: tensor) -> tensor:
    """32 bits of two uint32, from bit `shift` on. It compiles to one instruction."""
    return ((high.to(tl.uint64) << 32 | low) >> tl.cast(shift, tl.uint32)).to(tl.uint32)


@triton.jit
def _unsigned(word: tensor) -> tensor:
    size: tl.constexpr = word.dtype.primitive_bitwidth
    return word.to(tl.uint32) if size == 32 else word.to(tl.uint32) & 2**size - 1


@triton.jit
def number(start: tensor, index: tensor, bits: tl.constexpr, step: tensor = 1) -> tensor:
    """int32: number `index` of a stream of unsigned numbers, lowest bit first."""
    return window(start, step, index * bits, bits, 8 % bits != 0).to(tl.int32) & 2**bits - 1


@triton.jit
def by_fours(start: tensor, index: tensor, bits: tl.constexpr) -> tensor:
    """The same, from a stream of whole fours. A thread with four neighbours loads them once."""
    four = window(start, 1, (index & -4) * bits, 4 * bits, 8 % bits != 0)
    return (four >> (index & 3) * bits).to(tl.int32) & 2**bits - 1


@triton.jit
def numbers(
    start: tensor, first: tensor, lane: tensor, bits: tl.constexpr, step: tensor = 1
) -> tensor:
    """Numbers `first + lane` of such a stream. A run of 8 is loaded as words of 32 bits."""
    if lane.numel == 1:
        found = number(start, first, bits, step)
    else:
        words = start.to(tl.pointer_type(tl.uint32))
        if bits <= 4:
            run = window(words, step, first * bits, 8 * bits, bits == 3) >> bits * lane
            found = run.to(tl.int32) & 2**bits - 1
        else:
            found = in_two_windows(words, step, first * bits, lane, bits, bits != 8)
    return found


@triton.jit
def in_two_windows(
    start: tensor,
    step: tensor,
    first_bit: tensor,
    lane: tensor,
    bits: tensor,
    may_cross: tl.constexpr,
) -> tensor:
    """A run of 8 numbers of up to 8 `bits`, which need not be a constant."""
    front = window(start, step, first_bit, 4 * bits, may_cross)
    back = window(start, step, first_bit + 4 * bits, 4 * bits, may_cross)
    return (tl.where(lane < 4, front, back) >> (lane & 3) * bits).to(tl.int32) & (1 << bits) - 1


@triton.jit
def signed_bytes(start: tensor, first: tensor, lane: tensor) -> tensor:
    return (numbers(start, first, lane, 8) ^ 128) - 128
