"""What attention's ladders have in common, whichever backend supplies the rungs.

A *row* is a token with one query head. The rows of a sequence that share a KV head are numbered
token by token, and a block takes a run of them, so that it reads each key once for all.
"""

from qref.arguments.attention import SEGMENT, AttentionPlan
from qref.launch.device import Device
from qref.launch.grid import ceil_div

MAX_WORKSPACE = 2**27


def rows_each(plan: AttentionPlan) -> int:
    """The rows of an average sequence and KV head. The real counts may be on the device."""
    return ceil_div(plan.tokens, max(plan.sequences, 1)) * plan.group


def segments(plan: AttentionPlan) -> int:
    """The most that a sequence can have."""
    return ceil_div(plan.capacity, SEGMENT)


def partial_bytes(plan: AttentionPlan) -> int:
    """Room for each row's maximum, weight and weighted values from each segment, in float32."""
    return 4 * segments(plan) * plan.tokens * plan.heads * (plan.value_head + 2)


def splits_keys(plan: AttentionPlan, device: Device) -> bool:
    """Whether each segment gets a block of its own, because rows alone would leave the GPU idle."""
    blocks = plan.sequences * plan.kv_heads * ceil_div(rows_each(plan), 64)
    is_starved = blocks < 8 * device.multiprocessors and rows_each(plan) <= 128
    return is_starved and segments(plan) > 1 and partial_bytes(plan) <= MAX_WORKSPACE
