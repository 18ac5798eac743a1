"""MXFP4 and NVFP4: a scale from the largest magnitude, then the nearest E2M1 value."""

import numpy as np

from qref.encoders.declaration import Blocks, Encoder, Fields
from qref.encoders.ggml.arithmetic import grouped
from qref.encoders.ggml.packing import as_bytes, pack
from qref.formats.codebooks import codebook
from qref.formats.ggml.fp4 import halved_e4m3, halved_e8m0
from qref.numerics import Array, bits_of

_LOG2_E = 1.4426950408889634


def encode_mxfp4(blocks: Blocks) -> Fields:
    x = grouped(blocks.values, 32)
    largest = np.abs(x).max(axis=0)
    # E2M1 reaches 2^2. Below 2^-125 the byte wraps around, and every code is then 0.
    e = np.where(largest > 0, _floor_of_log2(largest) - 2 + 127, 0).astype(np.uint8)
    return {"e": e.T, "qs": pack(_nearest_e2m1(x, halved_e8m0(e)), 4, run=16)}


def encode_nvfp4(blocks: Blocks) -> Fields:
    x = grouped(blocks.values, 16)
    d = _unsigned_e4m3(np.abs(x).max(axis=0) / np.float32(6))
    return {"d": d.T, "qs": pack(_nearest_e2m1(x, halved_e4m3(d)), 4, run=8)}


def _floor_of_log2(values: Array) -> Array:
    """The floor of the float32 logarithm, which just below a power of two rounds up to it."""
    fraction, exponent = np.frexp(values.astype(np.float64))
    # Only a fraction near 1 can round up, and there the tangent is as good as the logarithm.
    floor: Array = np.floor((exponent + (fraction - 1) * _LOG2_E).astype(np.float32))
    return floor.astype(np.int32)


def _unsigned_e4m3(scales: Array) -> Array:
    """Halves round up. A subnormal never carries into the normals, and from 248 up all is 448."""
    subnormal = np.minimum(np.trunc(scales * 512 + 0.5), 7)
    normal = ((bits_of(scales).astype(np.int32) + 2**19) >> 20) - ((127 - 7) << 3)
    codes: Array = np.select([scales < 2**-6, scales < 248], [subnormal, normal], 0x7E)
    return codes.astype(np.uint8)


def _nearest_e2m1(x: Array, halved_scales: Array) -> Array:
    """uint8 [blocks, block_size]. Of two that are as near, the one nearer to zero wins."""
    magnitudes = np.abs(x)
    codes, least = np.zeros(x.shape, np.uint8), magnitudes
    for code, doubled in enumerate(codebook("fp4_doubled")[1:8, 0], start=1):
        distance = np.abs(doubled * halved_scales - magnitudes)
        codes = np.maximum(codes, (distance < least) * np.uint8(code))
        least = np.minimum(least, distance)
    return as_bytes(codes + np.uint8(8) * ((x < 0) & (codes > 0)))


ENCODERS = {
    "ggml.mxfp4": Encoder(encode_mxfp4),
    "ggml.nvfp4": Encoder(encode_nvfp4),
}
