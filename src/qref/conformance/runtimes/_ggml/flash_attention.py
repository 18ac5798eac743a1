"""`attention`, as one `flash_attn_ext` for each sequence."""

import math
from typing import Any

import numpy as np

from qref.arguments.attention import AttentionPlan, batch_layout, plan_attention
from qref.config import Attention
from qref.conformance.runtimes._ggml.graph import PRECISION_F32, Graph, Tensor, type_of
from qref.errors import UnsupportedError
from qref.formats import BlockFormat, QTensor, RowFormat
from qref.formats.tensor import host_bytes
from qref.integers import ceil_div, round_up
from qref.numerics import BFLOAT16, FLOAT16, Array

_PADDING = 256  # llama.cpp shows its kernels a multiple of this many slots, and masks the rest


def attention(
    graph: Graph, q: Array, k: Any, v: Any, attention: Attention | None = None, **options: Any
) -> Array:
    plan, attention = plan_attention(q, k, v, attention, **options), attention or Attention()
    starts, lengths = batch_layout(plan, options.get("query_starts"), options.get("key_lengths"))
    table = options.get("page_table", np.arange(plan.sequences)[:, None])
    _check(graph, plan, np.diff(starts))
    scale, cap = attention.scale or 1 / math.sqrt(plan.head), attention.softcap or 0

    outputs = []
    for first, end, length, pages in zip(starts[:-1], starts[1:], lengths, table, strict=True):
        if first == end:
            continue
        # ggml has no pages. It gets whole ones, end to end, from the first that a query sees.
        positions = np.arange(length - (end - first), length)
        first_page = max(positions[0] - plan.before, 0) // plan.page_size
        seen = pages[first_page : ceil_div(length, plan.page_size)]
        slots = round_up(max(len(seen) * plan.page_size, 1), _PADDING)
        keys = first_page * plan.page_size + np.arange(slots)
        ahead = keys - positions[:, None]
        visible = (keys < length) & (-plan.before <= ahead) & (ahead <= plan.after)

        inputs = (
            graph.floats(q[first:end]),
            _slots(graph, plan, k, plan.key_format, seen, slots),
            _slots(graph, plan, v, plan.value_format, seen, slots),
        )
        heads_first = (graph.permute(each, 0, 2, 1, 3) for each in inputs)
        mask = graph.array(np.where(visible, 0, -np.inf).astype(FLOAT16))
        out = graph.flash_attn_ext(*heads_first, mask, scale, 0, cap)
        graph.ggml.prec_set_acc(out, PRECISION_F32)
        if (sinks := options.get("sinks")) is not None:
            graph.ggml.flash_attn_ext_add_sinks(out, graph.floats(sinks))
        outputs.append((graph.to(out, plan.dtype), (int(end - first), *plan.shape[1:])))

    if not outputs:
        raise UnsupportedError("batches without a query")
    graph.run(*(out for out, _ in outputs))
    return np.concatenate([graph.read(out, shape) for out, shape in outputs])


def _check(graph: Graph, plan: AttentionPlan, counts: Array) -> None:
    """The CPU works in float32 and a GPU in float16. The keys' type can round queries further."""
    for format in (plan.key_format, plan.value_format):
        type_of(graph.ggml, format)
    if graph.backend.is_cpu != (plan.arithmetic == "ieee"):
        raise UnsupportedError("arithmetics that it lacks for attention")
    # On a GPU only the kernel for one or two queries does this, and only for these heads.
    in_8_bits = graph.backend.is_cpu or (plan.head % 64 == 0 and np.isin(counts, (1, 2)).any())
    if isinstance(plan.key_format, BlockFormat) and in_8_bits:
        raise UnsupportedError("quantized keys, for which it quantizes the queries too")
    if graph.backend.is_cpu and plan.key_format.name == "bf16" and plan.q_dtype != BFLOAT16:
        raise UnsupportedError("bfloat16 keys, for which it rounds the queries too")


def _slots(
    graph: Graph, plan: AttentionPlan, cache: Any, format: Any, pages: Array, slots: int
) -> Tensor:
    """[slots, kv_heads, head]: some pages of a cache, and then zeros, as in a cleared one."""
    assert isinstance(format, RowFormat)
    stored = host_bytes(cache) if isinstance(cache, QTensor) else cache.copy().view(np.uint8)
    row_bytes = format.row_bytes(cache.shape[-1])
    chosen = stored.reshape(plan.pages, -1)[pages].reshape(-1, row_bytes)
    padded = np.pad(chosen, ((0, slots * plan.kv_heads - len(chosen)), (0, 0)))
    return graph.weight(QTensor(format, (slots, plan.kv_heads, cache.shape[-1]), {"data": padded}))
