"""IQ1_S and IQ1_M: each 8 values are an entry of a grid of -1, 0 and 1, shifted by an eighth.

ggml writes d * (2 * scale + 1) * (digit ± 1/8). Counting in eighths gives the same value from
an integer code:

    value = (d * (2 * scale + 1) / 8) * (8 * digit ± 1)
"""

import numpy as np

from qref.formats.bits import unpack
from qref.formats.codebooks import look_up
from qref.formats.declaration import BlockFormat, Field, ScaledCodes
from qref.formats.ggml.grids import join_index, odd_scales
from qref.numerics import Array

INDICES = Field("qs", "uint8", 32, "bits 0 to 7 of each grid index")


def _eighths(indices: Array, shift_is_down: Array) -> Array:
    """Grid indices [blocks, 32] and shift bits [blocks, shifts] -> int8 [blocks, 256]."""
    shifts = 1 - 2 * shift_is_down.astype(np.int8)
    codes: Array = 8 * look_up("iq1", indices) + shifts.repeat(256 // shifts.shape[1], axis=1)
    return codes


def _three_bit_numbers(words: Array) -> Array:
    """The four 3-bit numbers in the low 12 bits of each word: [blocks, n] -> [blocks, 4 * n]."""
    return np.delete(unpack(words, 3), np.s_[4::5], axis=1)  # 16 bits would hold a fifth


def decode_iq1_s(blocks: Array) -> ScaledCodes:
    words = blocks["qh"]
    codes = _eighths(join_index(blocks["qs"], _three_bit_numbers(words)), words >> 15)
    return ScaledCodes(codes, odd_scales(blocks["d"], words >> 12 & 7, divisor=8))


def decode_iq1_m(blocks: Array) -> ScaledCodes:
    nibbles, words = unpack(blocks["qh"], 4), blocks["scales"]
    codes = _eighths(join_index(blocks["qs"], nibbles & 7), nibbles >> 3)
    # There is no field for d. Its four nibbles ride on top of the four words of scales.
    top = words >> 12
    d = (top[:, 0] | top[:, 1] << 4 | top[:, 2] << 8 | top[:, 3] << 12).view(np.float16)
    return ScaledCodes(codes, odd_scales(d[:, None], _three_bit_numbers(words), divisor=8))


IQ1_S = BlockFormat(
    "iq1_s",
    ggml_type=19,
    block_size=256,
    fields=(
        Field("d", "float16", 1, "scale of the group scales"),
        INDICES,
        Field("qh", "uint16", 8, "for each group of 32: 4 × 3 index bits, 3-bit scale, shift bit"),
    ),
    decode=decode_iq1_s,
    codebook="iq1",
)

IQ1_M = BlockFormat(
    "iq1_m",
    ggml_type=29,
    block_size=256,
    fields=(
        INDICES,
        Field("qh", "uint8", 16, "for each 8 values: bits 8 to 10 of the index, then a shift bit"),
        Field(
            "scales",
            "uint16",
            4,
            "3-bit scales for four groups of 16, then a nibble of d",
            float16_mask=0xF000,
        ),
    ),
    decode=decode_iq1_m,
    codebook="iq1",
)
