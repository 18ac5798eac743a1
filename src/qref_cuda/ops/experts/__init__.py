"""The expert layer: matmul's kernels over routed tiles, an activation, and an ordered sum."""

from typing import Any

import numpy as np

from qref.arguments.experts import plan_experts
from qref.arguments.routing import check_indices
from qref.config import Glu
from qref.formats.bank import ExpertBank
from qref.numerics.dots import Arithmetic
from qref_cuda.ops.experts.layer import ExpertLayer
from qref_cuda.ops.experts.schedule import schedule
from qref_cuda.ops.matmul import require_arithmetic
from qref_cuda.ops.matmul.operands import cut
from qref_cuda.runtime.call import device


def experts(
    x: Any,
    ids: Any,
    weights: Any,
    bank: ExpertBank,
    glu: Glu | None = None,
    *,
    weight_input: bool = False,
    shared: ExpertBank | None = None,
    shared_glu: Glu | None = None,
    shared_logits: Any = None,
    arithmetic: Arithmetic = "ieee",
    compute_dtype: object = None,
    dtype: object = None,
    out: Any = None,
    stream: Any = None,
    workspace: Any = None,
) -> Any:
    """See `qref.experts` and `qref.backend.Backend`."""
    plan = plan_experts(
        x, ids, weights, bank, glu, weight_input=weight_input,
        shared=shared, shared_glu=shared_glu, shared_logits=shared_logits,
        arithmetic=arithmetic, compute_dtype=compute_dtype, dtype=dtype,
    )  # fmt: skip
    require_arithmetic(plan.routed.products["down"].arithmetic)
    if isinstance(ids, np.ndarray):
        check_indices("ids", ids, plan.experts, "experts")
    chosen = schedule(plan, device())
    layer = ExpertLayer(chosen, x, ids, weights, shared_logits, out, stream, workspace)
    for tokens in cut(plan.tokens if plan.hidden else 0, chosen.tokens):
        layer.run(tokens)
    return layer.call.result()


def experts_workspace(
    x: Any,
    ids: Any,
    weights: Any,
    bank: ExpertBank,
    glu: Glu | None = None,
    *,
    weight_input: bool = False,
    shared: ExpertBank | None = None,
    shared_glu: Glu | None = None,
    shared_logits: Any = None,
    arithmetic: Arithmetic = "ieee",
    compute_dtype: object = None,
    dtype: object = None,
) -> int:
    """How many bytes of `workspace` are enough for that call of `experts`."""
    plan = plan_experts(
        x, ids, weights, bank, glu, weight_input=weight_input,
        shared=shared, shared_glu=shared_glu, shared_logits=shared_logits,
        arithmetic=arithmetic, compute_dtype=compute_dtype, dtype=dtype,
    )  # fmt: skip
    return schedule(plan, device()).scratch_bytes
