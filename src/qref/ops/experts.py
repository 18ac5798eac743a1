"""The expert layer: each token through its chosen MLPs, added in order. See `spec/experts.md`."""

import numpy as np

from qref.arguments.experts import BankPlan, ExpertsPlan, plan_experts
from qref.arguments.routing import check_indices
from qref.config import Glu
from qref.formats.bank import ExpertBank
from qref.formats.tensor import select
from qref.numerics import FLOAT32, Array, cast, sigmoid
from qref.numerics.dots import Arithmetic
from qref.ops import activation
from qref.ops.matmul import matmul
from qref.ops.rows import finished, require_host

# Results wait for their turn in the sum, so tokens go by slices that hold 64 MiB of them.
_SLICE_RESULTS = 2**24


@np.errstate(all="ignore")
def experts(
    x: Array,
    ids: Array,
    weights: Array,
    bank: ExpertBank,
    glu: Glu | None = None,
    *,
    weight_input: bool = False,
    shared: ExpertBank | None = None,
    shared_glu: Glu | None = None,
    shared_logits: Array | None = None,
    arithmetic: Arithmetic = "ieee",
    compute_dtype: object = None,
    dtype: object = None,
) -> Array:
    """[..., hidden] with `route`'s two [..., k] -> [..., hidden], in `dtype` or else in x's.

    A weight multiplies its expert's result, or with `weight_input` its input. Every token also
    passes through `shared`, whose result is multiplied by the sigmoid of `shared_logits` [..., 1].
    `arithmetic` and `compute_dtype` are those of `matmul`.
    """
    plan = plan_experts(
        x,
        ids,
        weights,
        bank,
        glu,
        weight_input=weight_input,
        shared=shared,
        shared_glu=shared_glu,
        shared_logits=shared_logits,
        arithmetic=arithmetic,
        compute_dtype=compute_dtype,
        dtype=dtype,
    )
    require_host(x=x, ids=ids, weights=weights, shared_logits=shared_logits)
    check_indices("ids", ids, plan.experts, "experts")
    x = np.asarray(x).reshape(plan.tokens, plan.hidden)
    ids, weights = (np.asarray(each).reshape(plan.tokens, plan.top_k) for each in (ids, weights))

    out = np.empty(x.shape, plan.dtype)
    step = max(_SLICE_RESULTS // max(plan.top_k * plan.hidden, 1), 1)
    for start in range(0, plan.tokens, step):
        rows = slice(start, start + step)
        total = _routed(x[rows], ids[rows], cast(weights[rows], FLOAT32), plan)
        if plan.shared is not None:
            result = _expert(x[rows], plan.shared, 0)
            if shared_logits is not None:
                result = result * sigmoid(shared_logits.reshape(-1, 1)[rows])
            total = total + result
        out[rows] = finished(total, plan.dtype)
    return out.reshape(plan.shape)


def _routed(x: Array, ids: Array, weights: Array, plan: ExpertsPlan) -> Array:
    """[tokens, hidden], [tokens, k] twice -> float32 [tokens, hidden]."""
    results = np.empty((*ids.shape, plan.hidden), np.float32)
    for expert in np.unique(ids).tolist():
        tokens, slots = np.nonzero(ids == expert)
        weight = weights[tokens, slots, None]
        if plan.weight_input:
            weighted = finished(cast(x[tokens], FLOAT32) * weight, x.dtype)
            results[tokens, slots] = _expert(weighted, plan.routed, expert)
        else:
            results[tokens, slots] = _expert(x[tokens], plan.routed, expert) * weight

    total = np.zeros(x.shape, np.float32)
    for slot in range(plan.top_k):  # in the token's order, whatever order the experts ran in
        total = total + results[:, slot]
    return total


def _expert(x: Array, plan: BankPlan, expert: int) -> Array:
    """One MLP: [rows, hidden] -> float32 [rows, hidden]. What lies between has x's type."""
    *first, _ = plan.bank.names
    sides = [_project(x, plan, name, expert) for name in first]
    if plan.bank.gate_up is not None:
        (both,) = sides
        sides = [both[:, 0::2], both[:, 1::2]] if plan.bank.interleaved else np.split(both, 2, 1)
    inner = activation.glu(sides[0], sides[1] if len(sides) == 2 else None, plan.glu.glu)
    return _project(inner, plan, "down", expert)


def _project(x: Array, plan: BankPlan, name: str, expert: int) -> Array:
    """x times one expert's rows of a weight, plus its bias."""
    product, (_, bias) = plan.products[name], plan.bank.projection(name)
    rows = slice(expert * product.columns, (expert + 1) * product.columns)
    return matmul(
        x,
        select(product.parts[0].tensor, rows),
        bias=None if bias is None else bias.reshape(-1)[rows],
        arithmetic=product.arithmetic,
        compute_dtype=None if product.arithmetic == "int8" else product.compute_dtype,
        dtype=product.dtype,
    )
