"""`experts` as callers see it: checks, transfers, and the cut into chunks of whole tokens."""

from typing import Any

import numpy as np
import torch

from qref.arguments.experts import ExpertsPlan, plan_experts
from qref.arguments.routing import check_indices
from qref.config import Glu
from qref.formats.bank import ExpertBank
from qref.numerics.dots import Arithmetic
from qref_triton.ops.experts.ladders import rung_for
from qref_triton.ops.experts.layer import ExpertLayer, Tokens
from qref_triton.ops.experts.scratch import chunk_layout, chunk_tokens, workspace_bytes
from qref_triton.ops.matmul.call import require_arithmetic
from qref_triton.runtime import arrays
from qref_triton.runtime.workspace import carved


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
    """See `qref.experts`. On the device, a bad id makes its token's row NaN."""
    plan = plan_experts(
        x, ids, weights, bank, glu, weight_input=weight_input,
        shared=shared, shared_glu=shared_glu, shared_logits=shared_logits,
        arithmetic=arithmetic, compute_dtype=compute_dtype, dtype=dtype,
    )  # fmt: skip
    if isinstance(ids, np.ndarray):
        check_indices("ids", ids, plan.experts, "experts")
    with arrays.working_on(stream):
        require_arithmetic(plan.routed.products["down"].arithmetic)
        result = arrays.output(out, plan.shape, plan.dtype)
        _run(plan, Tokens.of(plan, x, ids, weights, shared_logits, result), workspace)
        inputs = (x, ids, weights, shared_logits, *_arrays(bank), *_arrays(shared))
        return arrays.delivered(result, out, *inputs)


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
    """The bytes of `workspace` that `experts` needs: at most 512 MiB, or what one token does."""
    plan = plan_experts(
        x, ids, weights, bank, glu, weight_input=weight_input,
        shared=shared, shared_glu=shared_glu, shared_logits=shared_logits,
        arithmetic=arithmetic, compute_dtype=compute_dtype, dtype=dtype,
    )  # fmt: skip
    is_few = rung_for(plan).is_few
    return workspace_bytes(plan, is_few, chunk_tokens(plan, is_few))


def _run(plan: ExpertsPlan, tokens: Tokens, workspace: Any) -> None:
    layer = ExpertLayer(plan, rung_for(plan))
    is_few = layer.rung.is_few
    step = chunk_tokens(plan, is_few)
    memory = carved({"all": ((workspace_bytes(plan, is_few, step),), torch.uint8)}, workspace)
    for start in range(0, plan.tokens, step):
        chunk = tokens.take(slice(start, start + step))
        layer.run(chunk, carved(chunk_layout(plan, is_few, len(chunk.x)), memory["all"]))


def _arrays(bank: ExpertBank | None) -> list[Any]:
    return [] if bank is None else bank.arrays()
