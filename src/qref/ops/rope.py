"""Rotary position embedding. See `spec/rope.md`."""

import numpy as np

from qref.arguments.rope import RopePlan, RopeTable, check_positions, plan_rope
from qref.config import Rope
from qref.numerics import FLOAT32, Array, cast, sincos
from qref.numerics.polynomial import single
from qref.ops.rows import finished, require_host, rounded, row_slices


@np.errstate(all="ignore")
def rope(
    x: Array, positions: Array, rope: Rope | None = None, *, sequence_length: int | None = None
) -> Array:
    """Turn each pair of channels by its angle: [tokens, heads, head], [tokens] -> the same as x.

    A `Rope` with sections also takes positions [axes, tokens]. The dynamic and longrope schedules
    need `sequence_length`. Channels that do not turn are copied.
    """
    plan = plan_rope(x, positions, rope, sequence_length)
    require_host(x=x, positions=positions)
    check_positions(positions)
    out = np.array(x, order="C")
    turning = out[:, :, plan.start : plan.start + plan.width]
    for tokens in row_slices(len(x), x.shape[1] * plan.width):
        cos, sin = _tables(np.atleast_2d(positions)[:, tokens], plan.table)
        turned = _turn(cast(turning[tokens], FLOAT32), cos, sin, plan)
        turning[tokens] = finished(turned, plan.dtype)
    return out


def _tables(positions: Array, table: RopeTable) -> tuple[Array, Array]:
    """[axes, tokens] -> float32 cos and sin [tokens, 1, 2, pairs], for each member of each pair."""
    angles = positions.T[:, None, table.axes].astype(np.float32) * table.frequencies
    sin, cos = sincos(angles)
    return cos * single(table.cos_scale), sin * single(table.sin_scale)


def _turn(x: Array, cos: Array, sin: Array, plan: RopePlan) -> Array:
    """float32 [tokens, heads, width] -> the same. No product is fused with a sum.

    A pair (first, second) becomes (first, second) · cos + (-second, first) · sin.
    """
    tokens, heads, width = x.shape
    if plan.rope.pairing == "half":
        first, second = x[..., : width // 2], x[..., width // 2 :]
    else:
        first, second = x[..., 0::2], x[..., 1::2]

    table_dtype = FLOAT32 if plan.rope.casts == "once" else plan.dtype
    product_dtype = plan.dtype if plan.rope.casts == "stepwise" else FLOAT32
    along = np.stack([first, second], axis=2) * rounded(cos, table_dtype)
    across = np.stack([-second, first], axis=2) * rounded(sin, table_dtype)
    turned = rounded(along, product_dtype) + rounded(across, product_dtype)

    # `turned` is [tokens, heads, 2, pairs]: the order of "half", where "adjacent_to_half" stays.
    if plan.rope.pairing == "adjacent":
        turned = turned.swapaxes(2, 3)
    return np.reshape(turned, (tokens, heads, width))
