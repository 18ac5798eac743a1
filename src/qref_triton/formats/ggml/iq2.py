"""IQ2_XXS, IQ2_XS and IQ2_S. A grid entry is one octet.

IQ2_XXS    0 d    2 qs
IQ2_XS     0 d    2 qs    66 scales
IQ2_S      0 d    2 qs    34 signs     66 qh    74 scales
"""

import triton
from triton.language import tensor

from qref_triton.formats.ggml.grids import odd_scale, with_parity, with_signs
from qref_triton.formats.words import (
    Octet,
    Pair,
    load_byte,
    load_half,
    load_pair,
    load_short,
    load_word,
)


@triton.jit
def _codes(codebook: tensor, index: tensor, signs: tensor) -> Pair:
    first, second = load_pair(codebook, index, 8)
    return with_signs(first, signs), with_signs(second, signs >> 4)


@triton.jit
def decode_iq2_xxs(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    index = load_byte(block + 2 + 8 * group + octet)
    signs_and_scale = load_word(block + 6 + 8 * group, 2)
    first, second = _codes(codebook, index, with_parity(signs_and_scale >> 7 * octet & 127))
    return first, second, odd_scale(load_half(block), signs_and_scale >> 28, 8), 0.0


@triton.jit
def decode_iq2_xs(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    index_and_signs = load_short(block + 2 + 8 * group + 2 * octet)
    first, second = _codes(codebook, index_and_signs & 511, with_parity(index_and_signs >> 9))
    scale = load_byte(block + 66 + group) >> 4 * (octet >> 1) & 15
    return first, second, odd_scale(load_half(block), scale, 8), 0.0


@triton.jit
def decode_iq2_s(block: tensor, group: tensor, octet: tensor, codebook: tensor) -> Octet:
    high = load_byte(block + 66 + group) >> 2 * octet & 3
    index = load_byte(block + 2 + 4 * group + octet) + 256 * high
    first, second = _codes(codebook, index, load_byte(block + 34 + 4 * group + octet))
    scale = load_byte(block + 74 + group) >> 4 * (octet >> 1) & 15
    return first, second, odd_scale(load_half(block), scale, 8), 0.0
