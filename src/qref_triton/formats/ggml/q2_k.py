"""Q2_K, Q3_K and Q6_K, which have a scale for every 16 values.

Q2_K    0 scales    16 qs     80 d          82 dmin
Q3_K    0 hmask     32 qs     96 scales    108 d
Q6_K    0 ql       128 qh    192 scales    208 d
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.words import (
    Octet,
    Pair,
    centred,
    half,
    load_byte,
    load_fields,
    load_half,
    load_word,
)


@triton.jit
def two_bits(qs: tensor, group: tensor, octet: tensor, align: tl.constexpr) -> Pair:
    """Four groups share 32 bytes, two bits each."""
    return load_fields(qs + 32 * (group >> 2), octet, 2 * (group & 3), 2, align)


@triton.jit
def decode_q2_k(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    first, second = two_bits(block + 16, group, octet, align=4)
    nibbles = load_byte(block + 2 * group + (octet >> 1))
    d_and_dmin = load_word(block + 80, 4)
    scale = half(d_and_dmin) * (nibbles & 15).to(tl.float32)
    minimum = half(d_and_dmin >> 16) * (nibbles >> 4).to(tl.float32)
    return first, second, scale, minimum * -1.0


@triton.jit
def decode_q3_k(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    first, second = two_bits(block + 32, group, octet, align=2)
    first_top, second_top = load_fields(block, octet, group, 1, align=2)
    index = 2 * group + (octet >> 1)
    low = load_byte(block + 96 + (index & 7)) >> 4 * (index >> 3) & 15
    high = load_byte(block + 104 + (index & 3)) >> 2 * (index >> 2) & 3
    scale = load_half(block + 108) * ((low + 16 * high).to(tl.float32) - 32)
    return centred(first + 4 * first_top, 4), centred(second + 4 * second_top, 4), scale, 0.0


@triton.jit
def decode_q6_k(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    # Four groups share 64 bytes of low bits: two in the low nibbles, then two in the high ones.
    ql = block + 64 * (group >> 2) + 32 * (group & 1)
    first, second = load_fields(ql, octet, 2 * (group & 2), 4, align=2)
    first_top, second_top = two_bits(block + 128, group, octet, align=2)
    signed = tl.load((block + 192 + 2 * group + (octet >> 1)).to(tl.pointer_type(tl.int8)))
    scale = load_half(block + 208) * signed.to(tl.float32)
    return centred(first + 16 * first_top, 32), centred(second + 16 * second_top, 32), scale, 0.0
