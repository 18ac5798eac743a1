"""IQ1_S and IQ1_M. A code counts eighths: 8 * digit ± 1.

IQ1_S    0 d    2 qs    34 qh        IQ1_M    0 qs    32 qh    48 scales
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.ggml.grids import odd_scale
from qref_triton.formats.words import (
    EACH,
    Octet,
    Pair,
    centred,
    half,
    load_byte,
    load_half,
    load_pair,
    load_short,
)
from qref_triton.instructions import permute


@triton.jit
def _eighths(codebook: tensor, index: tensor, shift_is_down: tensor) -> Pair:
    first, second = load_pair(codebook, index, 8)
    # Flipping bit 1 of a digit's low two bits adds 2 to it, so no byte here is ever negative.
    bias = EACH * 9 - EACH * 2 * shift_is_down
    first = ((first & EACH * 3 ^ EACH * 2) << 3) + bias
    second = ((second & EACH * 3 ^ EACH * 2) << 3) + bias
    return centred(first, 24), centred(second, 24)


@triton.jit
def decode_iq1_s(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    qh = load_short(block + 34 + 2 * group)
    index = load_byte(block + 2 + 4 * group + octet) + 256 * (qh >> 3 * octet & 7)
    first, second = _eighths(codebook, index, qh >> 15)
    return first, second, odd_scale(load_half(block), qh >> 12 & 7, 8), 0.0


@triton.jit
def decode_iq1_m(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    nibble = load_short(block + 32 + 2 * group) >> 4 * octet
    index = load_byte(block + 4 * group + octet) + 256 * (nibble & 7)
    first, second = _eighths(codebook, index, nibble >> 3 & 1)
    front, back = load_pair(block + 48, 0, 8)
    # d is the top nibbles of the four 16-bit words of scales.
    tops = permute(front, back, 0x7531) >> 4 & 0x0F0F0F0F
    d = half(permute(tops + (tops >> 4), 0, 0x20))
    scales = tl.where(group < 4, front, back) >> 8 * (group & 2) + 6 * (group & 1)
    return first, second, odd_scale(d, scales >> 3 * (octet >> 1) & 7, 8), 0.0
