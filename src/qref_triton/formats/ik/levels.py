"""What the _K and _KS types share: indices into uneven levels, which a bit may shift up."""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.words import EACH, Pair, load_byte, load_fields, load_word, look_up_levels
from qref_triton.instructions import permute


@triton.jit
def low_bits(
    qs: tensor, group: tensor, octet: tensor, width: tl.constexpr, align: tl.constexpr
) -> Pair:
    """Of a field in which neighbouring groups share 32 bytes, `width` bits of each."""
    sharing: tl.constexpr = 8 // width
    return load_fields(qs + 32 * (group // sharing), octet, width * (group % sharing), width, align)


@triton.jit
def with_top(
    low: Pair, qh: tensor, group: tensor, octet: tensor, below: tl.constexpr, align: tl.constexpr
) -> Pair:
    """Indices of `below` bits, with one more from the 32 bytes that all eight groups share."""
    first, second = low_bits(qh, group, octet, 1, align)
    return low[0] + (first << below), low[1] + (second << below)


@triton.jit
def shifted_levels(codebook: tensor, indices: Pair, count: tl.constexpr, shift: tensor) -> Pair:
    """Eight indices into `count` levels -> each level plus `shift`, which overflows no byte."""
    if count == 16:
        first, second = look_up_levels(codebook, indices[0], indices[1])
    else:
        first, second = _levels(codebook, indices[0], count), _levels(codebook, indices[1], count)
    return _plus(first, shift), _plus(second, shift)


@triton.jit
def _levels(codebook: tensor, indices: tensor, count: tl.constexpr) -> tensor:
    if count <= 8:  # they stay in registers
        low = load_word(codebook, 4)
        high = load_word(codebook + 4, 4) if count == 8 else low
        levels = permute(low, high, permute(indices | indices >> 4, 0, 0x20))
    else:
        levels = load_byte(codebook + (indices & 255))
        for byte in tl.static_range(1, 4):
            levels |= load_byte(codebook + (indices >> 8 * byte & 255)) << 8 * byte
    return levels


@triton.jit
def _plus(levels: tensor, shift: tensor) -> tensor:
    """As unsigned bytes the levels keep their order, so nothing carries."""
    return (levels ^ EACH * 128) + EACH * shift ^ EACH * 128


@triton.jit
def field(array: tensor, index: tensor, width: tl.constexpr) -> tensor:
    """Number `index` of an array of `width` bits each, as int32."""
    byte = load_byte(array + (index * width >> 3))
    return (byte >> (index * width & 7) & 2**width - 1).to(tl.int32)


@triton.jit
def split_nibble(array: tensor, index: tensor) -> tensor:
    """Of four bytes that have numbers 0 to 3 in their low nibbles, and 4 to 7 above."""
    return field(array, 2 * (index & 3) + (index >> 2), 4)
