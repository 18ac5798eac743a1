"""The tiles that each arithmetic may use, best first."""

from dataclasses import dataclass
from typing import NamedTuple

import triton.language as tl

from qref.arguments.attention import AttentionPlan
from qref.formats import CacheFormat
from qref.launch.attention import rows_each
from qref.numerics import TensorCore
from qref.numerics.dots import Arithmetic
from qref_triton.formats import Decoder, find_decoder
from qref_triton.formats.caches import CacheDecoder, find_cache_decoder
from qref_triton.runtime.arrays import triton_dtype


class Rung(NamedTuple):
    """A program's tile of `rows` by `keys`, with loads `stages` deep.

    It fills at most `columns` of the result, since their sums must stay in registers. It keeps
    its queries at hand if they have at most `depth` channels, and otherwise takes them in pieces.
    """

    rows: int
    keys: int
    depth: int
    columns: int
    warps: int
    stages: int = 1

    @property
    def name(self) -> str:
        return f"{self.rows}x{self.keys}" + (f"/{self.stages}" if self.stages > 1 else "")


_WIDEST_PIECE = 64

# An FMA dot is unrolled and holds its operands in registers, so these take heads in small pieces.
_IEEE = (
    Rung(64, 32, depth=32, columns=256, warps=8),
    Rung(32, 32, depth=32, columns=512, warps=8),
    Rung(32, 16, depth=32, columns=512, warps=8),
    Rung(16, 16, depth=32, columns=512, warps=4),
    Rung(4, 64, depth=32, columns=512, warps=2),
    Rung(4, 16, depth=32, columns=512, warps=2),
)

_TENSOR_CORE = (
    Rung(128, 64, depth=256, columns=256, warps=8, stages=3),
    Rung(128, 64, depth=256, columns=256, warps=8, stages=2),
    Rung(64, 64, depth=256, columns=256, warps=4, stages=3),
    Rung(64, 32, depth=256, columns=256, warps=4),
    Rung(16, 64, depth=256, columns=512, warps=4, stages=2),
    Rung(16, 32, depth=128, columns=512, warps=4),
)


def ladder(arithmetic: Arithmetic) -> tuple[Rung, ...]:
    return _TENSOR_CORE if isinstance(arithmetic, TensorCore) else _IEEE


def suits(plan: AttentionPlan, rung: Rung) -> bool:
    """Whether the call has more rows than any lower tile holds."""
    lower = [other.rows for other in ladder(plan.arithmetic) if other.rows < rung.rows]
    return all(rows < rows_each(plan) for rows in lower)


def columns(rung: Rung, plan: AttentionPlan) -> int:
    return _covering(plan.value_head, rung.columns, rung, plan)


def _covering(size: int, most: int, rung: Rung, plan: AttentionPlan) -> int:
    """The channels of a tile: a power of two, and at least the 16 that `tl.dot` needs.

    Tiles that may go to wgmma have at least 64, so that all are swizzled alike. If two swizzles
    take turns at one address, ptxas 12.8 can build a descriptor from a register that it never set.
    """
    least = 64 if isinstance(plan.arithmetic, TensorCore) and rung.rows >= 64 else 16
    return max(min(1 << (size - 1).bit_length(), most), least)


@dataclass(frozen=True)
class Tile:
    """What the kernel knows when it is compiled: a rung, cut to a plan's heads and types."""

    key_decoder: Decoder | CacheDecoder
    value_decoder: Decoder | CacheDecoder
    rows: tl.constexpr
    keys: tl.constexpr
    depth: tl.constexpr
    columns: tl.constexpr
    head: tl.constexpr
    value_head: tl.constexpr
    page_size: tl.constexpr
    is_capped: tl.constexpr
    compute_dtype: tl.constexpr
    operand_dtype: tl.constexpr

    @classmethod
    def of(cls, rung: Rung, plan: AttentionPlan) -> "Tile":
        depth = rung.depth if plan.head <= rung.depth else min(rung.depth, _WIDEST_PIECE)
        facts = {
            "rows": rung.rows,
            "keys": rung.keys,
            "depth": _covering(plan.head, depth, rung, plan),
            "columns": columns(rung, plan),
            "head": plan.head,
            "value_head": plan.value_head,
            "page_size": max(plan.page_size, 1) if plan.is_paged else None,
            "is_capped": plan.cap is not None,
            "compute_dtype": triton_dtype(plan.compute_dtype),
            "operand_dtype": triton_dtype(plan.operand_dtype),
        }
        key, value = (
            find_cache_decoder(format) if isinstance(format, CacheFormat) else find_decoder(format)
            for format in (plan.key_format, plan.value_format)
        )
        return cls(key, value, **{name: tl.constexpr(value) for name, value in facts.items()})
