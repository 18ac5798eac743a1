"""The formats that only KV caches have, whose codes and scales are arrays of their own.

Those of one byte decode as plain formats do, but under a scale: `decode(stored, scale, decoder)`.

ExLlama's are rotated: `decode(codes, scales, octet, decoder)` takes the numbers of the octets
[octets, rows] of whole blocks, counted through the cache, and gives float16 [rows, 8 * octets].
`codes` points to 32-bit words.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import triton
import triton.language as tl
from triton.language import tensor

from qref.formats import CacheFormat, caches
from qref_triton.formats.minifloats import minifloat
from qref_triton.formats.octets import as_rows
from qref_triton.formats.words import half
from qref_triton.tiles import stack

EXL3_NORM = tl.constexpr(float(caches.EXL3_NORM))


@dataclass(frozen=True, repr=False)
class CacheDecoder:
    """What a kernel knows about a cache's format when it is compiled."""

    name: str
    decode: Any
    block_size: int
    bits: int
    slope: float  # of ExLlamaV3's compander, or 0 without one

    is_cache: ClassVar[bool] = True

    def __repr__(self) -> str:
        return f"kv_{self.name}"


@cache
def find_cache_decoder(format: CacheFormat) -> CacheDecoder:
    if format.block_size == 1:
        decode = _fp8 if format.shared else _high_byte
    else:
        decode = _exl2 if format in caches.EXL2_CACHES else _exl3
    name, slope = format.name.removeprefix("kv."), caches.compander_slope(format.compander)
    return CacheDecoder(name, decode, format.block_size, format.bits, slope)


@triton.jit
def _fp8(stored: tensor, scale: tensor, decoder: tl.constexpr) -> tensor:
    element: tl.constexpr = decoder.name
    return minifloat(stored, element) * tl.load(scale)


@triton.jit
def _high_byte(stored: tensor, scale: None, decoder: tl.constexpr) -> tensor:
    return half(stored.to(tl.int32) << 8)


@triton.jit
def _exl2(codes: tensor, scales: tensor, octet: tensor, decoder: tl.constexpr) -> tensor:
    """Every step is rounded to float16."""
    bits: tl.constexpr = decoder.bits
    stored = _fields(codes + (octet >> 2) * bits, octet, bits)
    scale = tl.load(scales + (octet >> 2))
    values: tl.tuple = ()
    for i in tl.static_range(8):
        values += ((stored[i] - 2 ** (bits - 1)).to(tl.float16) * scale,)
    return butterflies(as_rows(stack(values)[:, :, None, :]), 2, 32) * (1 / 32)


@triton.jit
def _exl3(codes: tensor, scales: tensor, octet: tensor, decoder: tl.constexpr) -> tensor:
    """In float32, and rounded to float16 at the end."""
    bits: tl.constexpr = decoder.bits
    planes: tl.tuple = ()
    for power in tl.static_range(4):  # a plane for each power of two in `bits`, widest first
        if bits & 2**power:
            words_before = bits - bits % 2 ** (power + 1)
            fields = _fields(codes + (octet >> 2) * bits + words_before, octet, 2**power)
            planes += ((fields, 2 ** (bits % 2**power)),)
    scale = tl.load(scales + (octet >> 2)).to(tl.float32) * EXL3_NORM
    values: tl.tuple = ()
    for i in tl.static_range(8):
        code = tl.zeros(octet.shape, tl.int32)
        for plane in tl.static_range(len(planes)):
            code += planes[plane][0][i] * planes[plane][1]
        level = (code.to(tl.float32) + 0.5) * 2.0 ** (1 - bits) - 1  # exact
        if decoder.slope > 0:
            level = expanded(level, decoder.slope)
        values += (level * scale,)
    return butterflies(as_rows(stack(values)[:, :, None, :]), 1, 16).to(tl.float16)


@triton.jit
def expanded(even: tensor, slope: tl.constexpr) -> tensor:
    """ExLlamaV3's cubic, which draws levels in toward 0."""
    return even * tl.fma(even * even, 1 - slope, slope)


@triton.jit
def _fields(words: tensor, octet: tensor, width: tl.constexpr) -> tl.tuple:
    """An octet's eight of the 32 fields of `width` bits that `words` points to, lowest first."""
    start = (octet & 3).to(tl.int32) * (8 * width)
    loaded: tl.tuple = ()
    for word in tl.static_range((width + 3) // 4):
        loaded += (tl.load(words + (start >> 5) + word) >> (start & 31),)
    fields: tl.tuple = ()
    for bit in tl.static_range(0, 8 * width, width):
        fields += (loaded[bit // 32] >> bit % 32 & 2**width - 1,)
    return fields


@triton.jit
def butterflies(x: tensor, stride: tl.constexpr, last: tl.constexpr) -> tensor:
    """Pairs `stride` apart become their sum and difference, and so on by doubling up to `last`.

    A value's partner is the pair's integer sum less its own bits. That compiles to a register or
    a shuffle wherever the pair lies, while `tl.split` would first bring it into one thread.
    """
    pairs = x.reshape(x.shape[0], x.shape[1] // (2 * stride), 2, stride)
    bits = pairs.to(tl.int16 if x.dtype == tl.float16 else tl.int32, bitcast=True)
    other = (tl.sum(bits, axis=2, keep_dims=True) - bits).to(bits.dtype).to(x.dtype, bitcast=True)
    is_low = tl.arange(0, 2)[None, None, :, None] == 0
    x = tl.where(is_low, pairs + other, other - pairs).reshape(x.shape)
    return x if stride == last else butterflies(x, 2 * stride, last)


@triton.jit
def rotated_values(
    parts: tl.tuple,
    row: tensor,
    first: tensor,
    width: tensor,
    COUNT: tl.constexpr,
    decoder: tl.constexpr,
) -> tensor:
    """Rows numbered `row` [rows] -> float16 [rows, COUNT] from column `first`, 0 from `width` on.

    `first` is a multiple of `COUNT`, which is at least half a block.
    """
    span: tl.constexpr = COUNT if decoder.block_size < COUNT else decoder.block_size
    octet = tl.minimum(first // span * (span // 8) + tl.arange(0, span // 8), width // 8 - 1)
    number = row[None, :] * (width // 8) + octet[:, None]
    values = decoder.decode(parts[0], parts[1], number, decoder)
    if span > COUNT:
        front, back = values.reshape(row.shape[0], 2, COUNT).permute(0, 2, 1).split()
        values = tl.where(first % span == 0, front, back)
    return tl.where(first + tl.arange(0, COUNT)[None, :] < width, values, 0.0)
