"""Q1_0 and Q2_0.

Q1_0    0 d    2 qs        Q2_0    0 d    2 qs
"""

import triton
from triton.language import tensor

from qref_triton.formats.words import EACH, Octet, load_byte, load_half, load_short, spread
from qref_triton.instructions import permute


@triton.jit
def decode_q1_0(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    minuses = load_byte(block + 2 + 4 * group + octet) ^ 255
    # 1 + 254 is -1 in a byte.
    first, second = EACH + 254 * spread(minuses), EACH + 254 * spread(minuses >> 4)
    return first, second, load_half(block), 0.0


@triton.jit
def decode_q2_0(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    codes = load_short(block + 2 + 8 * group + 2 * octet)
    # Every other code is a nibble that can select among the four levels -1, 0, 1 and 2.
    even, odd = permute(0x020100FF, 0, codes & 0x3333), permute(0x020100FF, 0, codes >> 2 & 0x3333)
    return permute(even, odd, 0x5140), permute(even, odd, 0x7362), load_half(block), 0.0
