"""The PTX instructions that Triton has no name for. `qref_triton.interpreter` models each."""

import triton
import triton.language as tl
from triton.language import tensor

PERMUTE = tl.constexpr("prmt.b32 $0, $1, $2, $3;")
COUNT_ONES = tl.constexpr("popc.b32 $0, $1;")
DOT_BYTES = tl.constexpr("dp4a.s32.s32 $0, $1, $2, $3;")
PREFETCH = tl.constexpr("prefetch.global.L2 [$1];")
MOVE = tl.constexpr("mov.b32 $0, $1;")
QUIET_HALVES = tl.constexpr(
    "{ .reg .b32 nan; set.nan.u32.f16x2 nan, $1, $1; lop3.b32 $0, nan, 0x7E007E00, $1, 0xCA; }"
)


@triton.jit
def permute(low: tensor, high: tensor, selector: tensor) -> tensor:
    """Four of the eight bytes of two words, chosen by the low four nibbles of `selector`."""
    words = [tl.cast(low, tl.uint32), tl.cast(high, tl.uint32), tl.cast(selector, tl.uint32)]
    return tl.inline_asm_elementwise(PERMUTE, "=r,r,r,r", words, tl.uint32, is_pure=True, pack=1)


@triton.jit
def count_ones(word: tensor) -> tensor:
    return tl.inline_asm_elementwise(COUNT_ONES, "=r,r", [word], tl.uint32, is_pure=True, pack=1)


@triton.jit
def dot_bytes(left: tensor, right: tensor, total: tensor) -> tensor:
    """`total` plus the dot product of two words of four int8."""
    words = [left.to(tl.int32), right.to(tl.int32), tl.cast(total, tl.int32)]
    return tl.inline_asm_elementwise(DOT_BYTES, "=r,r,r,r", words, tl.int32, is_pure=True, pack=1)


@triton.jit
def sum_bytes(word: tensor, total: tensor) -> tensor:
    """`total` plus the four int8 of a word."""
    return dot_bytes(word, tl.full((), 0x01010101, tl.int32), total)


@triton.jit
def quiet_halves(x: tensor) -> tensor:
    """Make every float16 NaN the quiet one. Two at a time takes 2 instructions, `tl.where` 5."""
    return tl.inline_asm_elementwise(QUIET_HALVES, "=r,r", [x], tl.float16, is_pure=True, pack=2)


@triton.jit
def opaque(x: tensor) -> tensor:
    """The same 16-bit values, with their origin hidden from the compiler. It costs nothing.

    When an operand of `tl.dot` comes from narrower loads, Triton deals K out to `mma.sync`
    instructions in another order. That moves products between steps, which changes the sum.
    """
    return tl.inline_asm_elementwise(MOVE, "=r,r", [x], x.dtype, is_pure=False, pack=2)


@triton.jit
def prefetch(address: tensor) -> None:
    """Start to bring the 128 bytes around `address` into the L2 cache."""
    tl.inline_asm_elementwise(
        PREFETCH, "=r,l", [address.to(tl.int64)], tl.int32, is_pure=False, pack=1
    )
