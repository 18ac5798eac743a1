"""IQ2_K to IQ6_K. Each 16 values have a scale, and a bit of `extra` that shifts their levels.

IQ2_K    0 d    2 extra    4 scales      12 qs
IQ3_K    0 d    2 extra    4 scales_h    6 scales_l    14 qs    78 qh
IQ4_K    0 d    2 extra    4 scales_h    8 scales_l    16 qs
IQ5_K    0 d    2 extra    4 scales_h    8 scales_l    16 qs    144 qh
IQ6_K    0 d    2 extra    4 scales      20 qs         148 qh
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.ik.levels import field, low_bits, shifted_levels, with_top
from qref_triton.formats.words import Octet, Pair, load_half, load_nibbles


@triton.jit
def _octet(
    block: tensor,
    sixteen: tensor,
    indices: Pair,
    scale: tensor,
    codebook: tensor,
    count: tl.constexpr,
    shift: tl.constexpr,
) -> Octet:
    first, second = shifted_levels(codebook, indices, count, shift * field(block + 2, sixteen, 1))
    return first, second, load_half(block) * scale.to(tl.float32), 0.0


@triton.jit
def _six_bit_scale(block: tensor, sixteen: tensor) -> tensor:
    return field(block + 8, sixteen, 4) + 16 * field(block + 4, sixteen, 2) - 32


@triton.jit
def decode_ik_iq2_k(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    sixteen, indices = 2 * group + (octet >> 1), low_bits(block + 12, group, octet, 2, align=4)
    return _octet(block, sixteen, indices, field(block + 4, sixteen, 4) - 8, codebook, 4, shift=5)


@triton.jit
def decode_ik_iq3_k(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    sixteen, indices = 2 * group + (octet >> 1), low_bits(block + 14, group, octet, 2, align=2)
    indices = with_top(indices, block + 78, group, octet, 2, align=2)
    scale = (2 * field(block + 6, sixteen, 4) + 1) * (1 - 2 * field(block + 4, sixteen, 1))
    return _octet(block, sixteen, indices, scale, codebook, 8, shift=4)


@triton.jit
def decode_ik_iq4_k(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    sixteen, indices = 2 * group + (octet >> 1), load_nibbles(block + 16 + 16 * group, octet, 8)
    return _octet(block, sixteen, indices, _six_bit_scale(block, sixteen), codebook, 16, shift=4)


@triton.jit
def decode_ik_iq5_k(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    sixteen, indices = 2 * group + (octet >> 1), low_bits(block + 16, group, octet, 4, align=8)
    indices = with_top(indices, block + 144, group, octet, 4, align=8)
    return _octet(block, sixteen, indices, _six_bit_scale(block, sixteen), codebook, 32, shift=2)


@triton.jit
def decode_ik_iq6_k(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    sixteen = 2 * group + (octet >> 1)
    first, second = low_bits(block + 20, group, octet, 4, align=4)
    first_top, second_top = low_bits(block + 148, group, octet, 2, align=4)
    indices = (first + 16 * first_top, second + 16 * second_top)
    scale = tl.load(block + 4 + sixteen).to(tl.int8)
    return _octet(block, sixteen, indices, scale, codebook, 64, shift=1)
