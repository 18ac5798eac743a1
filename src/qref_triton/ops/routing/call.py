"""`route` as callers see it: checks and transfers."""

from typing import Any

import numpy as np

from qref.arguments.routing import check_lookup, plan_route
from qref.config import Router
from qref.launch.rows import next_power_of_two, output_pair
from qref.launch.steps import RouteSteps, route_counts, route_numbers
from qref_triton.ops.routing.kernels import route_kernel
from qref_triton.runtime import arrays
from qref_triton.runtime.rows import RowLaunch, source, target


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
    steps, (out_ids, out_weights) = RouteSteps.of(plan), output_pair(out)
    check_lookup(token_ids, table, router.experts)
    with arrays.working_on(stream):
        ids = target(out_ids, plan.shape, np.dtype(np.int32), router.top_k)
        weights = target(out_weights, plan.shape, plan.dtype, router.top_k)
        column = None if token_ids is None else arrays.as_tensor(token_ids, "token_ids")[..., None]
        operands = (
            source(logits, "logits", router.experts),
            source(bias, "bias", router.experts),
            source(column, "token_ids", 1),
            source(table, "table", router.top_k),
            source(expert_scale, "expert_scale", router.experts),
        )
        sizes = (0 if table is None else table.shape[0], *route_counts(plan))
        tiles = (max(next_power_of_two(count), 32) for count in (router.experts, router.top_k))
        arguments = (*operands, ids, weights, *sizes, *route_numbers(plan), steps, *tiles)
        RowLaunch(route_kernel, (plan.tokens,), arguments, warps=1).run()
        inputs = (logits, *given.values(), out_ids, out_weights)
        return (
            arrays.delivered(ids.data, out_ids, *inputs),
            arrays.delivered(weights.data, out_weights, *inputs),
        )
