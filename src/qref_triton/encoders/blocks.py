"""What an encoder is given, and the steps that encoders share."""

from typing import NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.numerics import bits_of, float_of, missing

_ROUNDER = tl.constexpr(1.5 * 2**23)  # a float32 this large has no fraction
_LOG2_E = tl.constexpr(1.4426950408889634)


class Blocks(NamedTuple):
    """Where some blocks go, and what they depend on. Each member is [blocks, 1] unless it says.

    A *tile* is all the values under one scale: an FP8 tile, NVFP4's matrix, or else the block.
    """

    given: tensor  # [blocks, size], in the caller's dtype
    codes: tensor  # points to the block's bytes
    scales: tensor  # points to its scales, if they are an array of their own
    shared: tensor  # points to the scale of the whole matrix or cache, if there is one
    peak: tensor  # the tile's `largest`
    leads: tensor  # whether the block is the first of its tile


@triton.jit
def is_finite(x: tensor) -> tensor:
    return bits_of(x) & 0x7FFFFFFF < 0x7F800000


@triton.jit
def any_of(flags: tensor) -> tensor:
    return tl.max(flags.to(tl.int32), axis=1, keep_dims=True) != 0


@triton.jit
def largest(x: tensor) -> tensor:
    """The largest magnitude in each row, or NaN if one is not finite."""
    # As integers, magnitudes keep their order, and infinity and NaN come last.
    peak = float_of(tl.max(bits_of(x) & 0x7FFFFFFF, axis=1, keep_dims=True))
    return tl.where(is_finite(peak), peak, missing(tl.float32))


@triton.jit
def ratio(numerator: tensor, denominator: tensor) -> tensor:
    """The quotient, or 0 where that would divide by zero."""
    return tl.where(denominator == 0, 0.0, tl.div_rn(numerator, denominator))


@triton.jit
def nearest_integer(x: tensor) -> tensor:
    """int32, with ties to even, for magnitudes up to 2^22."""
    return bits_of(x + _ROUNDER) - 0x4B400000  # the bits of the rounder itself


@triton.jit
def log2_near(x: tensor, fraction_from: tl.constexpr) -> tl.tuple:
    """For x = f * 2^n with f from `fraction_from`, 1 or 0.5: n, and the float32 log2(x) near f = 1.

    Producers round the logarithm before they take its floor or ceiling. That shows only so close
    to a power of two that the tangent serves.
    """
    bits = x.to(tl.float64).to(tl.int64, bitcast=True)
    bias: tl.constexpr = 1023 if fraction_from == 1 else 1022
    exponent = (bits >> 52) - bias
    fraction = (bits - (exponent << 52)).to(tl.float64, bitcast=True)
    logarithm = exponent.to(tl.float64) + (fraction - 1) * tl.full((), _LOG2_E, tl.float64)
    return exponent.to(tl.int32), logarithm.to(tl.float32)


@triton.jit
def pack(codes: tensor, width: tl.constexpr, count: tl.constexpr) -> tensor:
    """int32 [blocks, n] -> [blocks, n / count]: the low `width` bits of each, lowest first."""
    runs = (codes & 2**width - 1).reshape(codes.shape[0], codes.shape[1] // count, count)
    return tl.sum(runs << width * tl.arange(0, count), axis=2)


@triton.jit
def store(address: tensor, values: tensor) -> None:
    """[blocks, n] of any type, one after another from each `address`."""
    start = address.to(tl.pointer_type(values.dtype))
    tl.store(start + tl.arange(0, values.shape[1])[None, :], values)


@triton.jit
def store_codes(
    address: tensor, codes: tensor, width: tl.constexpr, align: tl.constexpr = 4
) -> None:
    """A stream of `width` bits for each code, lowest first, in words of up to `align` bytes."""
    if width == 6:
        triples, place = pack(codes, 6, 4), 3 * tl.arange(0, codes.shape[1] // 4)[None, :]
        for byte in tl.static_range(3):
            tl.store(address + place + byte, (triples >> 8 * byte).to(tl.uint8))
    elif align == 4 and codes.shape[1] * width >= 32:
        store(address, pack(codes, width, 32 // width))
    elif align >= 2 and codes.shape[1] * width >= 16:
        store(address, pack(codes, width, 16 // width).to(tl.uint16))
    else:
        store(address, pack(codes, width, 8 // width).to(tl.uint8))
