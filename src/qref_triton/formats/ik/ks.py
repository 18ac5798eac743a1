"""The _KS types, IQ4_KSS and IQ2_KL. Each 32 values have a scale, under that of the row.

IQ2_KS    0 extra       2 scales      6 qs             IQ4_KS     0 scales    8 qs
IQ3_KS    0 extra       2 scales      6 qs    70 qh    IQ5_KS     0 scales    8 qs    136 qh
IQ2_KL    0 scales_h    2 scales_l    6 qs    70 qh    IQ4_KSS    0 qs
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.ik.levels import field, low_bits, shifted_levels, split_nibble, with_top
from qref_triton.formats.words import (
    EACH,
    Octet,
    Pair,
    load_byte,
    load_nibbles,
    load_pair,
    load_short,
    load_word,
)


@triton.jit
def decode_ik_iq2_ks(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    indices = low_bits(block + 6, group, octet, 2, align=2)
    first, second = shifted_levels(codebook, indices, 4, 5 * field(block, group, 1))
    scale = field(block + 2, group, 4) + 16 * field(block + 1, group, 1) - 16
    return first, second, scale.to(tl.float32), 0.0


@triton.jit
def decode_ik_iq3_ks(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    indices = low_bits(block + 6, group, octet, 2, align=2)
    indices = with_top(indices, block + 70, group, octet, 2, align=2)
    first, second = shifted_levels(codebook, indices, 8, 4 * field(block + 1, group, 1))
    scale = split_nibble(block + 2, group) + 16 * field(block, group, 1) - 16
    return first, second, scale.to(tl.float32), 0.0


@triton.jit
def _two_pairs(codebook: tensor, indices: tensor) -> tensor:
    low, high = indices & 31, indices >> 8 & 31
    return load_short(codebook + 2 * low) | load_short(codebook + 2 * high) << 16


@triton.jit
def decode_ik_iq2_kl(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    low = load_word(block + 6 + 16 * (group >> 1) + 4 * octet, 2) >> 4 * (group & 1) & EACH * 15
    indices = low + 16 * (load_word(block + 70 + 4 * octet, 2) >> group & EACH)
    first, second = _two_pairs(codebook, indices), _two_pairs(codebook, indices >> 16)
    scale = split_nibble(block + 2, group) + 16 * field(block, group, 2) - 32
    return first, second, scale.to(tl.float32), 0.0


@triton.jit
def _under_byte(
    byte: tensor, indices: Pair, codebook: tensor, count: tl.constexpr, shift: tl.constexpr
) -> Octet:
    """Bit 0 shifts the levels. Without it, the byte is the scale plus 127."""
    first, second = shifted_levels(codebook, indices, count, shift * (byte & 1))
    return first, second, (byte & 254).to(tl.float32) - 127, 0.0


@triton.jit
def decode_ik_iq4_ks(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    indices = load_nibbles(block + 8 + 16 * group, octet, align=4)
    return _under_byte(load_byte(block + group), indices, codebook, 16, shift=4)


@triton.jit
def decode_ik_iq5_ks(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    indices = low_bits(block + 8, group, octet, 4, align=4)
    indices = with_top(indices, block + 136, group, octet, 4, align=4)
    return _under_byte(load_byte(block + group), indices, codebook, 32, shift=2)


@triton.jit
def _restored(word: tensor, octet: tensor) -> tensor:
    """Each half of a word has four indices in its top 15 bits, as a Gray code undoes them."""
    kept = word & 0xFFFEFFFE
    return (kept ^ kept >> 1) >> 4 * (octet >> 1) & EACH * 15


@triton.jit
def decode_ik_iq4_kss(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    qs = block + 16 * group
    spare = load_word(qs, 4) & 0x00010001  # the bits of the scale: even ones low, odd ones high
    for word in tl.static_range(1, 4):
        spare |= (load_word(qs + 4 * word, 4) & 0x00010001) << 2 * word
    first, second = load_pair(qs, octet & 1, 4)
    indices = (_restored(first, octet), _restored(second, octet))
    return _under_byte(spare | spare >> 15, indices, codebook, 16, shift=4)
