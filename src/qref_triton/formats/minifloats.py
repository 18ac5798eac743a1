"""Floats of 4, 6 and 8 bits as float32, by integer operations: Turing has no such casts."""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.words import half
from qref_triton.numerics import missing


@triton.jit
def power_of_two(exponent: tensor) -> tensor:
    """E8M0: 2^(exponent - 127). The least is subnormal, and 255 is NaN."""
    bits = tl.maximum(exponent.to(tl.int32) << 23, 0x00400000)
    return tl.where(exponent == 255, missing(tl.float32), bits.to(tl.float32, bitcast=True))


@triton.jit
def _finite(
    code: tensor, exponent: tl.constexpr, fraction: tl.constexpr, bias: tl.constexpr
) -> tensor:
    """In a float32's fields the bits mean the same, subnormals too, but for the bias."""
    at_top = code << 31 - exponent - fraction
    bits = at_top >> 8 - exponent & (2 ** (23 + exponent) - 1 - 2**31)  # the sign stays there too
    return bits.to(tl.float32, bitcast=True) * 2.0 ** (127 - bias)


@triton.jit
def minifloat(code: tensor, element: tl.constexpr) -> tensor:
    code = code.to(tl.int32)
    if element == "e2m1":
        value = _finite(code, 2, 1, 1)
    elif element == "e2m3":
        value = _finite(code, 2, 3, 1)
    elif element == "e3m2":
        value = _finite(code, 3, 2, 3)
    elif element == "e4m3":
        value = _finite(code, 4, 3, 7)
        value = tl.where(tl.abs(value) == 480, missing(tl.float32), value)  # the last code
    elif element == "e5m2":
        value = half(code << 8)
    elif element == "e4m3fnuz":
        value = tl.where(code == 0x80, missing(tl.float32), _finite(code, 4, 3, 8))
    else:
        tl.static_assert(element == "e5m2fnuz")
        value = tl.where(code == 0x80, missing(tl.float32), _finite(code, 5, 2, 16))
    return value


@triton.jit
def fp4(code: tensor, zero_sign: tl.constexpr) -> tensor:
    return minifloat(tl.where(code == 8, 0, code) if zero_sign == "poszero" else code, "e2m1")
