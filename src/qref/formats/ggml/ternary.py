"""TQ1_0 and TQ2_0: the digits 0, 1 and 2, five or four to a byte.

value = d * (digit - 1)
"""

import numpy as np

from qref.formats.bits import centred, unpack, widen
from qref.formats.declaration import BlockFormat, Field, ScaledCodes
from qref.numerics import Array


def ternary_digits(run: Array, count: int) -> Array:
    """uint8 [blocks, bytes] -> [blocks, count * bytes]: all first digits, then all second ones...

    A byte is a fraction of 256. Tripling it moves its leading base-3 digit in front of the
    point, so no division is needed.
    """
    fraction: Array = run.astype(np.uint16)
    digits = []
    for _ in range(count):
        tripled = 3 * fraction
        digits.append(tripled >> 8)
        fraction = tripled & 255
    return np.hstack(digits)


def decode_tq1_0(blocks: Array) -> ScaledCodes:
    runs = [
        ternary_digits(blocks["qs"][:, :32], 5),
        ternary_digits(blocks["qs"][:, 32:], 5),
        ternary_digits(blocks["qh"], 4),
    ]
    return ScaledCodes(centred(np.hstack(runs), 1), widen(blocks["d"]))


def decode_tq2_0(blocks: Array) -> ScaledCodes:
    return ScaledCodes(centred(unpack(blocks["qs"], 2, run=32), 1), widen(blocks["d"]))


TQ1_0 = BlockFormat(
    "tq1_0",
    ggml_type=34,
    block_size=256,
    fields=(
        Field("qs", "uint8", 48, "elements 0 to 239, five digits to a byte"),
        Field("qh", "uint8", 4, "elements 240 to 255, four digits to a byte"),
        Field("d", "float16", 1, "scale"),
    ),
    decode=decode_tq1_0,
)

TQ2_0 = BlockFormat(
    "tq2_0",
    ggml_type=35,
    block_size=256,
    fields=(Field("qs", "uint8", 64, "2-bit digits"), Field("d", "float16", 1, "scale")),
    decode=decode_tq2_0,
)
