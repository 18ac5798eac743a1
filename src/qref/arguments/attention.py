"""The arguments of `attention`, and the constants that fix its order.

`plan_attention` reads only shapes and dtypes, so the arrays may be on any device.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from qref.arguments.arrays import (
    constant,
    convention,
    float_array,
    index_array,
    result_dtype,
    shape_of,
)
from qref.arguments.matmul import checked_compute_dtype, plain_format
from qref.config import Attention
from qref.errors import QrefError, UnsupportedError
from qref.formats import CacheFormat, QTensor, RowFormat
from qref.numerics import FLOAT32, TENSOR_CORES, Array, TensorCore, as_dtype
from qref.numerics.dots import Arithmetic, find_arithmetic
from qref.numerics.dtypes import DType

# Keys are cut into segments, and those into steps. Both are counted from position 0 of a sequence,
# so that no window, page or chunk can move them.
STEP = 64  # the running maximum is updated once a step
SEGMENT = 1024  # a segment's sums start from zero, so that segments can be summed in parallel

# Maxima start here and not at -infinity, so that a score less its maximum is never inf - inf.
LOWEST = float(np.finfo(np.float32).min)
LOG2_E = math.log2(math.e)

MAX_HEAD = 576
MAX_LENGTH = 2**30  # of tokens and of a sequence's slots: any sum of two positions fits int32


@dataclass(frozen=True)
class AttentionPlan:
    """A checked call. It holds no array, so equal calls have equal plans.

    q is [tokens, heads, head], k is [pages, page_size, kv_heads, head], and v is the same with
    `value_head` last. The query at position p sees the keys from p - `before` to p + `after`.
    """

    arithmetic: Arithmetic  # "ieee" or a TensorCore
    q_dtype: DType
    key_format: RowFormat | CacheFormat
    value_format: RowFormat | CacheFormat
    compute_dtype: DType  # what keys and values are decoded to
    dtype: DType
    tokens: int
    heads: int
    kv_heads: int
    head: int
    value_head: int
    sequences: int
    pages: int
    page_size: int
    capacity: int  # the most keys that a sequence can have
    is_paged: bool  # without a page table, sequence i has page i
    before: int
    after: int
    # Two float32 constants. A score, in base 2, is dot * factor or else tanh(dot * factor) * cap.
    factor: float
    cap: float | None

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.tokens, self.heads, self.value_head

    @property
    def group(self) -> int:
        """How many neighbouring query heads share a KV head."""
        return self.heads // self.kv_heads

    @property
    def operand_dtype(self) -> DType:
        """What queries and softmax weights are rounded to."""
        return self.compute_dtype if isinstance(self.arithmetic, TensorCore) else FLOAT32


def plan_attention(
    q: Any,
    k: Any,
    v: Any,
    attention: object = None,
    *,
    query_starts: Any = None,
    key_lengths: Any = None,
    page_table: Any = None,
    sinks: Any = None,
    arithmetic: object = "ieee",
    compute_dtype: object = None,
    dtype: object = None,
) -> AttentionPlan:
    """Check the arguments of `qref.attention`, and fill in its defaults."""
    attention = convention(attention, Attention)
    found = find_arithmetic(arithmetic)
    if found in ("int8", TENSOR_CORES["sm90-fp8"]):
        raise QrefError(f"attention has no {found}: it takes ieee or a 16-bit tensor core")
    q_shape, q_dtype = float_array("q", q)
    (k_shape, key_format), (v_shape, value_format) = _cache("k", k), _cache("v", v)
    _check_shapes(q_shape, k_shape, v_shape)
    tokens, heads, head = q_shape
    pages, page_size, kv_heads, _ = (1, *k_shape)[-4:]
    sequences, pages_each = (pages, 1) if page_table is None else _table_shape(page_table)
    if max(tokens, pages_each * page_size) > MAX_LENGTH:
        raise QrefError("attention has a limit of 2^30 tokens, and of 2^30 slots for a sequence")
    _check_batch(tokens, sequences, query_starts, key_lengths)
    if sinks is not None and float_array("sinks", sinks)[0] != (heads,):
        raise QrefError(f"sinks must have shape [{heads}], one a head, not {list(sinks.shape)}")
    reach = min(attention.window or MAX_LENGTH, MAX_LENGTH) - 1
    factor, cap = _score_constants(attention, head)
    return AttentionPlan(
        arithmetic=found,
        q_dtype=q_dtype,
        key_format=key_format,
        value_format=value_format,
        compute_dtype=checked_compute_dtype(found, "q", q_dtype, compute_dtype),
        dtype=result_dtype(dtype, q_dtype),
        tokens=tokens,
        heads=heads,
        kv_heads=kv_heads,
        head=head,
        value_head=v_shape[-1],
        sequences=sequences,
        pages=pages,
        page_size=page_size,
        capacity=pages_each * page_size,
        is_paged=page_table is not None,
        before=reach,
        after=0 if attention.causal else reach,
        factor=factor,
        cap=cap,
    )


def batch_layout(plan: AttentionPlan, query_starts: Any, key_lengths: Any) -> tuple[Array, Array]:
    """Host `query_starts` [sequences + 1] and `key_lengths` [sequences] as int64, or defaults."""
    if query_starts is None:
        query_starts = np.arange(plan.sequences + 1) * (plan.tokens // max(plan.sequences, 1))
    if key_lengths is None:
        key_lengths = np.full(plan.sequences, plan.capacity)
    return np.asarray(query_starts, np.int64), np.asarray(key_lengths, np.int64)


def check_indices(
    plan: AttentionPlan, query_starts: Any, key_lengths: Any, page_table: Any
) -> None:
    """Refuse bad values in whichever of the three arrays are on the host.

    `page_table` is checked only if none is on a device: the others say which pages a query sees.
    """
    if isinstance(query_starts, np.ndarray):
        falls = (query_starts[1:] < query_starts[:-1]).any()
        if query_starts[0] != 0 or query_starts[-1] != plan.tokens or falls:
            raise QrefError(
                f"query_starts must go from 0 to the {plan.tokens} tokens of q, and never fall"
            )
    if isinstance(key_lengths, np.ndarray):
        outside = key_lengths[(key_lengths < 0) | (key_lengths > plan.capacity)]
        if outside.size:
            raise QrefError(
                f"key_lengths holds {outside[0]}, and a sequence has {plan.capacity} slots"
            )
    given = [array for array in (query_starts, key_lengths) if array is not None]
    if all(isinstance(array, np.ndarray) for array in (*given, page_table)):
        _check_pages(plan, *batch_layout(plan, query_starts, key_lengths), page_table)


def _check_pages(plan: AttentionPlan, starts: Array, lengths: Array, page_table: Array) -> None:
    """Only a page that some query sees must be in the cache."""
    queries = np.diff(starts)
    first_seen = np.maximum(lengths - queries - plan.before, 0)[:, None]
    end_seen = np.where(queries > 0, lengths, 0)[:, None]
    page_starts = np.arange(page_table.shape[1]) * plan.page_size
    page_ends = page_starts + plan.page_size
    is_seen = np.maximum(page_starts, first_seen) < np.minimum(page_ends, end_seen)
    bad = np.argwhere(is_seen & ((page_table < 0) | (page_table >= plan.pages)))
    if len(bad):
        sequence, index = bad[0]
        raise QrefError(
            f"page_table[{sequence}, {index}] is {page_table[sequence, index]}, "
            f"and the cache has {plan.pages} pages"
        )


def _cache(name: str, cache: Any) -> tuple[tuple[int, ...], RowFormat | CacheFormat]:
    if isinstance(cache, QTensor):
        if not isinstance(cache.format, RowFormat | CacheFormat):
            raise UnsupportedError(f"{name} is {cache.format}, and a cache must be rows of blocks")
        shape, format = cache.shape, cache.format
    else:
        shape, format = shape_of(name, cache), plain_format(name, as_dtype(cache.dtype))
    if len(shape) not in (3, 4):
        raise QrefError(
            f"{name} must be [slots, kv_heads, head] or [pages, page_size, kv_heads, head], "
            f"not shape {list(shape)}"
        )
    return shape, format


def _check_shapes(q: tuple[int, ...], k: tuple[int, ...], v: tuple[int, ...]) -> None:
    if len(q) != 3:
        raise QrefError(f"q must be [tokens, heads, head], not shape {list(q)}")
    if k[:-1] != v[:-1]:
        raise QrefError(f"k has shape {list(k)} and v has {list(v)}: only the last axis may differ")
    if k[-1] != q[-1]:
        raise QrefError(f"q has heads of {q[-1]} channels, and k has heads of {k[-1]}")
    if not 0 < k[-2] <= q[1] or q[1] % k[-2]:
        raise QrefError(f"q's {q[1]} heads cannot be shared out evenly among k's {k[-2]}")
    for name, size in (("q", q[-1]), ("v", v[-1])):
        if not 0 < size <= MAX_HEAD:
            raise QrefError(f"{name} has heads of {size} channels: the limits are 1 and {MAX_HEAD}")


def _table_shape(page_table: Any) -> tuple[int, ...]:
    if len(shape := index_array("page_table", page_table)) != 2:
        raise QrefError(f"page_table must be [sequences, pages of each], not shape {list(shape)}")
    return shape


def _check_batch(tokens: int, sequences: int, query_starts: Any, key_lengths: Any) -> None:
    for name, array, length in (
        ("query_starts", query_starts, sequences + 1),
        ("key_lengths", key_lengths, sequences),
    ):
        if array is not None and index_array(name, array) != (length,):
            raise QrefError(
                f"{name} must have shape [{length}], not {list(array.shape)}: there is a sequence "
                "for each row of page_table or, without one, for each page of k"
            )
    if tokens and not sequences:
        raise QrefError(f"q has {tokens} tokens, and the cache has no sequence")
    if query_starts is None and tokens % max(sequences, 1):
        raise QrefError(
            f"q's {tokens} tokens cannot be shared out evenly among {sequences} sequences: "
            "query_starts must say whose they are"
        )


def _score_constants(attention: Attention, head: int) -> tuple[float, float | None]:
    """Each is worked out in float64 and rounded once."""
    scale, cap = attention.scale or 1 / math.sqrt(head), attention.softcap
    exact = [scale * LOG2_E] if cap is None else [scale / cap, cap * LOG2_E]
    if not all(2.0**-126 <= value <= -LOWEST for value in exact):
        raise QrefError(f"{attention} gives a factor outside the range of float32")
    return constant(exact[0]), None if cap is None else constant(exact[1])
