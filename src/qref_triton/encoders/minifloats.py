"""Rounding to floats of 4, 6 and 8 bits, by integer operations: Turing has no such casts."""

import math
from dataclasses import dataclass

import numpy as np
import triton
import triton.language as tl
from triton.language import tensor

from qref.formats.minifloats import ELEMENTS
from qref.numerics.dtypes import float_info
from qref_triton.numerics import bits_of, float_of


@dataclass(frozen=True)
class Element:
    """A small float. Its normal values have exponents from `least_exponent` to `top_exponent`."""

    bits: int
    fraction_bits: int
    least_exponent: int
    top_exponent: int
    top: float
    has_minus_zero: bool


def _element(name: str) -> Element:
    info = float_info(np.dtype(ELEMENTS[name]))
    top, bits = float(info.max), 1 + info.nexp + info.nmant
    exponents = info.minexp, math.frexp(top)[1] - 1
    return Element(bits, info.nmant, *exponents, top, not name.endswith("fnuz"))


_ELEMENTS = {name: _element(name) for name in ELEMENTS}


@triton.constexpr_function
def described(name: str) -> Element:
    return _ELEMENTS[name]


@triton.jit
def nearest(x: tensor, name: tl.constexpr) -> tensor:
    """int32 codes: saturated, and rounded to nearest even. Only 8 bits have a code for NaN."""
    element: tl.constexpr = described(name)
    lost: tl.constexpr = 23 - element.fraction_bits
    size = tl.minimum(tl.abs(x), element.top)
    # Add a power of two so large that the sum's last place is the element's, at this exponent.
    # The low bits of the sum then count steps, and a carry leads into the next exponent.
    exponent = tl.maximum(bits_of(size) >> 23, 127 + element.least_exponent)
    anchor = exponent + lost << 23
    steps = bits_of(size + float_of(anchor)) - anchor
    code = (exponent - (127 + element.least_exponent) << element.fraction_bits) + steps
    sign = bits_of(x) >> 32 - element.bits & 2 ** (element.bits - 1)
    if element.has_minus_zero:
        code = tl.where(x == x, code | sign, 0x7F)
    else:
        code = tl.where(x == x, tl.where(code == 0, 0, code | sign), 0x80)
    return code
