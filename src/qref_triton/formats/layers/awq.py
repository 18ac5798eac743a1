"""AWQ's three layouts.

GEMM         qweight [K, N / 8]      qzeros [groups, N / 8]    scales [groups, N]
GEMV         qweight [N, K / 8]      qzeros [N, groups / 8]    scales [N, groups]
GEMV, fast   qweight [N / 4, K]      qzeros [groups, N]        scales [groups, N]
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.layers import Family, Tile
from qref_triton.formats.layers.reading import Layer, address, number, numbers, read_float
from qref_triton.formats.layers.terms import Decoded, less_zero


@triton.jit
def interleaved(index: tensor, count: tl.constexpr) -> tensor:
    """The slot of a number, where each word of `count` has the even ones and then the odd."""
    return index & -count | (index & 1) * (count // 2) | (index & count - 1) >> 1


@triton.jit
def decode_awq(
    w: Layer, n: tensor, k: tensor, lane: tensor, format: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    slot, group = interleaved(n, 8), k // format.group_size
    word = tl.load(address(w, w.parts.codes, k, n >> 3) + lane * w.parts.codes.pitch)
    codes = word >> 4 * (slot & 7) & 15
    zero = number(address(w, w.parts.zeros, group), slot, 4)
    return less_zero(codes, zero, read_float(w, w.parts.scales, group, n), False)


@triton.jit
def decode_awq_gemv(
    w: Layer, n: tensor, k: tensor, lane: tensor, format: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    group = k // format.group_size
    codes = numbers(address(w, w.parts.codes, n), k, lane, 4)
    zero = number(address(w, w.parts.zeros, n), group, 4)
    return less_zero(codes, zero, read_float(w, w.parts.scales, n, group), False)


@triton.jit
def decode_awq_gemv_fast(
    w: Layer, n: tensor, k: tensor, lane: tensor, format: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    group, k = k // format.group_size, k + lane
    # 32 inputs of an output are four words. Word j has pair j of each eight, the even ones first.
    words = address(w, w.parts.codes, n >> 2).to(tl.pointer_type(tl.uint32))
    word = tl.load(words + (32 * (k >> 6) + 8 * (n & 3) + 4 * (k >> 5 & 1) + (k >> 1 & 3)))
    codes = (word >> 16 * (k & 1) + 4 * (k >> 3 & 3) & 15).to(tl.int32)
    scale = read_float(w, w.parts.scales, group, n)
    offset = read_float(w, w.parts.offsets, group, n)
    if dtype == tl.float16:  # which the scale and the offset were stored in
        values = tl.fma(codes.to(dtype), scale.to(dtype), offset.to(dtype))
    else:  # the product is exact in float32 and the sum in float64, so this too rounds once
        values = (codes.to(tl.float32) * scale).to(tl.float64) + offset.to(tl.float64)
    return values, codes, scale, offset


AWQ = Family(("awq",), decode_awq, is_input_major=True, tile=lambda format: Tile(64, 64, across=8))
AWQ_GEMV = Family(("awq_gemv",), decode_awq_gemv)
AWQ_GEMV_FAST = Family(("awq_gemv_fast",), decode_awq_gemv_fast)
