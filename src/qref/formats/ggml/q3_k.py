"""Q3_K: 16 groups of 16 three-bit codes, each group with a 6-bit scale.

value = (d * (scale - 32)) * (code - 4)
"""

from qref.formats.bits import centred, unpack, widen
from qref.formats.declaration import BlockFormat, Field, ScaledCodes
from qref.numerics import Array


def decode_q3_k(blocks: Array) -> ScaledCodes:
    codes = unpack(blocks["qs"], 2, run=32) + 4 * unpack(blocks["hmask"], 1, run=32)
    low, high = blocks["scales"][:, :8], blocks["scales"][:, 8:]
    scales = unpack(low, 4, run=8) + 16 * unpack(high, 2, run=4)
    return ScaledCodes(centred(codes, 4), widen(blocks["d"]) * widen(centred(scales, 32)))


Q3_K = BlockFormat(
    "q3_k",
    ggml_type=11,
    block_size=256,
    fields=(
        Field("hmask", "uint8", 32, "bit 2 of each code"),
        Field("qs", "uint8", 64, "bits 0 and 1 of each code"),
        Field(
            "scales", "uint8", 12, "a 6-bit scale for each group of 16: low nibbles, then top bits"
        ),
        Field("d", "float16", 1, "scale of the group scales"),
    ),
    decode=decode_q3_k,
)
