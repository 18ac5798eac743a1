"""From logits to experts and weights."""

from dataclasses import replace
from typing import Any

import numpy as np

from qref.arguments.routing import check_lookup, plan_route
from qref.config import Router
from qref.launch import ceil_div
from qref.launch.rows import next_power_of_two, output_pair
from qref.launch.steps import RouteSteps, route_counts, route_numbers
from qref_cuda.ops.rows import RowCall, Rows, number_words, row_words
from qref_cuda.runtime.compiler import Kernel
from qref_cuda.runtime.spelling import struct_literal

_WARPS = 4  # tokens of a block


def route(
    logits: Any,
    router: Router,
    bias: Any = None,
    token_ids: Any = None,
    *,
    table: Any = None,
    expert_scale: Any = None,
    dtype: object = None,
    out: Any = None,
    stream: Any = None,
) -> tuple[Any, Any]:
    """See `qref.route` and `qref.backend.Backend`."""
    given = {"bias": bias, "token_ids": token_ids, "table": table, "expert_scale": expert_scale}
    plan = plan_route(logits, router, **given, dtype=dtype)
    steps, outs = RouteSteps.of(plan), output_pair(out)
    check_lookup(token_ids, table, router.experts)
    call = RowCall([logits, *given.values()], outs, stream)
    inputs = [
        call.source(logits, "logits", router.experts),
        call.source(bias, "bias", router.experts),
        _column(call, token_ids, "token_ids"),
        call.source(table, "table", router.top_k),
        call.source(expert_scale, "expert_scale", router.experts),
    ]
    ids = call.target(outs[0], plan.shape, np.dtype(np.int32), router.top_k)
    weights = call.target(outs[1], plan.shape, plan.dtype, router.top_k)

    types = (rows.type for rows in (*inputs, weights))
    per_lane = (next_power_of_two(ceil_div(n, 32)) for n in (router.experts, router.top_k))
    sizes = (plan.tokens, 0 if table is None else table.shape[0], *route_counts(plan))
    variant: tuple[str | int, ...] = (struct_literal(steps), *types, *per_lane, _WARPS)
    call.launch(
        Kernel("ops/routing.cu", "route_tokens", variant),
        (ceil_div(plan.tokens, _WARPS), 1),
        (32, _WARPS),
        (*row_words([*inputs, ids, weights]), *sizes, *number_words(*route_numbers(plan))),
    )
    chosen, weighted = call.results()
    return chosen, weighted


def _column(call: RowCall, array: Any, what: str) -> Rows:
    """Each value as a row of its own. A single token's id has no axis at all."""
    if array is None:
        return Rows()
    seen = call.read(array, what)
    return Rows.of(seen if seen.shape else replace(seen, shape=(1,)), what, 1)
