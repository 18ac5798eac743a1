"""Q6_K: 16 groups of 16 six-bit codes, each group with a signed byte for its scale.

value = (d * scale) * (code - 32)
"""

from qref.formats.bits import centred, unpack, widen
from qref.formats.declaration import BlockFormat, Field, ScaledCodes
from qref.numerics import Array


def decode_q6_k(blocks: Array) -> ScaledCodes:
    # Each half of the block takes 64 bytes of low bits and 32 bytes of high bits.
    codes = unpack(blocks["ql"], 4, run=64) + 16 * unpack(blocks["qh"], 2, run=32)
    return ScaledCodes(centred(codes, 32), widen(blocks["d"]) * widen(blocks["scales"]))


Q6_K = BlockFormat(
    "q6_k",
    ggml_type=14,
    block_size=256,
    fields=(
        Field("ql", "uint8", 128, "bits 0 to 3 of each code"),
        Field("qh", "uint8", 64, "bits 4 and 5 of each code"),
        Field("scales", "int8", 16, "a scale for each group of 16"),
        Field("d", "float16", 1, "scale of the group scales"),
    ),
    decode=decode_q6_k,
)
