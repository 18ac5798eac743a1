"""IQ2_XXS, IQ2_XS and IQ2_S: each 8 values are an entry of a grid of magnitudes, with signs.

    value = (d * (2 * scale + 1) / 8) * (sign * magnitude)

The three differ in the size of the grid (256, 512, 1024) and in where the bits are kept.
"""

from qref.formats.bits import unpack
from qref.formats.codebooks import look_up
from qref.formats.declaration import BlockFormat, Field, ScaledCodes
from qref.formats.ggml.grids import apply_signs, join_index, odd_scales, with_parity
from qref.numerics import Array

SCALE = Field("d", "float16", 1, "scale of the group scales")
GROUP_SCALES = Field("scales", "uint8", 8, "a 4-bit scale for each group of 16")


def decode_iq2_xxs(blocks: Array) -> ScaledCodes:
    indices, signs_and_scale = blocks["qs"][:, 0::2], blocks["qs"][:, 1::2]
    magnitudes = look_up("iq2_xxs", unpack(indices, 8))
    codes = apply_signs(magnitudes, with_parity(unpack(signs_and_scale, 7)))
    return ScaledCodes(codes, odd_scales(blocks["d"], signs_and_scale >> 28, divisor=8))


def decode_iq2_xs(blocks: Array) -> ScaledCodes:
    magnitudes = look_up("iq2_xs", blocks["qs"] & 511)
    codes = apply_signs(magnitudes, with_parity(blocks["qs"] >> 9))
    return ScaledCodes(codes, odd_scales(blocks["d"], unpack(blocks["scales"], 4), divisor=8))


def decode_iq2_s(blocks: Array) -> ScaledCodes:
    magnitudes = look_up("iq2_s", join_index(blocks["qs"], unpack(blocks["qh"], 2)))
    codes = apply_signs(magnitudes, blocks["signs"])
    return ScaledCodes(codes, odd_scales(blocks["d"], unpack(blocks["scales"], 4), divisor=8))


IQ2_XXS = BlockFormat(
    "iq2_xxs",
    ggml_type=16,
    block_size=256,
    fields=(
        SCALE,
        Field(
            "qs", "uint32", 16, "for each group of 32: four 8-bit indices; 4 × 7 signs, 4-bit scale"
        ),
    ),
    decode=decode_iq2_xxs,
    codebook="iq2_xxs",
)

IQ2_XS = BlockFormat(
    "iq2_xs",
    ggml_type=17,
    block_size=256,
    fields=(
        SCALE,
        Field("qs", "uint16", 32, "for each 8 values: a 9-bit grid index, then 7 signs"),
        GROUP_SCALES,
    ),
    decode=decode_iq2_xs,
    codebook="iq2_xs",
)

IQ2_S = BlockFormat(
    "iq2_s",
    ggml_type=22,
    block_size=256,
    fields=(
        SCALE,
        Field("qs", "uint8", 32, "bits 0 to 7 of each grid index"),
        Field("signs", "uint8", 32, "a sign for each value (the second half of ggml's qs)"),
        Field("qh", "uint8", 8, "bits 8 and 9 of each grid index"),
        GROUP_SCALES,
    ),
    decode=decode_iq2_s,
    codebook="iq2_s",
)
