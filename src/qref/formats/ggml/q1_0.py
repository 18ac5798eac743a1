"""Q1_0 and Q2_0: one or two bits for each value, in element order.

Q1_0: d * (2 * code - 1)      Q2_0: d * (code - 1)
"""

from qref.formats.bits import centred, unpack, widen
from qref.formats.declaration import BlockFormat, Field, ScaledCodes
from qref.numerics import Array


def decode_q1_0(blocks: Array) -> ScaledCodes:
    return ScaledCodes(centred(2 * unpack(blocks["qs"], 1), 1), widen(blocks["d"]))


def decode_q2_0(blocks: Array) -> ScaledCodes:
    return ScaledCodes(centred(unpack(blocks["qs"], 2), 1), widen(blocks["d"]))


Q1_0 = BlockFormat(
    "q1_0",
    ggml_type=41,
    block_size=128,
    fields=(Field("d", "float16", 1, "scale"), Field("qs", "uint8", 16, "signs: 1 is positive")),
    decode=decode_q1_0,
)

Q2_0 = BlockFormat(
    "q2_0",
    ggml_type=42,
    block_size=64,
    fields=(Field("d", "float16", 1, "scale"), Field("qs", "uint8", 16, "2-bit codes")),
    decode=decode_q2_0,
)
