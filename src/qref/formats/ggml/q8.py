"""Q8_0, Q8_1 and Q8_K: a signed byte for each value.

    value = d * code

Q8_1 and Q8_K are ggml's types for activations. Their sums spare a matmul from adding up the
codes again, and play no part in decoding.
"""

from qref.formats.bits import widen
from qref.formats.declaration import BlockFormat, Field, ScaledCodes
from qref.numerics import Array


def decode_q8(blocks: Array) -> ScaledCodes:
    return ScaledCodes(blocks["qs"], widen(blocks["d"]))


Q8_0 = BlockFormat(
    "q8_0",
    ggml_type=8,
    block_size=32,
    fields=(Field("d", "float16", 1, "scale"), Field("qs", "int8", 32, "codes")),
    decode=decode_q8,
)

Q8_1 = BlockFormat(
    "q8_1",
    ggml_type=9,
    block_size=32,
    fields=(
        Field("d", "float16", 1, "scale"),
        Field("s", "float16", 1, "the scale times the sum of the codes"),
        Field("qs", "int8", 32, "codes"),
    ),
    decode=decode_q8,
)

Q8_K = BlockFormat(
    "q8_k",
    ggml_type=15,
    block_size=256,
    fields=(
        Field("d", "float32", 1, "scale"),
        Field("qs", "int8", 256, "codes"),
        Field("bsums", "int16", 16, "the sum of each 16 codes"),
    ),
    decode=decode_q8,
)
