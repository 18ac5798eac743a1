"""Q4_K, and Q5_K, which adds one bit to each code.

A block is 8 groups of 32 unsigned codes. Each group has a 6-bit scale and a 6-bit minimum, and
the block has one float16 to scale the scales and another to scale the minimums:

    value = (d * scale) * code - (dmin * minimum)
"""

import numpy as np

from qref.formats.bits import unpack, widen
from qref.formats.declaration import BlockFormat, Field, ScaledCodes
from qref.numerics import Array

SCALES = (
    Field("d", "float16", 1, "scale of the group scales"),
    Field("dmin", "float16", 1, "scale of the group minimums"),
    Field("scales", "uint8", 12, "a 6-bit scale and a 6-bit minimum for each group of 32"),
)


def scales_and_minimums(packed: Array) -> tuple[Array, Array]:
    """uint8 [blocks, 12] -> the 6-bit scales [blocks, 8] and minimums [blocks, 8].

    With A to H for the bits of the scales and a to h for those of the minimums:

        bytes 0-3     EEAAAAAA  FFBBBBBB  GGCCCCCC  HHDDDDDD
        bytes 4-7     eeaaaaaa  ffbbbbbb  ggcccccc  hhdddddd
        bytes 8-11    eeeeEEEE  ffffFFFF  ggggGGGG  hhhhHHHH

    The last four of each are split: their top two bits fill the room left by the first four.
    """
    first, second, third = packed[:, 0:4], packed[:, 4:8], packed[:, 8:12]
    scales = np.hstack([first & 63, (first >> 6) << 4 | (third & 15)])
    minimums = np.hstack([second & 63, (second >> 6) << 4 | (third >> 4)])
    return scales, minimums


def _with_scales(codes: Array, blocks: Array) -> ScaledCodes:
    scales, minimums = scales_and_minimums(blocks["scales"])
    return ScaledCodes(
        codes.astype(np.int8),
        scales=widen(blocks["d"]) * widen(scales),
        offsets=-(widen(blocks["dmin"]) * widen(minimums)),
    )


def decode_q4_k(blocks: Array) -> ScaledCodes:
    # A run of 32 bytes holds two groups: one in its low nibbles, the next in its high nibbles.
    return _with_scales(unpack(blocks["qs"], 4, run=32), blocks)


def decode_q5_k(blocks: Array) -> ScaledCodes:
    low = unpack(blocks["qs"], 4, run=32)
    high = unpack(blocks["qh"], 1, run=32)  # bit g of every byte belongs to group g
    return _with_scales(low + 16 * high, blocks)


Q4_K = BlockFormat(
    "q4_k",
    ggml_type=12,
    block_size=256,
    fields=(*SCALES, Field("qs", "uint8", 128, "4-bit codes")),
    decode=decode_q4_k,
)

Q5_K = BlockFormat(
    "q5_k",
    ggml_type=13,
    block_size=256,
    fields=(
        *SCALES,
        Field("qh", "uint8", 32, "bit 4 of each code"),
        Field("qs", "uint8", 128, "bits 0 to 3 of each code"),
    ),
    decode=decode_q5_k,
)
