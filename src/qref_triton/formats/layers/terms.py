"""The usual ways from codes to what a decoder returns: values, and the terms of "int8"."""

from typing import TypeAlias

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.numerics import round_to

Decoded: TypeAlias = tl.tuple  # values, codes, scale, offset


@triton.jit
def round_step(values: tensor, stored: tl.constexpr, dtype: tl.constexpr) -> tensor:
    """Round a step as a producer that computes in its `stored` type does, if `dtype` is that."""
    return round_to(values, dtype) if stored == dtype else values


@triton.jit
def without_codes(values: tensor) -> Decoded:
    """For a format that "int8" refuses."""
    return values, 0, 0.0, 0.0


@triton.jit
def scaled(elements: tensor, scale: tensor, unit: tl.constexpr) -> Decoded:
    """element * scale, of float32 elements that are multiples of `unit`."""
    return elements * scale, (elements * (1 / unit)).to(tl.int32), scale * unit, 0.0


@triton.jit
def less_zero(codes: tensor, zero: tensor, scale: tensor, is_wide: tl.constexpr) -> Decoded:
    """(code - zero) * scale, of integers. If the difference `is_wide`, it may not fit an int8."""
    values = (codes - zero).to(tl.float32) * scale
    if is_wide:
        terms = (codes - 128, scale, tl.cast(128 - zero, tl.float32) * scale)
    else:
        terms = (codes - zero, scale, 0.0)
    return values, terms[0], terms[1], terms[2]


@triton.jit
def less_float_zero(codes: tensor, zero: tensor, scale: tensor, centre: tl.constexpr) -> Decoded:
    """The same with a float32 zero. `centre` is what brings the codes into an int8."""
    return (codes.to(tl.float32) - zero) * scale, codes - centre, scale, (centre - zero) * scale


@triton.jit
def with_offset(
    codes: tensor, products: tensor, scale: tensor, offset: tensor, is_wide: tl.constexpr
) -> Decoded:
    """code * scale + offset, given the `products`."""
    values = products + offset
    if is_wide:
        codes, offset = codes - 128, 128 * scale + offset
    return values, codes, scale, offset
