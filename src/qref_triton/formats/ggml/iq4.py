"""IQ4_NL and IQ4_XS.

IQ4_NL    0 d    2 qs        IQ4_XS    0 d    2 scales_h    4 scales_l    8 qs
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.words import (
    Octet,
    half,
    load_half,
    load_nibbles,
    load_pair,
    look_up_levels,
)


@triton.jit
def decode_iq4_nl(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    first, second = load_nibbles(block + 2, octet, align=2)
    first, second = look_up_levels(codebook, first, second)
    return first, second, load_half(block), 0.0


@triton.jit
def decode_iq4_xs(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    first, second = load_nibbles(block + 8 + 16 * group, octet, align=8)
    first, second = look_up_levels(codebook, first, second)
    d_and_high, low = load_pair(block, 0, 8)
    scale = (low >> 4 * group & 15) + 16 * (d_and_high >> 16 + 2 * group & 3)
    return first, second, half(d_and_high) * (scale.to(tl.float32) - 32), 0.0
