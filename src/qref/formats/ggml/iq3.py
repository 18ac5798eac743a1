"""IQ3_XXS and IQ3_S: each 4 values are an entry of a grid of magnitudes, with signs.

IQ3_XXS: (d * (2 * scale + 1) / 4) * (sign * magnitude)
IQ3_S:   (d * (2 * scale + 1)) * (sign * magnitude)
"""

from qref.formats.bits import unpack
from qref.formats.codebooks import look_up
from qref.formats.declaration import BlockFormat, Field, ScaledCodes
from qref.formats.ggml.grids import apply_signs, join_index, odd_scales, with_parity
from qref.numerics import Array


def decode_iq3_xxs(blocks: Array) -> ScaledCodes:
    signs_and_scale = blocks["signs"]
    codes = apply_signs(look_up("iq3_xxs", blocks["qs"]), with_parity(unpack(signs_and_scale, 7)))
    return ScaledCodes(codes, odd_scales(blocks["d"], signs_and_scale >> 28, divisor=4))


def decode_iq3_s(blocks: Array) -> ScaledCodes:
    magnitudes = look_up("iq3_s", join_index(blocks["qs"], unpack(blocks["qh"], 1)))
    codes = apply_signs(magnitudes, blocks["signs"])
    return ScaledCodes(codes, odd_scales(blocks["d"], unpack(blocks["scales"], 4), divisor=1))


IQ3_XXS = BlockFormat(
    "iq3_xxs",
    ggml_type=18,
    block_size=256,
    fields=(
        Field("d", "float16", 1, "scale of the group scales"),
        Field("qs", "uint8", 64, "8-bit grid indices"),
        Field(
            "signs", "uint32", 8, "for each group of 32: 4 × 7 signs, 4-bit scale (in ggml's qs)"
        ),
    ),
    decode=decode_iq3_xxs,
    codebook="iq3_xxs",
)

IQ3_S = BlockFormat(
    "iq3_s",
    ggml_type=21,
    block_size=256,
    fields=(
        Field("d", "float16", 1, "scale of the group scales"),
        Field("qs", "uint8", 64, "bits 0 to 7 of each grid index"),
        Field("qh", "uint8", 8, "bit 8 of each grid index"),
        Field("signs", "uint8", 32, "a sign for each value"),
        Field("scales", "uint8", 4, "a 4-bit scale for each group of 32"),
    ),
    decode=decode_iq3_s,
    codebook="iq3_s",
)
