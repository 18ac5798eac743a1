"""Q2_K: 16 groups of 16 two-bit codes, each group with a 4-bit scale and a 4-bit minimum.

value = (d * scale) * code - (dmin * minimum)
"""

import numpy as np

from qref.formats.bits import unpack, widen
from qref.formats.declaration import BlockFormat, Field, ScaledCodes
from qref.numerics import Array


def decode_q2_k(blocks: Array) -> ScaledCodes:
    return ScaledCodes(
        unpack(blocks["qs"], 2, run=32).astype(np.int8),
        scales=widen(blocks["d"]) * widen(blocks["scales"] & 15),
        offsets=-(widen(blocks["dmin"]) * widen(blocks["scales"] >> 4)),
    )


Q2_K = BlockFormat(
    "q2_k",
    ggml_type=10,
    block_size=256,
    fields=(
        Field(
            "scales", "uint8", 16, "for each group of 16: scale in the low nibble, minimum above"
        ),
        Field("qs", "uint8", 64, "2-bit codes"),
        Field("d", "float16", 1, "scale of the group scales"),
        Field("dmin", "float16", 1, "scale of the group minimums"),
    ),
    decode=decode_q2_k,
)
