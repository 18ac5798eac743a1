"""Q6_0 and Q8_KV: evenly spaced codes. Q8_KV has one scale for a whole row.

Q6_0: d * (code - 32)      Q8_KV: d * code
"""

from qref.formats.bits import centred, unpack, widen
from qref.formats.declaration import BlockFormat, Field, ScaledCodes
from qref.formats.ik.levels import ROW_FLOAT32
from qref.numerics import Array


def decode_q6_0(blocks: Array) -> ScaledCodes:
    # Nibble j of qh completes byte j of qs: two bits for element j, and two for element j + 16.
    nibbles = unpack(blocks["qh"], 4, run=8)
    high = unpack(nibbles, 2, run=16)[:, :32]
    codes = unpack(blocks["qs"], 4, run=16) + 16 * high
    return ScaledCodes(centred(codes, 32), widen(blocks["d"]))


def decode_q8_kv(blocks: Array) -> ScaledCodes:
    return ScaledCodes(blocks["qs"], widen(blocks["d"]))


Q6_0 = BlockFormat(
    "ik.q6_0",
    ggml_type=133,
    block_size=32,
    fields=(
        Field("d", "float16", 1, "scale"),
        Field("qh", "uint8", 8, "bits 4 and 5 of each code"),
        Field("qs", "uint8", 16, "bits 0 to 3 of each code"),
    ),
    decode=decode_q6_0,
    shared_page="ik",
)

Q8_KV = BlockFormat(
    "ik.q8_kv",
    ggml_type=151,
    block_size=32,
    header=(*ROW_FLOAT32, Field("sum", "int32", 1, "sum of the row's codes; unused in decoding")),
    fields=(Field("qs", "int8", 32, "codes"),),
    decode=decode_q8_kv,
    shared_page="ik",
)
