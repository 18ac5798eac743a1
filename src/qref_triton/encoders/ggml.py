"""ggml's encoders of one pass. `formats/ggml` gives the offsets of the fields."""

import triton
import triton.language as tl
from triton.language import tensor

from qref.formats.codebooks import codebook
from qref_triton.encoders.blocks import (
    Blocks,
    is_finite,
    largest,
    log2_near,
    ratio,
    store,
    store_codes,
)
from qref_triton.formats.words import half
from qref_triton.numerics import bits_of, float_of, missing
from qref_triton.tiles import unstack

_IQ4_LEVELS = tl.constexpr(tuple(map(float, codebook("iq4")[:, 0])))
_DOUBLED_E2M1 = tl.constexpr(tuple(map(float, codebook("fp4_doubled")[:8, 0])))
_NEGLIGIBLE = tl.constexpr(1e-15)
_UNDER_HALF = tl.constexpr(0.5 - 2**-25)  # adding a half would carry this very value up to 1


@triton.jit
def encode_q8_0(x: tensor, blocks: Blocks, encoder: tl.constexpr) -> None:
    d, codes = _by_largest(x, blocks.peak)
    _store_halves(blocks.codes, (d,))
    store_codes(blocks.codes + 2, codes, 8, align=2)


@triton.jit
def encode_q8_1(x: tensor, blocks: Blocks, encoder: tl.constexpr) -> None:
    d, codes = _by_largest(x, blocks.peak)
    _store_halves(blocks.codes, (d, tl.sum(codes, axis=1, keep_dims=True).to(tl.float32) * d))
    store_codes(blocks.codes + 4, codes, 8)


@triton.jit
def encode_q4_0(x: tensor, blocks: Blocks, encoder: tl.constexpr) -> None:
    d, codes = _centred(x, blocks.peak, 8)
    _store_halves(blocks.codes, (d,))
    store_codes(blocks.codes + 2, _nibbles(codes), 8, align=2)


@triton.jit
def encode_q5_0(x: tensor, blocks: Blocks, encoder: tl.constexpr) -> None:
    d, codes = _centred(x, blocks.peak, 16)
    _store_halves(blocks.codes, (d,))
    store_codes(blocks.codes + 2, codes >> 4, 1, align=2)
    store_codes(blocks.codes + 6, _nibbles(codes), 8, align=2)


@triton.jit
def encode_q4_1(x: tensor, blocks: Blocks, encoder: tl.constexpr) -> None:
    d, m, codes = _from_minimum(x, blocks.peak, 15)
    _store_halves(blocks.codes, (d, m))
    store_codes(blocks.codes + 4, _nibbles(codes), 8)


@triton.jit
def encode_q5_1(x: tensor, blocks: Blocks, encoder: tl.constexpr) -> None:
    d, m, codes = _from_minimum(x, blocks.peak, 31)
    _store_halves(blocks.codes, (d, m))
    store_codes(blocks.codes + 4, codes >> 4, 1)
    store_codes(blocks.codes + 8, _nibbles(codes), 8)


@triton.jit
def encode_iq4_nl(x: tensor, blocks: Blocks, encoder: tl.constexpr) -> None:
    """As in a KV cache: the extreme value gets the level -127, and d is fitted to the levels."""
    is_negligible = blocks.peak < _NEGLIGIBLE
    step = tl.div_rn(_extreme(x, blocks.peak), -127.0)
    scaled = tl.where(is_negligible, 0.0, tl.div_rn(1.0, step)) * x
    codes, levels = tl.zeros(x.shape, tl.int32), tl.full(x.shape, _IQ4_LEVELS[0], tl.float32)
    for code in tl.static_range(1, 16):
        reaches = scaled >= (_IQ4_LEVELS[code - 1] + _IQ4_LEVELS[code]) / 2
        codes, levels = tl.where(reaches, code, codes), tl.where(reaches, _IQ4_LEVELS[code], levels)
    weighted = x * x * levels
    d = ratio(_total(weighted * x), _total(weighted * levels))
    _store_halves(blocks.codes, (tl.where(is_negligible, 0.0, d),))
    store_codes(blocks.codes + 2, _nibbles(codes), 8, align=2)


@triton.jit
def encode_ggml_mxfp4(x: tensor, blocks: Blocks, encoder: tl.constexpr) -> None:
    exponent, logarithm = log2_near(blocks.peak, 0.5)
    floor = exponent - (logarithm < exponent).to(tl.int32)
    e = tl.where(blocks.peak > 0, floor - 2 + 127 & 255, 0)  # below 2^-125 the byte wraps around
    halved_scale = float_of(tl.where(e < 2, 0x00200000 + 0x00200000 * e, e - 1 << 23))
    store(blocks.codes, tl.where(is_finite(blocks.peak), e, 255).to(tl.uint8))
    store_codes(blocks.codes + 1, _nibbles(_nearest_e2m1(x, halved_scale)), 8, align=1)


@triton.jit
def encode_ggml_nvfp4(x: tensor, blocks: Blocks, encoder: tl.constexpr) -> None:
    count: tl.constexpr = x.shape[0]
    groups = x.reshape(4 * count, 16)
    scale = tl.div_rn(largest(groups), 6.0)
    # Halves round up. A subnormal never carries into the normals, and from 248 up all is 448.
    subnormal = tl.minimum(scale * 512 + 0.5, 7.0).to(tl.int32)
    normal = (bits_of(scale) + 2**19 >> 20) - (127 - 7 << 3)
    d = tl.where(scale < 2.0**-6, subnormal, tl.where(scale < 248, normal, 0x7E))
    pairs = _nibbles(_nearest_e2m1(groups, half(d << 7) * 128))
    store_codes(blocks.codes, tl.where(is_finite(scale), d, 0x7F).reshape(count, 4), 8)
    store_codes(blocks.codes + 4, pairs.reshape(count, 32), 8)


@triton.jit
def _by_largest(x: tensor, peak: tensor) -> tl.tuple:
    """ggml multiplies by the reciprocal of the unrounded scale, and rounds halves away from 0."""
    d = tl.div_rn(peak, 127.0)
    factor = tl.div_rn(1.0, d)
    scaled = tl.where(is_finite(factor), x * factor, 0.0)
    return d, (scaled + tl.where(scaled < 0, -_UNDER_HALF, _UNDER_HALF)).to(tl.int32)


@triton.jit
def _centred(x: tensor, peak: tensor, reach: tl.constexpr) -> tl.tuple:
    """The extreme value gets the code 0, which stands for -`reach`."""
    d = _extreme(x, peak) * (-1 / reach)
    return d, _cut(x * ratio(1.0, d) + (reach + 0.5), 2 * reach - 1)


@triton.jit
def _from_minimum(x: tensor, peak: tensor, top: tl.constexpr) -> tl.tuple:
    low, high = tl.min(x, axis=1, keep_dims=True), tl.max(x, axis=1, keep_dims=True)
    m = _signed_as_first(low, x, x == low)  # which matters if it is a zero
    d = tl.where(is_finite(peak), tl.div_rn(tl.abs(high - m), 1.0 * top), peak)
    return d, m, _cut((x - m) * ratio(1.0, d) + 0.5, top)


@triton.jit
def _cut(shifted: tensor, top: tl.constexpr) -> tensor:
    """The whole part, at most `top`; or 0 in a block so small that 1 / d is infinite."""
    return tl.where(is_finite(shifted), tl.minimum(shifted, 1.0 * top), 0.0).to(tl.int32)


@triton.jit
def _extreme(x: tensor, peak: tensor) -> tensor:
    """The first value of the largest magnitude, or +0."""
    return _signed_as_first(peak, x, (tl.abs(x) == peak) & (peak > 0))


@triton.jit
def _signed_as_first(size: tensor, x: tensor, is_wanted: tensor) -> tensor:
    """The magnitude of `size`, with the sign of the first wanted value in its row if any."""
    place_and_sign = 2 * tl.arange(0, 32)[None, :] + (bits_of(x) >> 31 & 1)
    first = tl.min(tl.where(is_wanted, place_and_sign, 64), axis=1, keep_dims=True)
    return float_of(bits_of(size) & 0x7FFFFFFF | first << 31)


@triton.jit
def _total(terms: tensor) -> tensor:
    """[blocks, 32] -> [blocks, 1]: from +0, one term after another."""
    columns = unstack(terms[:, None, :])
    total = tl.zeros(columns[0].shape, tl.float32)
    for column in tl.static_range(32):
        total += columns[column]
    return total


@triton.jit
def _nearest_e2m1(x: tensor, halved_scale: tensor) -> tensor:
    """By the rounded distance. Of two that are as near, the one nearer to zero wins."""
    codes, least = tl.zeros(x.shape, tl.int32), tl.abs(x)
    for code in tl.static_range(1, 8):
        distance = tl.abs(halved_scale * _DOUBLED_E2M1[code] - tl.abs(x))
        codes, least = tl.where(distance < least, code, codes), tl.minimum(distance, least)
    return tl.where((x < 0) & (codes > 0), codes + 8, codes)


@triton.jit
def _nibbles(codes: tensor) -> tensor:
    """[rows, 2 n] -> bytes [rows, n], with the first n codes in their low nibbles."""
    halves = (codes & 15).reshape(codes.shape[0], 2, codes.shape[1] // 2)
    return tl.sum(halves << 4 * tl.arange(0, 2)[None, :, None], axis=1)


@triton.jit
def _store_halves(address: tensor, numbers: tl.tuple) -> None:
    """A block's float16 fields. If one is not finite, all are NaN."""
    fits = tl.full(address.shape, True, tl.int1)
    for i in tl.static_range(len(numbers)):
        fits &= is_finite(numbers[i].to(tl.float16).to(tl.float32))
    for i in tl.static_range(len(numbers)):
        store(address + 2 * i, tl.where(fits, numbers[i].to(tl.float16), missing(tl.float16)))
