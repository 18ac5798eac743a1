"""Q4_0, Q4_1, Q5_0 and Q5_1.

Q4_0    0 d    2 qs                Q4_1    0 d    2 m    4 qs
Q5_0    0 d    2 qh    6 qs        Q5_1    0 d    2 m    4 qh    8 qs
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
    load_half,
    load_nibbles,
    load_word,
    spread,
)


@triton.jit
def _five_bits(qh: tensor, octet: tensor, align: tl.constexpr) -> Pair:
    first, second = load_nibbles(qh + 4, octet, align)
    tops = load_byte(qh + octet)
    return first + 16 * spread(tops), second + 16 * spread(tops >> 4)


@triton.jit
def decode_q4_0(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    first, second = load_nibbles(block + 2, octet, align=2)
    return centred(first, 8), centred(second, 8), load_half(block), 0.0


@triton.jit
def decode_q4_1(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    first, second = load_nibbles(block + 4, octet, align=4)
    d_and_m = load_word(block, 4)
    return first, second, half(d_and_m), half(d_and_m >> 16)


@triton.jit
def decode_q5_0(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    first, second = _five_bits(block + 2, octet, align=2)
    return centred(first, 16), centred(second, 16), load_half(block), 0.0


@triton.jit
def decode_q5_1(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    first, second = _five_bits(block + 4, octet, align=8)
    d_and_m = load_word(block, 4)
    return first, second, half(d_and_m), half(d_and_m >> 16)
