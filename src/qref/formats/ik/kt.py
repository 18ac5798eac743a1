"""IQ1_KT to IQ4_KT, the trellis types: each run of 8 or 4 codes is generated from a stored seed.

value = (d * scale) * code
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from qref.formats.bits import centred, unpack, widen
from qref.formats.codebooks import look_up
from qref.formats.declaration import BlockFormat, Field, ScaledCodes
from qref.formats.ik.levels import ROW_FLOAT32
from qref.numerics import Array

_MULTIPLIER = np.uint32(0xCBAC1FED)
_SEEDS = Field("ql", "uint16", 32, "a seed for each 8 values")


def generate(seeds: Array) -> Array:
    """Seeds [blocks, runs] -> int8 [blocks, 256].

    A step multiplies the state, modulo 2^32. The low 6 bits of its four bytes then add up to a
    number from 0 to 252 that is close to normally distributed.
    """
    state, codes = seeds.astype(np.uint32) + 4096, []
    for _ in range(256 // seeds.shape[1]):
        state = state * _MULTIPLIER
        total = (state & 63) + (state >> 8 & 63) + (state >> 16 & 63) + (state >> 24 & 63)
        codes.append((total.astype(np.int16) - 126).astype(np.int8))
    return np.stack(codes, axis=2).reshape(len(seeds), 256)


def _joined(low: Array, middle: Array, high: Array) -> Array:
    """Bits 0 to 7, bits 8 to 11, and the bits from 12 up -> uint32."""
    seeds: Array = low | middle.astype(np.uint32) << 8 | high.astype(np.uint32) << 12
    return seeds


@dataclass(frozen=True)
class _SignedCodes(ScaledCodes):
    """Codes that were stored as magnitude and sign. An int8 cannot say which zeros are -0."""

    is_negative: Array = field(kw_only=True)

    def values(self) -> Array:
        values = super().values()
        return np.where(self.is_negative & (self.codes == 0), -values, values)


def decode_iq1_kt(blocks: Array) -> ScaledCodes:
    top_bits = unpack(blocks["sh"], 1).reshape(-1, 8, 8)[:, :, 4:].reshape(-1, 32)
    seeds = _joined(blocks["ql"], unpack(blocks["qh"], 4, run=16), top_bits)
    scales = look_up("iq4", blocks["sh"] & 15)
    return ScaledCodes(generate(seeds), widen(blocks["d"]) * widen(scales))


def decode_iq2_kt(blocks: Array) -> ScaledCodes:
    scales = look_up("iq4", unpack(blocks["scales"], 4, run=4))
    return ScaledCodes(generate(blocks["ql"]), widen(blocks["d"]) * widen(scales))


def decode_iq3_kt(blocks: Array) -> ScaledCodes:
    magnitudes, is_negative = np.abs(generate(blocks["ql"])), unpack(blocks["qh"], 1, run=32) == 1
    codes = np.where(is_negative, -magnitudes, magnitudes)
    scales = unpack(blocks["scales"], 4, run=4)
    return _SignedCodes(codes, widen(blocks["d"]) * widen(scales), is_negative=is_negative)


def decode_iq4_kt(blocks: Array) -> ScaledCodes:
    words = blocks["shb"]
    threes = unpack(words >> 8, 3).reshape(-1, 8, 10)[:, :, :8]
    top_bits = (threes + 8 * (words[:, :, None] & 1)).reshape(-1, 64)
    seeds = _joined(blocks["ql"], unpack(blocks["qh"], 4, run=32), top_bits)
    scales = centred(words >> 1 & 127, 64)
    return ScaledCodes(generate(seeds), widen(blocks["d"]) * widen(scales))


_format = partial(BlockFormat, block_size=256, header=ROW_FLOAT32, shared_page="ik_kt")

IQ1_KT = _format(
    "ik.iq1_kt",
    ggml_type=158,
    fields=(
        Field("sh", "uint8", 8, "for each group of 32: a 4-bit scale index, bit 12 of its 4 seeds"),
        Field("ql", "uint8", 32, "bits 0 to 7 of the seed of each 8 values"),
        Field("qh", "uint8", 16, "bits 8 to 11 of each seed"),
    ),
    decode=decode_iq1_kt,
    codebook="iq4",
)

IQ2_KT = _format(
    "ik.iq2_kt",
    ggml_type=153,
    fields=(Field("scales", "uint8", 4, "a 4-bit scale index for each group of 32"), _SEEDS),
    decode=decode_iq2_kt,
    codebook="iq4",
)

IQ3_KT = _format(
    "ik.iq3_kt",
    ggml_type=154,
    fields=(
        Field("scales", "uint8", 4, "a 4-bit scale for each group of 32"),
        _SEEDS,
        Field("qh", "uint8", 32, "the sign of each value"),
    ),
    decode=decode_iq3_kt,
)

IQ4_KT = _format(
    "ik.iq4_kt",
    ggml_type=155,
    fields=(
        Field("shb", "uint32", 8, "for each group of 32: seed bit 15, scale, 8 × seed bits 12-14"),
        Field("ql", "uint8", 64, "bits 0 to 7 of the seed of each 4 values"),
        Field("qh", "uint8", 32, "bits 8 to 11 of each seed"),
    ),
    decode=decode_iq4_kt,
)
