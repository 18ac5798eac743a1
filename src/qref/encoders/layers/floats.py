"""FP8, MX and NVFP4, as the OCP's standard, transformers, torchao and ModelOpt encode them.

Each takes a matrix [N, K] in its own dtype, and works in float32.
"""

import numpy as np

from qref.encoders.layers.arithmetic import (
    Numbers,
    ceil_log2,
    e8m0,
    exponent_of,
    exponent_when_rounded,
    largest,
    nearest,
    power_of_two,
    spread,
    top,
    top_exponent,
)
from qref.errors import QrefError
from qref.formats import mx, nvfp4
from qref.formats.fp8 import Fp8
from qref.numerics import FLOAT32, Array, bits_of, cast

_MX_TILE, _NVFP4_TILE = (1, mx.BLOCK), (1, nvfp4.BLOCK)
_ONE = np.float32(1)


def transformers_fp8(format: Fp8, x: Array) -> Numbers:
    """It finds a multiplier, and stores the reciprocal: hence the name weight_scale_inv."""
    values, tile = cast(x, FLOAT32), format.tile_shape(*x.shape)
    peaks = largest(values, tile)
    # torch divides a number by a tensor as the tensor's reciprocal times the number.
    multipliers = np.where(peaks > 0, _ONE / peaks * top(format.element), _ONE)
    scales = _ONE / multipliers
    if format.scale_type == "ue8m0":
        exponents = np.maximum(ceil_log2(scales), -126)
        scales, multipliers = e8m0(exponents), power_of_two(-exponents)
    elif not scales.all():
        raise QrefError(f"the scale of a tile whose peak is {peaks[scales == 0][0]:.3g} vanishes")
    codes = nearest(values * spread(multipliers, tile, x.shape), format.element)
    return {"codes": codes, "scales": scales}


def ocp_mx(format: mx.Mx, x: Array) -> Numbers:
    """The largest magnitude lands in the top binade, where it may be past the largest element."""
    values, is_integer = cast(x, FLOAT32), format.element == "int8"
    headroom = 0 if is_integer else top_exponent(format.element)
    exponents = np.maximum(exponent_of(largest(values, _MX_TILE)) - headroom, -127)
    scaled = np.ldexp(values, -spread(exponents, _MX_TILE, x.shape))
    if is_integer:
        codes = np.clip(np.rint(scaled * 64), -128, 127).astype(np.int8)
        return {"codes": codes, "scales": e8m0(exponents)}
    return {"codes": nearest(scaled, format.element), "scales": e8m0(exponents)}


def torchao_mx(mode: str, format: mx.Mx, x: Array) -> Numbers:
    values, element = cast(x, FLOAT32), format.element
    peaks = largest(values, _MX_TILE)
    if mode == "rceil":
        exponents = ceil_log2(peaks / top(element))
        applied = np.where(exponents == -127, 0, exponents)
    else:
        mantissa_bits = int(element[-1])
        leading = {
            "floor": exponent_of(peaks),
            "ceil": exponent_of(peaks) + (bits_of(peaks) % 2**23 > 0),
            "even": exponent_when_rounded(peaks, mantissa_bits),
        }[mode]
        exponents = np.maximum(leading - top_exponent(element), -127)
        applied = np.maximum(exponents, -126)
    # It never divides by the subnormal 2^-127, though it stores that scale.
    scaled = values / spread(power_of_two(applied), _MX_TILE, x.shape)
    return {"codes": nearest(scaled, element), "scales": e8m0(exponents)}


def modelopt_mxfp4(format: mx.Mxfp4, x: Array) -> Numbers:
    """Ties go toward zero, and an exact zero gets the sign bit."""
    values = cast(x, FLOAT32)
    exponents = ceil_log2(largest(values, _MX_TILE) / top("e2m1"))
    scaled = values / spread(power_of_two(exponents), _MX_TILE, x.shape)
    midpoints = np.array([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5], np.float32)
    codes = np.searchsorted(midpoints, np.abs(scaled), side="left") + 8 * (scaled <= 0)
    return {"codes": codes, "scales": e8m0(exponents)}


def modelopt_nvfp4(format: nvfp4.ModeloptNvfp4, x: Array) -> Numbers:
    values = cast(x, FLOAT32)
    peaks = largest(values, _NVFP4_TILE)
    whole = peaks.max() / (top("e2m1") * top("e4m3"))
    wanted = peaks / (top("e2m1") * whole)
    scales = nearest(np.maximum(np.where(wanted == 0, _ONE, wanted), 2**-9), "e4m3")
    scaled = values / spread(cast(scales, FLOAT32) * whole, _NVFP4_TILE, x.shape)
    codes = nearest(scaled + 0, "e2m1")  # adding 0 takes the sign from -0
    return {"codes": codes, "scales": scales, "global": np.asarray(whole)}


def torchao_nvfp4(format: nvfp4.ModeloptNvfp4, x: Array) -> Numbers:
    """It multiplies by reciprocals where ModelOpt divides, and keeps its scales normal."""
    values = cast(x, FLOAT32)
    peaks = largest(values, _NVFP4_TILE)
    whole = peaks.max() / (top("e2m1") * top("e4m3"))
    scales = nearest(np.maximum(peaks / top("e2m1") / whole, 2**-6), "e4m3")
    scaled = values * spread(_ONE / whole / cast(scales, FLOAT32), _NVFP4_TILE, x.shape)
    return {"codes": nearest(scaled, "e2m1"), "scales": scales, "global": np.asarray(whole)}
