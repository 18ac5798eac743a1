"""Attention: one launch of attend.cu, and one of merge.cu if the segments are summed apart."""

from typing import Any

from qref.arguments.attention import AttentionPlan, check_indices, plan_attention
from qref.config import Attention
from qref.formats import QTensor
from qref.launch import Device, ceil_div
from qref.launch.attention import partial_bytes, segments, splits_keys
from qref.numerics.dots import Arithmetic
from qref_cuda.ops.attention.arguments import Cache, Heads, batch_words
from qref_cuda.ops.attention.ladder import rung_for
from qref_cuda.ops.matmul import require_arithmetic
from qref_cuda.ops.rows import number_words
from qref_cuda.runtime.call import Call, device
from qref_cuda.runtime.compiler import Kernel

_MERGE_THREADS = 64
MERGE_KERNEL = Kernel("ops/attention/merge.cu", "merge_segments", (_MERGE_THREADS,))


def attention(
    q: Any,
    k: Any,
    v: Any,
    attention: Attention | None = None,
    *,
    query_starts: Any = None,
    key_lengths: Any = None,
    page_table: Any = None,
    sinks: Any = None,
    arithmetic: Arithmetic = "ieee",
    compute_dtype: object = None,
    dtype: object = None,
    out: Any = None,
    stream: Any = None,
    workspace: Any = None,
) -> Any:
    """See `qref.attention` and `qref.backend.Backend`."""
    indices = {"query_starts": query_starts, "key_lengths": key_lengths, "page_table": page_table}
    types = {"arithmetic": arithmetic, "compute_dtype": compute_dtype, "dtype": dtype}
    plan = plan_attention(q, k, v, attention, sinks=sinks, **indices, **types)
    check_indices(plan, **indices)
    require_arithmetic(plan.arithmetic)
    call = Call([q, *_arrays(k), *_arrays(v), sinks, *indices.values()], out, stream)
    rung = rung_for(plan, call.device)
    result = Heads.of(call.output(plan.shape, plan.dtype), "out")
    if not plan.tokens:
        return call.result()

    queries, sink_scores = Heads.of(call.read(q, "q"), "q"), Heads.of_sinks(call, sinks)
    keys, values = Cache.of(call, plan, k, "k"), Cache.of(call, plan, v, "v")
    q_is_copied = plan.q_dtype == plan.operand_dtype and queries.is_regular()
    regular = keys.is_regular(plan.key_format) and values.is_regular(plan.value_format)
    scratch_bytes = _scratch_bytes(plan, call.device)
    scratch = call.scratch(scratch_bytes, workspace) if scratch_bytes else 0
    partials = (scratch, plan.heads, segments(plan), plan.value_head)

    slices = ceil_div(plan.value_head, rung.tiling(plan).width)
    runs = plan.tokens * plan.group // rung.rows + plan.sequences  # see Batch::first_block
    call.launch(
        rung.kernel(plan, regular),
        (slices * plan.kv_heads * (segments(plan) if scratch else 1), runs),
        (32 * rung.warps, 1),
        (
            *(slices, plan.kv_heads, runs, *batch_words(call, plan, indices)),
            *(*queries, q_is_copied, *keys.words, *values.words, *sink_scores),
            *(*number_words(plan.factor, plan.cap or 0), *partials, *result),
        ),
        rung.shared_bytes(plan),
    )
    if scratch:
        blocks = (plan.tokens * plan.heads, ceil_div(plan.value_head, _MERGE_THREADS))
        call.launch(MERGE_KERNEL, blocks, (_MERGE_THREADS, 1), (*partials, *sink_scores, *result))
    return call.result()


def attention_workspace(
    q: Any,
    k: Any,
    v: Any,
    attention: Attention | None = None,
    *,
    query_starts: Any = None,
    key_lengths: Any = None,
    page_table: Any = None,
    sinks: Any = None,
    arithmetic: Arithmetic = "ieee",
    compute_dtype: object = None,
    dtype: object = None,
) -> int:
    """How many bytes of `workspace` are enough for this call of `attention`."""
    indices = {"query_starts": query_starts, "key_lengths": key_lengths, "page_table": page_table}
    types = {"arithmetic": arithmetic, "compute_dtype": compute_dtype, "dtype": dtype}
    plan = plan_attention(q, k, v, attention, sinks=sinks, **indices, **types)
    return _scratch_bytes(plan, device())


def _scratch_bytes(plan: AttentionPlan, found: Device) -> int:
    return partial_bytes(plan) if splits_keys(plan, found) else 0


def _arrays(cache: Any) -> list[Any]:
    return list(cache.parts.values()) if isinstance(cache, QTensor) else [cache]
