"""The formats that only KV caches have. They take any value, and NaN has its own bytes."""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.encoders.blocks import Blocks, nearest_integer, store, store_codes
from qref_triton.encoders.minifloats import nearest
from qref_triton.formats.caches import EXL3_NORM, butterflies, expanded
from qref_triton.numerics import bits_of, cast, float_of, missing


@triton.jit
def encode_fp8(x: tensor, blocks: Blocks, encoder: tl.constexpr) -> None:
    store_codes(blocks.codes, nearest(tl.div_rn(x, tl.load(blocks.shared)), encoder.element), 8)


@triton.jit
def encode_exl2_fp8(x: tensor, blocks: Blocks, encoder: tl.constexpr) -> None:
    bits = cast(blocks.given, tl.float16).to(tl.int16, bitcast=True)
    store_codes(blocks.codes, bits.to(tl.int32) >> 8, 8)


@triton.jit
def encode_exl2(x: tensor, blocks: Blocks, encoder: tl.constexpr) -> None:
    """Every step is rounded to float16."""
    count: tl.constexpr = x.shape[0]
    reach: tl.constexpr = 2.0 ** (encoder.bits - 1)
    rotated = butterflies(x.to(tl.float16), 2, 32).to(tl.float32).reshape(2 * count, 32)
    peak = _largest_number(rotated)
    shifted = tl.div_rn(rotated, peak).to(tl.float16) * reach + reach
    codes = nearest_integer(_held(shifted.to(tl.float32), encoder.bits))
    store_codes(blocks.codes, codes.reshape(count, 64), encoder.bits)
    store(blocks.scales, cast(peak * (1 / reach), tl.float16).reshape(count, 2))


@triton.jit
def encode_exl3(x: tensor, blocks: Blocks, encoder: tl.constexpr) -> None:
    """In float32. The codes are made with the scale before it is rounded."""
    bits: tl.constexpr = encoder.bits
    reach: tl.constexpr = 2.0 ** (bits - 1)
    rotated = butterflies(x.to(tl.float16).to(tl.float32), 1, 16) * EXL3_NORM
    scale = _largest_number(rotated) + 1e-10
    scaled = rotated * tl.div_rn(1.0, scale)
    if encoder.slope > 0:
        scaled = _border_below(scaled, bits, encoder.slope)
    codes = _held(scaled * reach + reach, bits).to(tl.int32)
    for power in tl.static_range(4):  # a plane for each power of two in `bits`, widest first
        if bits & 2**power:
            words_before = bits - bits % 2 ** (power + 1)
            store_codes(blocks.codes + 4 * words_before, codes >> bits % 2**power, 2**power)
    store(blocks.scales, cast(scale, tl.float16))


@triton.jit
def _border_below(scaled: tensor, bits: tl.constexpr, slope: tl.constexpr) -> tensor:
    """The highest even border that, once expanded, each value reaches. NaN gives the lowest."""
    border = tl.full(scaled.shape, -1, tl.float32)
    for bit in tl.static_range(bits):
        trial = border + 0.5**bit
        border = tl.where(scaled >= expanded(trial, slope), trial, border)
    return border


@triton.jit
def _largest_number(groups: tensor) -> tensor:
    """The largest magnitude in each row that is not NaN, or NaN if there is none."""
    sizes = tl.where(groups == groups, bits_of(groups) & 0x7FFFFFFF, -1)
    peak = tl.max(sizes, axis=1, keep_dims=True)
    return tl.where(peak < 0, missing(tl.float32), float_of(peak))


@triton.jit
def _held(shifted: tensor, bits: tl.constexpr) -> tensor:
    """Between 0 and 2^bits - 1. NaN gives 0."""
    return tl.where(shifted > 0, tl.minimum(shifted, 2.0**bits - 1), 0.0)
