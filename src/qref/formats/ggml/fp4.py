"""MXFP4 and NVFP4 as ggml packs them: E2M1 floats with an 8-bit float for a scale.

ggml doubles the E2M1 values, which makes them integers, and halves the scale to match. Code 8,
which is -0 in E2M1, therefore counts as +0.

Outside GGUF they are packed otherwise: see ocp.mxfp4, modelopt.nvfp4 and ct.nvfp4.
"""

import numpy as np

from qref.formats.bits import unpack, widen
from qref.formats.codebooks import look_up
from qref.formats.declaration import BlockFormat, Field, ScaledCodes
from qref.numerics import Array


def halved_e8m0(e: Array) -> Array:
    """The scale is 2^(e - 127) for every e, even 255, which the OCP standard keeps for NaN."""
    halved: Array = np.ldexp(np.float32(1), e.astype(np.int32) - 128)
    return halved


def halved_e4m3(d: Array) -> Array:
    """The sign bit is ignored. Of E4M3's two NaNs, 0x7F counts as 0 and 0xFF as 480."""
    exponent, fraction = (d >> 3 & 15).astype(np.int32), d & 7
    eighths = widen(np.where(exponent == 0, fraction, 8 + fraction))
    halved: Array = np.ldexp(eighths / 16, np.maximum(exponent, 1) - 7)
    halved[d == 0x7F] = 0
    return halved


def decode_mxfp4(blocks: Array) -> ScaledCodes:
    codes = look_up("fp4_doubled", unpack(blocks["qs"], 4, run=16))
    return ScaledCodes(codes, halved_e8m0(blocks["e"]))


def decode_nvfp4(blocks: Array) -> ScaledCodes:
    codes = look_up("fp4_doubled", unpack(blocks["qs"], 4, run=8))
    return ScaledCodes(codes, halved_e4m3(blocks["d"]))


MXFP4 = BlockFormat(
    "ggml.mxfp4",
    ggml_type=39,
    block_size=32,
    fields=(Field("e", "uint8", 1, "E8M0 scale"), Field("qs", "uint8", 16, "E2M1 codes")),
    decode=decode_mxfp4,
    codebook="fp4_doubled",
)

NVFP4 = BlockFormat(
    "ggml.nvfp4",
    ggml_type=40,
    block_size=64,
    fields=(
        Field("d", "uint8", 4, "an unsigned E4M3 scale for each group of 16"),
        Field("qs", "uint8", 32, "E2M1 codes"),
    ),
    decode=decode_nvfp4,
    codebook="fp4_doubled",
)
