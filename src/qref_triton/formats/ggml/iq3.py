"""IQ3_XXS and IQ3_S. A grid entry is one word.

IQ3_XXS    0 d    2 qs    66 signs
IQ3_S      0 d    2 qs    66 qh       74 signs    106 scales
"""

import triton
from triton.language import tensor

from qref_triton.formats.ggml.grids import odd_scale, with_parity, with_signs
from qref_triton.formats.words import Octet, load_byte, load_half, load_short, load_word


@triton.jit
def decode_iq3_xxs(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    indices = load_short(block + 2 + 8 * group + 2 * octet)
    signs_and_scale = load_word(block + 66 + 4 * group, 2)
    signs = with_parity(signs_and_scale >> 7 * octet & 127)
    first = with_signs(load_word(codebook + 4 * (indices & 255), 4), signs)
    second = with_signs(load_word(codebook + 4 * (indices >> 8), 4), signs >> 4)
    return first, second, odd_scale(load_half(block), signs_and_scale >> 28, 4), 0.0


@triton.jit
def decode_iq3_s(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    indices = load_short(block + 2 + 8 * group + 2 * octet)
    high = load_byte(block + 66 + group) >> 2 * octet
    signs = load_byte(block + 74 + 4 * group + octet)
    first = load_word(codebook + 4 * (indices & 255 | high << 8 & 256), 4)
    second = load_word(codebook + 4 * (indices >> 8 | high << 7 & 256), 4)
    scale = odd_scale(
        load_half(block), load_byte(block + 106 + (group >> 1)) >> 4 * (group & 1) & 15, 1
    )
    return with_signs(first, signs), with_signs(second, signs >> 4), scale, 0.0
