"""The MX formats, as the OCP's standard, torchao, compressed-tensors and ModelOpt encode them.

They differ in which power of two a block's largest magnitude gets for a scale.
"""

from functools import partial

import numpy as np

from qref.encoders.layers.arithmetic import (
    ceil_log2,
    e8m0,
    exponent_of,
    exponent_when_rounded,
    largest,
    nearest,
    power_of_two,
    rounding_to,
    spread,
    top,
    top_exponent,
)
from qref.encoders.layers.declaration import Numbers, Rules, declared_rules
from qref.errors import QrefError
from qref.formats.mx import BLOCK, Mx, Mxfp4
from qref.numerics import FLOAT32, Array, bits_of, cast
from qref.numerics.dtypes import float_info

_TILE = (1, BLOCK)


@declared_rules.register
def _(format: Mx) -> Rules:
    rules: Rules = {"ocp": ocp}
    if format.element != "int8":
        for mode in ("floor", "ceil", "even", "rceil"):
            rules[f"torchao-{mode}"] = partial(torchao, mode=mode)
    if format.element in ("e2m1", "e2m3", "e4m3"):
        rules["compressed-tensors"] = compressed_tensors
    if format.element == "e2m1":
        rules["modelopt"] = modelopt
    return rules


def ocp(format: Mx, x: Array) -> Numbers:
    """The largest magnitude lands in the top binade, where it may be past the largest element."""
    values, is_integer = cast(x, FLOAT32), format.element == "int8"
    headroom = 0 if is_integer else top_exponent(format.element)
    exponents = np.maximum(exponent_of(largest(values, _TILE)) - headroom, -127)
    scaled = np.ldexp(values, -spread(exponents, _TILE, x.shape))
    if is_integer:
        codes = np.clip(np.rint(scaled * 64), -128, 127).astype(np.int8)
        return {"codes": codes, "scales": e8m0(exponents)}
    return {"codes": nearest(scaled, format.element), "scales": e8m0(exponents)}


def torchao(format: Mx, x: Array, mode: str) -> Numbers:
    """`mode` says how the largest magnitude, or in "rceil" the scale, becomes a power of two."""
    values, element = cast(x, FLOAT32), format.element
    peaks = largest(values, _TILE)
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
    scaled = values / spread(power_of_two(applied), _TILE, x.shape)
    return {"codes": nearest(scaled, element), "scales": e8m0(exponents)}


def compressed_tensors(format: Mx, x: Array) -> Numbers:
    """torchao's "even", except that FP8's largest magnitude is rounded as if it were FP4."""
    values, rounded = cast(x, FLOAT32), rounding_to(x.dtype)
    peaks, mantissa_bits = largest(values, _TILE), 3 if format.element == "e2m3" else 1
    leading = exponent_when_rounded(peaks, mantissa_bits)
    if np.isinf(rounded(power_of_two(leading))).any():
        raise QrefError(f"compressed-tensors would round {peaks.max()} up to infinity in {x.dtype}")
    # It works on the bits of the model's type, where a subnormal has no exponent to keep.
    normal = float(float_info(x.dtype).smallest_normal)
    is_subnormal = peaks < normal * (1 - 2.0 ** -(mantissa_bits + 1))
    leading = np.where(is_subnormal, -127, np.maximum(leading, np.frexp(normal)[1] - 1))
    exponents = np.maximum(leading - top_exponent(format.element), -127)
    exponents[rounded(power_of_two(exponents)) == 0] = 0
    scaled = rounded(values / spread(power_of_two(exponents), _TILE, x.shape))
    scaled = scaled if format.element == "e2m3" else scaled + 0  # FP6 alone keeps an exact -0
    return {"codes": nearest(scaled, format.element), "scales": e8m0(exponents)}


def modelopt(format: Mxfp4, x: Array) -> Numbers:
    """Ties go toward zero, and an exact zero gets the sign bit."""
    values = cast(x, FLOAT32)
    exponents = ceil_log2(largest(values, _TILE) / top("e2m1"))
    scaled = values / spread(power_of_two(exponents), _TILE, x.shape)
    midpoints = np.array([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5], np.float32)
    codes = np.searchsorted(midpoints, np.abs(scaled), side="left") + 8 * (scaled <= 0)
    return {"codes": codes, "scales": e8m0(exponents)}
