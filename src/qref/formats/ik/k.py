"""IQ2_K to IQ6_K: indices into uneven levels, with a scale and a shift bit for each group of 16.

value = (d * scale) * (level + shift)
"""

from functools import partial

import numpy as np

from qref.formats.bits import centred, unpack, widen
from qref.formats.declaration import BlockFormat, Field, ScaledCodes
from qref.formats.ik.levels import shifted_levels
from qref.numerics import Array

_START = (
    Field("d", "float16", 1, "scale of the group scales"),
    Field("extra", "uint16", 1, "a shift bit for each group of 16"),
)
_SIX_BIT_SCALES = (
    Field("scales_h", "uint8", 4, "bits 4 and 5 of each group scale"),
    Field("scales_l", "uint8", 8, "bits 0 to 3 of each group scale"),
)
_LOW_NIBBLES = Field("qs", "uint8", 128, "bits 0 to 3 of each index")


def _scaled(blocks: Array, codebook: str, indices: Array, scales: Array) -> ScaledCodes:
    levels = shifted_levels(codebook, indices, unpack(blocks["extra"], 1))
    return ScaledCodes(levels, widen(blocks["d"]) * widen(scales))


def _six_bit_scales(blocks: Array) -> Array:
    return centred(unpack(blocks["scales_l"], 4) + 16 * unpack(blocks["scales_h"], 2), 32)


def decode_iq2_k(blocks: Array) -> ScaledCodes:
    scales = centred(unpack(blocks["scales"], 4), 8)
    return _scaled(blocks, "ik_iq2", unpack(blocks["qs"], 2, run=32), scales)


def decode_iq3_k(blocks: Array) -> ScaledCodes:
    indices = unpack(blocks["qs"], 2, run=32) + 4 * unpack(blocks["qh"], 1, run=32)
    odd = 2 * unpack(blocks["scales_l"], 4).astype(np.int8) + 1
    return _scaled(blocks, "ik_iq3", indices, np.where(unpack(blocks["scales_h"], 1), -odd, odd))


def decode_iq4_k(blocks: Array) -> ScaledCodes:
    return _scaled(blocks, "iq4", unpack(blocks["qs"], 4, run=16), _six_bit_scales(blocks))


def decode_iq5_k(blocks: Array) -> ScaledCodes:
    indices = unpack(blocks["qs"], 4, run=32) + 16 * unpack(blocks["qh"], 1, run=32)
    return _scaled(blocks, "ik_iq5", indices, _six_bit_scales(blocks))


def iq6_k_indices(blocks: Array) -> Array:
    indices: Array = unpack(blocks["qs"], 4, run=32) + 16 * unpack(blocks["qh"], 2, run=32)
    return indices


def decode_iq6_k(blocks: Array) -> ScaledCodes:
    # The table is what upstream multiplies by. Its CPU row decoder has a cubic in its place.
    return _scaled(blocks, "ik_iq6", iq6_k_indices(blocks), blocks["scales"])


_format = partial(BlockFormat, block_size=256, shared_page="ik_k")

IQ2_K = _format(
    "ik.iq2_k",
    ggml_type=137,
    fields=(
        *_START,
        Field("scales", "uint8", 8, "4-bit group scales"),
        Field("qs", "uint8", 64, "2-bit level indices"),
    ),
    decode=decode_iq2_k,
    codebook="ik_iq2",
)

IQ3_K = _format(
    "ik.iq3_k",
    ggml_type=138,
    fields=(
        *_START,
        Field("scales_h", "uint16", 1, "the sign of each group scale"),
        Field("scales_l", "uint8", 8, "the 4-bit magnitude of each group scale"),
        Field("qs", "uint8", 64, "bits 0 and 1 of each index"),
        Field("qh", "uint8", 32, "bit 2 of each index"),
    ),
    decode=decode_iq3_k,
    codebook="ik_iq3",
)

IQ4_K = _format(
    "ik.iq4_k",
    ggml_type=139,
    fields=(*_START, *_SIX_BIT_SCALES, Field("qs", "uint8", 128, "4-bit level indices")),
    decode=decode_iq4_k,
    codebook="iq4",
)

IQ5_K = _format(
    "ik.iq5_k",
    ggml_type=140,
    fields=(
        *_START,
        *_SIX_BIT_SCALES,
        _LOW_NIBBLES,
        Field("qh", "uint8", 32, "bit 4 of each index"),
    ),
    decode=decode_iq5_k,
    codebook="ik_iq5",
)

IQ6_K = _format(
    "ik.iq6_k",
    ggml_type=141,
    fields=(
        *_START,
        Field("scales", "int8", 16, "group scales"),
        _LOW_NIBBLES,
        Field("qh", "uint8", 64, "bits 4 and 5 of each index"),
    ),
    decode=decode_iq6_k,
    codebook="ik_iq6",
)
