"""Q4_K and Q5_K.

Q4_K    0 d    2 dmin    4 scales    16 qs
Q5_K    0 d    2 dmin    4 scales    16 qh    48 qs
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.words import Octet, Pair, half, load_fields, load_pair


@triton.jit
def _scale_and_offset(block: tensor, group: tensor) -> Pair:
    d_and_dmin, first = load_pair(block, 0, 8)
    second, third = load_pair(block, 1, 8)
    # Groups 0 to 3 have their six bits in one byte. Groups 4 to 7 have a nibble in the third
    # word, and two more bits on top of those bytes.
    scales = tl.where(group < 4, first, first >> 2 & 0x30303030 | third & 0x0F0F0F0F)
    minimums = tl.where(group < 4, second, second >> 2 & 0x30303030 | third >> 4 & 0x0F0F0F0F)
    shift = 8 * (group & 3)
    scale = half(d_and_dmin) * (scales >> shift & 63).to(tl.float32)
    minimum = half(d_and_dmin >> 16) * (minimums >> shift & 63).to(tl.float32)
    return scale, minimum * -1.0  # Triton's unary minus is 0 - x, which never gives -0


@triton.jit
def _four_bits(qs: tensor, group: tensor, octet: tensor) -> Pair:
    """Two groups share 32 bytes: the even one has the low nibbles."""
    return load_fields(qs + 32 * (group >> 1), octet, 4 * (group & 1), 4, align=8)


@triton.jit
def decode_q4_k(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    first, second = _four_bits(block + 16, group, octet)
    scale, offset = _scale_and_offset(block, group)
    return first, second, scale, offset


@triton.jit
def decode_q5_k(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    first, second = _four_bits(block + 48, group, octet)
    first_top, second_top = load_fields(block + 16, octet, group, 1, align=8)
    scale, offset = _scale_and_offset(block, group)
    return first + 16 * first_top, second + 16 * second_top, scale, offset
