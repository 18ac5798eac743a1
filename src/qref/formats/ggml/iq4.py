"""IQ4_NL and IQ4_XS: 4-bit indices into 16 unevenly spaced levels.

IQ4_NL: d * level      IQ4_XS: (d * (scale - 32)) * level
"""

from qref.formats.bits import centred, unpack, widen
from qref.formats.codebooks import look_up
from qref.formats.declaration import BlockFormat, Field, ScaledCodes
from qref.numerics import Array


def _levels(blocks: Array) -> Array:
    return look_up("iq4", unpack(blocks["qs"], 4, run=16))


def decode_iq4_nl(blocks: Array) -> ScaledCodes:
    return ScaledCodes(_levels(blocks), widen(blocks["d"]))


def decode_iq4_xs(blocks: Array) -> ScaledCodes:
    scales = unpack(blocks["scales_l"], 4) + 16 * unpack(blocks["scales_h"], 2)
    return ScaledCodes(_levels(blocks), widen(blocks["d"]) * widen(centred(scales, 32)))


IQ4_NL = BlockFormat(
    "iq4_nl",
    ggml_type=20,
    block_size=32,
    fields=(Field("d", "float16", 1, "scale"), Field("qs", "uint8", 16, "4-bit level indices")),
    decode=decode_iq4_nl,
    codebook="iq4",
)

IQ4_XS = BlockFormat(
    "iq4_xs",
    ggml_type=23,
    block_size=256,
    fields=(
        Field("d", "float16", 1, "scale of the group scales"),
        Field("scales_h", "uint16", 1, "bits 4 and 5 of the scale of each group of 32"),
        Field("scales_l", "uint8", 4, "bits 0 to 3 of each group scale"),
        Field("qs", "uint8", 128, "4-bit level indices"),
    ),
    decode=decode_iq4_xs,
    codebook="iq4",
)
