"""Q4_0, Q4_1, Q5_0 and Q5_1: 32 codes and one scale.

The _0 types centre their codes on zero. The _1 types leave them unsigned and add a minimum:

    Q4_0: d * (code - 8)      Q5_0: d * (code - 16)      Q4_1, Q5_1: d * code + m
"""

import numpy as np

from qref.formats.bits import centred, unpack, widen
from qref.formats.declaration import BlockFormat, Field, ScaledCodes
from qref.numerics import Array

SCALE = Field("d", "float16", 1, "scale")
MINIMUM = Field("m", "float16", 1, "the value of code 0")
CODES = Field("qs", "uint8", 16, "4-bit codes")
HIGH_BITS = Field("qh", "uint8", 4, "bit 4 of each code")
LOW_BITS = Field("qs", "uint8", 16, "bits 0 to 3 of each code")


def _four_bits(blocks: Array) -> Array:
    """Byte j holds element j in its low nibble and element j + 16 in its high nibble."""
    return unpack(blocks["qs"], 4, run=16)


def _five_bits(blocks: Array) -> Array:
    """Unlike the nibbles, the fifth bits are in element order."""
    codes: Array = _four_bits(blocks) + 16 * unpack(blocks["qh"], 1)
    return codes


def decode_q4_0(blocks: Array) -> ScaledCodes:
    return ScaledCodes(centred(_four_bits(blocks), 8), widen(blocks["d"]))


def decode_q4_1(blocks: Array) -> ScaledCodes:
    return ScaledCodes(_four_bits(blocks).astype(np.int8), widen(blocks["d"]), widen(blocks["m"]))


def decode_q5_0(blocks: Array) -> ScaledCodes:
    return ScaledCodes(centred(_five_bits(blocks), 16), widen(blocks["d"]))


def decode_q5_1(blocks: Array) -> ScaledCodes:
    return ScaledCodes(_five_bits(blocks).astype(np.int8), widen(blocks["d"]), widen(blocks["m"]))


Q4_0 = BlockFormat("q4_0", ggml_type=2, block_size=32, fields=(SCALE, CODES), decode=decode_q4_0)
Q4_1 = BlockFormat(
    "q4_1", ggml_type=3, block_size=32, fields=(SCALE, MINIMUM, CODES), decode=decode_q4_1
)
Q5_0 = BlockFormat(
    "q5_0", ggml_type=6, block_size=32, fields=(SCALE, HIGH_BITS, LOW_BITS), decode=decode_q5_0
)
Q5_1 = BlockFormat(
    "q5_1",
    ggml_type=7,
    block_size=32,
    fields=(SCALE, MINIMUM, HIGH_BITS, LOW_BITS),
    decode=decode_q5_1,
)
