"""Q6_0 and Q8_KV.

Q6_0    0 d    2 qh    10 qs        Q8_KV    0 qs
"""

import triton
from triton.language import tensor

from qref_triton.formats.words import (
    Octet,
    centred,
    load_fields,
    load_half,
    load_nibbles,
    load_pair,
)


@triton.jit
def decode_ik_q6_0(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    first, second = load_nibbles(block + 10, octet, align=2)
    shift = 4 * (octet & 1) + 2 * (octet >> 1)
    first_top, second_top = load_fields(block + 2, 0, shift, 2, align=2, count=1)
    first, second = centred(first + 16 * first_top, 32), centred(second + 16 * second_top, 32)
    return first, second, load_half(block), 0.0


@triton.jit
def decode_ik_q8_kv(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    first, second = load_pair(block, octet, 8)
    return first, second, 1.0, 0.0
