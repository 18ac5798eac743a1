"""The _KS types, IQ4_KSS and IQ2_KL: as the _K types, with groups of 32 and one d to a row.

    value = (d * scale) * (level + shift)

IQ2_KL has no shift, and each of its indices stands for a pair of levels.
"""

from functools import partial

import numpy as np

from qref.formats.bits import centred, unpack, widen
from qref.formats.codebooks import look_up
from qref.formats.declaration import BlockFormat, Field, ScaledCodes
from qref.formats.ik.levels import ROW_FLOAT16, ROW_FLOAT32, shifted_levels
from qref.numerics import Array

_LOW_SCALES = Field("scales", "uint8", 4, "bits 0 to 3 of each group scale")
_BYTE_SCALES = Field("scales", "uint8", 8, "for each group of 32: a shift bit, then a 7-bit scale")


def decode_iq2_ks(blocks: Array) -> ScaledCodes:
    is_shifted, high = np.hsplit(unpack(blocks["extra"], 1), 2)
    scales = centred(unpack(blocks["scales"], 4) + 16 * high, 16)
    levels = shifted_levels("ik_iq2", unpack(blocks["qs"], 2, run=32), is_shifted)
    return ScaledCodes(levels, widen(blocks["d"]) * widen(scales))


def decode_iq3_ks(blocks: Array) -> ScaledCodes:
    # Both the halves of extra and the nibbles of scales are in another order than IQ2_KS's.
    high, is_shifted = np.hsplit(unpack(blocks["extra"], 1), 2)
    scales = centred(unpack(blocks["scales"], 4, run=4) + 16 * high, 16)
    indices = unpack(blocks["qs"], 2, run=32) + 4 * unpack(blocks["qh"], 1, run=32)
    levels = shifted_levels("ik_iq3", indices, is_shifted)
    return ScaledCodes(levels, widen(blocks["d"]) * widen(scales))


def decode_iq2_kl(blocks: Array) -> ScaledCodes:
    scales = centred(unpack(blocks["scales_l"], 4, run=4) + 16 * unpack(blocks["scales_h"], 2), 32)
    indices = unpack(blocks["qs"], 4, run=16) + 16 * unpack(blocks["qh"], 1, run=16)
    return ScaledCodes(look_up("ik_pairs", indices), widen(blocks["d"]) * widen(scales))


def _under_byte_scales(d: Array, codebook: str, indices: Array, scales: Array) -> ScaledCodes:
    """Bit 0 of each byte of `scales` is the shift bit. Without it, the byte is scale + 127."""
    levels = shifted_levels(codebook, indices, scales & 1)
    return ScaledCodes(levels, widen(d) * (widen(scales & 254) - 127))


def decode_iq4_ks(blocks: Array) -> ScaledCodes:
    indices = unpack(blocks["qs"], 4, run=16)
    return _under_byte_scales(blocks["d"], "iq4", indices, blocks["scales"])


def decode_iq5_ks(blocks: Array) -> ScaledCodes:
    indices = unpack(blocks["qs"], 4, run=32) + 16 * unpack(blocks["qh"], 1, run=32)
    return _under_byte_scales(blocks["d"], "ik_iq5", indices, blocks["scales"])


def decode_iq4_kss(blocks: Array) -> ScaledCodes:
    # Four indices are kept in 15 bits, since the encoder gives them an even count of set bits.
    # The bit saved in each of a group's eight words makes up its byte of scale.
    scales = np.packbits(blocks["qs"] & 1, axis=1, bitorder="little")
    words = blocks["qs"] & 0xFFFE
    indices = unpack(unpack(words ^ words >> 1, 8), 4, run=16)
    return _under_byte_scales(blocks["d"], "iq4", indices, scales)


_format = partial(BlockFormat, block_size=256, shared_page="ik_ks")

IQ2_KS = _format(
    "ik.iq2_ks",
    ggml_type=145,
    header=ROW_FLOAT16,
    fields=(
        Field("extra", "uint16", 1, "8 shift bits, then bit 4 of each group scale"),
        _LOW_SCALES,
        Field("qs", "uint8", 64, "2-bit level indices"),
    ),
    decode=decode_iq2_ks,
    codebook="ik_iq2",
)

IQ2_KL = _format(
    "ik.iq2_kl",
    ggml_type=157,
    header=ROW_FLOAT16,
    fields=(
        Field("scales_h", "uint16", 1, "bits 4 and 5 of the scale of each group of 32"),
        Field("scales_l", "uint8", 4, "bits 0 to 3 of each group scale"),
        Field("qs", "uint8", 64, "bits 0 to 3 of the index of each pair"),
        Field("qh", "uint8", 16, "bit 4 of each index"),
    ),
    decode=decode_iq2_kl,
    codebook="ik_pairs",
)

IQ3_KS = _format(
    "ik.iq3_ks",
    ggml_type=156,
    header=ROW_FLOAT16,
    fields=(
        Field("extra", "uint16", 1, "bit 4 of each group scale, then 8 shift bits"),
        _LOW_SCALES,
        Field("qs", "uint8", 64, "bits 0 and 1 of each index"),
        Field("qh", "uint8", 32, "bit 2 of each index"),
    ),
    decode=decode_iq3_ks,
    codebook="ik_iq3",
)

IQ4_KSS = _format(
    "ik.iq4_kss",
    ggml_type=146,
    header=ROW_FLOAT32,
    fields=(Field("qs", "uint16", 64, "a bit of the group's scale, then 4 indices in 15 bits"),),
    decode=decode_iq4_kss,
    codebook="iq4",
)

IQ4_KS = _format(
    "ik.iq4_ks",
    ggml_type=144,
    header=ROW_FLOAT32,
    fields=(_BYTE_SCALES, Field("qs", "uint8", 128, "4-bit level indices")),
    decode=decode_iq4_ks,
    codebook="iq4",
)

IQ5_KS = _format(
    "ik.iq5_ks",
    ggml_type=152,
    header=ROW_FLOAT32,
    fields=(
        _BYTE_SCALES,
        Field("qs", "uint8", 128, "bits 0 to 3 of each index"),
        Field("qh", "uint8", 32, "bit 4 of each index"),
    ),
    decode=decode_iq5_ks,
    codebook="ik_iq5",
)
