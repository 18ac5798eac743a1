"""Loading fields, and working on the four bytes of a word at once.

Every load gives uint32. `align` is what the address is known to be a multiple of: a GPU faults on
a load wider than that, and most blocks are only a multiple of 2 bytes long.
"""

from typing import TypeAlias

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.instructions import permute

Pair: TypeAlias = tl.tuple  # of two tensors
Octet: TypeAlias = tl.tuple  # first, second, scale, offset

# Multiplying a byte by this repeats it through a word.
EACH = tl.constexpr(0x01010101)


@triton.jit
def load_byte(address: tensor) -> tensor:
    return tl.load(address).to(tl.uint32)


@triton.jit
def load_short(address: tensor) -> tensor:
    return tl.load(address.to(tl.pointer_type(tl.uint16))).to(tl.uint32)


@triton.jit
def load_half(address: tensor) -> tensor:
    """A float16, as float32."""
    return tl.load(address.to(tl.pointer_type(tl.float16))).to(tl.float32)


@triton.jit
def load_word(address: tensor, align: tl.constexpr) -> tensor:
    if align >= 4:
        word = tl.load(address.to(tl.pointer_type(tl.uint32)))
    else:
        word = load_short(address) + (load_short(address + 2) << 16)
    return word


@triton.jit
def load_pair(array: tensor, index: tensor, align: tl.constexpr, count: tl.constexpr = 4) -> Pair:
    """Two words: the `index`th eight bytes of an `array` that has `count` such."""
    if align >= 8:
        both = tl.load((array + 8 * index).to(tl.pointer_type(tl.uint64)))
        first, second = both.to(tl.uint32), (both >> 32).to(tl.uint32)
    elif align == 4:
        first, second = load_word(array + 8 * index, 4), load_word(array + 8 * index + 4, 4)
    else:
        first, second = _load_straddling(array, index, count)
    return first, second


@triton.jit
def _load_straddling(array: tensor, index: tensor, count: tl.constexpr) -> Pair:
    """Two aligned loads and a shift are faster than four or eight narrow loads.

    Each load holds at least one byte of `array`, and `row_weights` sees that a word with one
    byte of a tensor in it can be read whole.
    """
    skip = array.to(tl.int64).to(tl.int32) & 7
    start, next_start = _rounded_down(array), _rounded_down(array + 7)  # the same, if aligned
    a, b = load_pair(start, index, 8)
    if not isinstance(index, tensor) and index < count - 1:
        c, d = load_pair(start, index + 1, 8)  # which the compiler shares with the next index
    else:
        c, d = load_pair(next_start, index, 8)
    low, middle, high = tl.where(skip < 4, a, b), tl.where(skip < 4, b, c), tl.where(skip < 4, c, d)
    selector = 0x3210 + 0x1111 * (skip & 3)
    return permute(low, middle, selector), permute(middle, high, selector)


@triton.jit
def _rounded_down(address: tensor) -> tensor:
    return (address.to(tl.int64) & -8).to(tl.pointer_type(tl.uint8))


@triton.jit
def load_fields(
    array: tensor,
    index: tensor,
    shift: tensor,
    width: tl.constexpr,
    align: tl.constexpr,
    count: tl.constexpr = 4,
) -> Pair:
    """The `width` bits at `shift` in each byte of `load_pair`."""
    first, second = load_pair(array, index, align, count)
    return first >> shift & EACH * (2**width - 1), second >> shift & EACH * (2**width - 1)


@triton.jit
def load_nibbles(array: tensor, octet: tensor, align: tl.constexpr) -> Pair:
    """An octet of 16 bytes that hold values 0 to 15 in their low nibbles and 16 to 31 above."""
    return load_fields(array, octet & 1, 4 * (octet >> 1), 4, align, count=2)


@triton.jit
def half(bits: tensor) -> tensor:
    """The low 16 bits as a float16, widened to float32."""
    return bits.to(tl.uint16).to(tl.float16, bitcast=True).to(tl.float32)


@triton.jit
def spread(bits: tensor) -> tensor:
    """The low four bits, one to a byte. The product is four copies, seven bits apart."""
    return (bits & 15) * 0x00204081 & EACH


@triton.jit
def centred(codes: tensor, zero: tl.constexpr) -> tensor:
    """Each byte minus `zero`. Going by way of 128 - zero keeps borrows from crossing bytes."""
    return (codes + EACH * (128 - zero)) ^ EACH * 128


@triton.jit
def look_up_levels(codebook: tensor, first: tensor, second: tensor) -> Pair:
    """Replace eight bytes below 16 by entries of a 16-byte codebook, which stays in registers."""
    nibbles = first + (second << 4)  # values 0, 4, 1, 5, 2, 6, 3, 7
    front, back = _four_levels(codebook, nibbles), _four_levels(codebook, nibbles >> 16)
    return permute(front, back, 0x6420), permute(front, back, 0x7531)


@triton.jit
def _four_levels(codebook: tensor, nibbles: tensor) -> tensor:
    """`permute` looks up among eight bytes, so try both halves and let bit 3 choose."""
    level_0, level_4 = load_pair(codebook, 0, 8)
    level_8, level_12 = load_pair(codebook, 1, 8)
    lower = permute(level_0, level_4, nibbles & 0x7777)
    upper = permute(level_8, level_12, nibbles & 0x7777)
    return permute(lower, upper, nibbles >> 1 & 0x4444 | 0x3210)
