"""The arrays of a checked call of `attention` as the kernels take them, and its launches."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from qref.arguments.attention import AttentionPlan
from qref.errors import QrefError, UnsupportedError
from qref.formats import CacheFormat, QTensor, RowFormat
from qref.launch import Device, ceil_div
from qref.launch.attention import segments, splits_keys
from qref_triton.ops.attention.kernels import attention_kernel, merging_kernel
from qref_triton.ops.attention.ladder import Rung, Tile, columns
from qref_triton.runtime import arrays
from qref_triton.runtime.caches import CacheArrays, cache_arrays, codes_dtype
from qref_triton.runtime.launch import Aligned, Launch
from qref_triton.runtime.weights import row_weights, stored_dtype
from qref_triton.runtime.workspace import Layout, Views

_MERGED_COLUMNS = 128
_MERGED_AT_ONCE = 8


class Cache(NamedTuple):
    """`rows` is [pages, page_size, kv_heads, a head's bytes or, in a plain format, its numbers]."""

    rows: torch.Tensor
    codebook: torch.Tensor | None = None

    def arguments(self) -> tuple[Any, ...]:
        return *_strided(self.rows), self.codebook


class RotatedCache(NamedTuple):
    """Its rows go by number, so strides count rows."""

    parts: CacheArrays
    page_size: int
    kv_heads: int

    def arguments(self) -> tuple[Any, ...]:
        return 0, self.page_size * self.kv_heads, self.kv_heads, 1, tuple(self.parts)


def _of_arrays(parts: CacheArrays, size: int, plan: AttentionPlan) -> Cache | RotatedCache:
    if parts.codes.itemsize > 1:
        return RotatedCache(parts, plan.page_size, plan.kv_heads)
    return Cache(parts.codes.view(plan.pages, plan.page_size, plan.kv_heads, size), parts.scales)


def device_cache(
    name: str, cache: Any, format: RowFormat | CacheFormat, plan: AttentionPlan
) -> Cache | RotatedCache:
    if isinstance(format, CacheFormat):
        return _of_arrays(cache_arrays(cache), cache.width, plan)
    if isinstance(cache, QTensor):
        if format.header_bytes:
            cause = f"a row of {format} has a header, which only a weight may have in Triton"
            raise UnsupportedError(*cache.error(cause).args)
        rows, codebook, _ = row_weights(cache)
        shape = (plan.pages, plan.page_size, plan.kv_heads, rows.shape[1])
        return Cache(rows.view(shape), codebook)
    rows = device_input(name, cache).view(stored_dtype(format))
    return Cache(rows[None] if rows.ndim == 3 else rows)


def device_input(name: str, array: Any) -> torch.Tensor:
    """An input with any strides but the last. One that is on the device is never copied."""
    tensor = arrays.as_tensor(array, name)
    if tensor.stride(-1) != 1 and tensor.shape[-1] > 1 and tensor.numel():
        raise QrefError(f"{name} needs a contiguous last axis, not strides {list(tensor.stride())}")
    return tensor


def partials(plan: AttentionPlan, device: Device) -> Layout:
    """The scratch: nothing, unless each segment has programs of its own."""
    if not splits_keys(plan, device):
        return {}
    rows = (segments(plan), plan.tokens, plan.heads)
    return {
        "weighted": ((*rows, plan.value_head), torch.float32),
        "statistics": ((*rows, 2), torch.float32),
    }


@dataclass(frozen=True)
class Schedule:
    plan: AttentionPlan
    q: torch.Tensor
    k: Cache | RotatedCache
    v: Cache | RotatedCache
    out: torch.Tensor
    scratch: Views
    query_starts: torch.Tensor | None = None
    key_lengths: torch.Tensor | None = None
    page_table: torch.Tensor | None = None
    sinks: torch.Tensor | None = None

    @classmethod
    def without_memory(cls, plan: AttentionPlan, device: Device) -> "Schedule":
        """The call on contiguous arrays, good for compiling but not for running."""

        def array(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
            return torch.empty(shape, dtype=dtype, device="meta")

        def cache(format: RowFormat | CacheFormat, size: int) -> Cache | RotatedCache:
            if isinstance(format, CacheFormat):
                count = plan.pages * plan.page_size * plan.kv_heads * size
                _, *others = (getattr(torch, part.type) for part in format.fields + format.shared)
                scales = array((1,), others[0]) if others else None
                codes = array((count,), codes_dtype(format))
                return _of_arrays(CacheArrays(codes, scales), size, plan)
            dtype = stored_dtype(format)
            row = format.row_bytes(size) // dtype.itemsize
            rows = array((plan.pages, plan.page_size, plan.kv_heads, row), dtype)
            return Cache(rows, array((1,), torch.uint8) if format.codebook else None)

        return cls(
            plan,
            array((plan.tokens, plan.heads, plan.head), arrays.torch_dtype(plan.q_dtype)),
            cache(plan.key_format, plan.head),
            cache(plan.value_format, plan.value_head),
            array(plan.shape, arrays.torch_dtype(plan.dtype)),
            {name: array(*entry) for name, entry in partials(plan, device).items()},
            page_table=array((1, 1), torch.int32) if plan.is_paged else None,
        )

    def launches(self, rung: Rung) -> list[Launch]:
        return [self.attending(rung), self._merging()] if self.scratch else [self.attending(rung)]

    def attending(self, rung: Rung) -> Launch:
        plan, tile = self.plan, Tile.of(rung, self.plan)
        row_tiles = plan.tokens * plan.group // rung.rows + plan.sequences
        blocks = (
            plan.kv_heads * ceil_div(plan.value_head, columns(rung, plan)),
            row_tiles,
            segments(plan) if self.scratch else 1,
        )
        table_stride = 0 if self.page_table is None else self.page_table.stride(0)
        arguments = (
            *(*_strided(self.q), *self.k.arguments(), *self.v.arguments()),
            *(self.query_starts, self.key_lengths, self.page_table, table_stride),
            None if self.scratch else self.sinks,
            *(Aligned(self.scratch.get("weighted", self.out)), self.scratch.get("statistics")),
            *(row_tiles, plan.tokens, plan.heads, plan.group),
            *(plan.sequences, plan.pages, plan.capacity),
            *(plan.before, plan.after, plan.factor, plan.cap or 0.0, tile),
        )
        return Launch(attention_kernel, blocks, arguments, rung.warps, rung.stages)

    def _merging(self) -> Launch:
        plan = self.plan
        rows = plan.tokens * plan.heads
        arguments = (
            *(self.scratch["weighted"], self.scratch["statistics"], self.sinks, self.out),
            *(segments(plan), rows, plan.heads, plan.value_head, _MERGED_COLUMNS, _MERGED_AT_ONCE),
        )
        return Launch(merging_kernel, (rows, ceil_div(plan.value_head, _MERGED_COLUMNS)), arguments)


def _strided(array: torch.Tensor) -> tuple[Aligned, ...]:
    """A kernel's pointer, and the stride of every axis but the last."""
    return Aligned(array), *map(Aligned, array.stride()[:-1])
