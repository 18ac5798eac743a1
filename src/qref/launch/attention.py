"""What attention's ladders have in common, whichever backend supplies the rungs.

A *row* is a token with one query head. The rows of a sequence that share a KV head are numbered
token by token, and a block takes a run of them, so that it reads each key once for all.
"""

from dataclasses import replace

import numpy as np

from qref.arguments.attention import MAX_HEAD, SEGMENT, AttentionPlan, plan_attention
from qref.errors import QrefError
from qref.formats import CacheFormat, find_format, find_row_format
from qref.integers import ceil_div
from qref.launch.device import Device

MAX_WORKSPACE = 2**27

# Typical calls, for showing a ladder: the sequences, and the new tokens and the keys of each.
JOBS = {"prefill": (1, 4096, 4096), "decode": (8, 1, 32768)}


def rows_each(plan: AttentionPlan) -> int:
    """The rows of an average sequence and KV head. The real counts may be on the device."""
    return ceil_div(plan.tokens, max(plan.sequences, 1)) * plan.group


def segments(plan: AttentionPlan) -> int:
    """The most segments that a sequence can have."""
    return ceil_div(plan.capacity, SEGMENT)


def partial_bytes(plan: AttentionPlan) -> int:
    """Room for each row's maximum, weight and weighted values from each segment, in float32."""
    return 4 * segments(plan) * plan.tokens * plan.heads * (plan.value_head + 2)


def splits_keys(plan: AttentionPlan, device: Device) -> bool:
    """Whether each segment gets a block of its own, because rows alone would leave the GPU idle."""
    # Tiles of 64 rows would give each multiprocessor under 8 blocks, and a sequence has few rows.
    blocks = plan.sequences * plan.kv_heads * ceil_div(rows_each(plan), 64)
    is_starved = blocks < 8 * device.multiprocessors and rows_each(plan) <= 128
    return is_starved and segments(plan) > 1 and partial_bytes(plan) <= MAX_WORKSPACE


def example_plan(
    job: str, head: int, value_head: int, cache: str, arithmetic: str
) -> AttentionPlan:
    """One of `JOBS`, with float16 queries, 32 heads and 8 KV heads in the format `cache`."""
    named = find_format(cache)
    format = named if isinstance(named, CacheFormat) else find_row_format(named)
    for size in (head, value_head):
        if not 0 < size <= MAX_HEAD:
            raise QrefError(f"a head has 1 to {MAX_HEAD} channels, not {size}")
        if size % format.block_size:
            raise QrefError(f"a head of {size} is no whole number of blocks of {format}")
    sequences, tokens, keys = JOBS[job]
    shapes = (sequences * tokens, 32, head), *((sequences, keys, 8, n) for n in (head, value_head))
    q, k, v = (np.broadcast_to(np.float16(0), shape) for shape in shapes)
    plan = plan_attention(q, k, v, arithmetic=arithmetic)
    return replace(plan, key_format=format, value_format=format)


def own_tensor_core(device: Device) -> str:
    """The arithmetic that cards of this architecture are expected to follow."""
    return {7: "sm75", 8: "sm80", 9: "sm90"}.get(device.arch // 10, "sm100")
