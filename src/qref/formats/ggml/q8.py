"""Q8_0, Q8_1 and Q8_K: a signed byte for each value.

    value = d * code

Q8_1 and Q8_K are ggml's types for activations. Their sums spare a matmul from adding up the
codes again, and play no part in decoding.
"""

import numpy as np

from qref.formats.bits import widen
from qref.formats.declaration import BlockFormat, Field, ScaledCodes
from qref.numerics import Array


def decode_q8(blocks: Array) -> ScaledCodes:
    return ScaledCodes(blocks["qs"], widen(blocks["d"]))


def encode_q8_0(values: Array) -> dict[str, Array]:
    d = np.abs(values).max(axis=1, keepdims=True) / np.float32(127)
    # ggml multiplies by the reciprocal of the unrounded scale, and rounds halves away from zero.
    scaled = _times(values, 1 / d).astype(np.float64)
    return {"d": d, "qs": np.trunc(scaled + np.copysign(0.5, scaled)).astype(np.int8)}


def encode_q8_1(values: Array) -> dict[str, Array]:
    fields = encode_q8_0(values)
    total = fields["qs"].sum(axis=1, keepdims=True, dtype=np.int32)
    return {**fields, "s": widen(total) * fields["d"]}


def encode_q8_k(values: Array) -> dict[str, Array]:
    # The first value of the largest magnitude gets the code -127, so d has the opposite sign.
    extreme = np.take_along_axis(values, np.abs(values).argmax(axis=1, keepdims=True), axis=1)
    factor = np.float32(-127) / extreme
    codes = np.rint(_times(values, factor)).astype(np.int8)
    return {
        "d": np.where(extreme == 0, np.float32(0), 1 / factor),
        "qs": codes,
        "bsums": codes.reshape(-1, 16, 16).sum(axis=2, dtype=np.int16),
    }


def _times(values: Array, factor: Array) -> Array:
    """values * factor, or zeros for a block so small that its factor is infinite."""
    return values * np.where(np.isinf(factor), np.float32(0), factor)


Q8_0 = BlockFormat(
    "q8_0",
    ggml_type=8,
    block_size=32,
    fields=(Field("d", "float16", 1, "scale"), Field("qs", "int8", 32, "codes")),
    decode=decode_q8,
    encode=encode_q8_0,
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
    encode=encode_q8_1,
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
    encode=encode_q8_k,
)
