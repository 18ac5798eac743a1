"""compressed-tensors' encoders, with scales from each tile's least and greatest value.

On a CPU it rounds every step to the model's type. That is the type of the scales where a format
stores floats of 16 or 32 bits, and otherwise that of `x`.
"""

import numpy as np

from qref.encoders.layers.arithmetic import (
    Numbers,
    e8m0,
    exponent_when_rounded,
    extremes,
    largest,
    nearest,
    numbers_only,
    power_of_two,
    rounding_to,
    spread,
    top,
    top_exponent,
)
from qref.errors import QrefError
from qref.formats import mx, nvfp4
from qref.formats.compressed_tensors import CtInt8, CtPacked
from qref.formats.fp8 import Fp8
from qref.formats.options import DTYPE_NAMES
from qref.numerics import FLOAT32, Array, cast
from qref.numerics.dtypes import DType, float_info


def packed(format: CtPacked, x: Array) -> Numbers:
    tile = (1, format.group_size or x.shape[1])
    numbers, middle = _integers(format, x, tile, format.bits), 2 ** (format.bits - 1)
    unsigned = {holds: numbers[holds] + middle for holds in ("codes", "zeros")}
    return {**numbers, **unsigned, "groups": format.group_of(np.arange(x.shape[1]))}


def int8(format: CtInt8, x: Array) -> Numbers:
    return _integers(format, x, format.tile_shape(*x.shape), bits=8)


def _integers(format: CtPacked | CtInt8, x: Array, tile: tuple[int, int], bits: int) -> Numbers:
    """Signed codes and zeros, as int16."""
    dtype = np.dtype(DTYPE_NAMES[format.scale_type])
    rounded, least, greatest = rounding_to(dtype), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    values = rounded(x)
    if format.has_zeros:
        low, high = extremes(values, tile)
        low, high = np.minimum(low, 0), np.maximum(high, 0)
        scales = rounded(rounded(high - low) / (greatest - least))
        zeros = np.rint(np.clip(rounded(least - rounded(low / scales)), least, greatest))
        zeros = np.where(np.isnan(zeros), 0, zeros)  # a tile of zeros
    else:
        scales = rounded(largest(values, tile) / ((greatest - least) / 2))
        zeros = np.zeros_like(scales)
    scales = _nonzero(scales, dtype)
    scaled = rounded(rounded(values / spread(scales, tile, x.shape)) + spread(zeros, tile, x.shape))
    codes = np.rint(np.clip(numbers_only(scaled), least, greatest)).astype(np.int16)
    return {"codes": codes, "zeros": zeros.astype(np.int16), "scales": cast(scales, dtype)}


def fp8(format: Fp8, x: Array) -> Numbers:
    dtype, tile = np.dtype(DTYPE_NAMES[format.scale_type]), format.tile_shape(*x.shape)
    rounded = rounding_to(dtype)
    values = rounded(x)
    scales = _nonzero(rounded(largest(values, tile) / top(format.element)), dtype)
    scaled = rounded(values / spread(scales, tile, x.shape)) + 0  # its zero point turns -0 to +0
    return {"codes": nearest(scaled, format.element), "scales": cast(scales, dtype)}


def microscaled(format: mx.Mx, x: Array) -> Numbers:
    """torchao's "even", except that FP8's largest magnitude is rounded as if it were FP4."""
    values, rounded, tile = cast(x, FLOAT32), rounding_to(x.dtype), (1, mx.BLOCK)
    peaks, mantissa_bits = largest(values, tile), 3 if format.element == "e2m3" else 1
    leading = exponent_when_rounded(peaks, mantissa_bits)
    if np.isinf(rounded(power_of_two(leading))).any():
        raise QrefError(f"compressed-tensors would round {peaks.max()} up to infinity in {x.dtype}")
    # It works on the bits of the model's type, where a subnormal has no exponent to keep.
    normal = float(float_info(x.dtype).smallest_normal)
    is_subnormal = peaks < normal * (1 - 2.0 ** -(mantissa_bits + 1))
    leading = np.where(is_subnormal, -127, np.maximum(leading, np.frexp(normal)[1] - 1))
    exponents = np.maximum(leading - top_exponent(format.element), -127)
    exponents[rounded(power_of_two(exponents)) == 0] = 0
    scaled = rounded(values / spread(power_of_two(exponents), tile, x.shape))
    scaled = scaled if format.element == "e2m3" else scaled + 0  # FP6 alone keeps an exact -0
    return {"codes": nearest(scaled, format.element), "scales": e8m0(exponents)}


def two_level(format: nvfp4.CtNvfp4, x: Array) -> Numbers:
    values, rounded, tile = cast(x, FLOAT32), rounding_to(x.dtype), (1, nvfp4.BLOCK)
    peaks = largest(values, tile)
    peak = np.maximum(peaks.max(keepdims=True), np.float32(float_info(x.dtype).smallest_normal))
    # torch divides a number by a tensor as the tensor's reciprocal times the number.
    whole = rounded(rounded(1 / peak) * (top("e2m1") * top("e4m3")))
    whole[np.isinf(whole)] = 1
    scales = nearest(whole * rounded(peaks / top("e2m1")), "e4m3")
    scales[scales == 0] = 1 / 8
    scaled = values / spread(cast(scales, FLOAT32) / whole, tile, x.shape) + 0
    return {"codes": nearest(scaled, "e2m1"), "scales": scales, "global": whole.reshape(())}


def _nonzero(scales: Array, dtype: DType) -> Array:
    return np.where(scales == 0, np.float32(float_info(dtype).eps), scales)
