"""The expert layer: each token through its chosen MLPs, added in order. See `spec/experts.md`."""

import numpy as np

from qref.arguments.experts import BankPlan, ExpertsPlan, plan_experts
from qref.arguments.routing import check_indices
from qref.config import Glu
from qref.formats.bank import ExpertBank
from qref.formats.selection import select
from qref.numerics import FLOAT32, Array, cast, sigmoid
from qref.numerics.dots import Arithmetic
from qref.ops import activation
from qref.ops.matmul import matmul
from qref.ops.rows import cut, finished, require_host

# A token's k results are kept until all can be added, so tokens go by slices with 64 MiB of them.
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
    for rows in cut(range(plan.tokens), step):
        total = _routed(x[rows], ids[rows], cast(weights[rows], FLOAT32), plan)
        if plan.shared is not None:
            result = _expert(x[rows], plan.shared, 0)
            if shared_logits is not None:
                result = result * sigmoid(shared_logits.reshape(-1, 1)[rows])
            total = total + result
        out[rows] = finished(total, plan.dtype)
    return out.reshape(plan.shape)


def _routed(x: Array, ids: Array, weights: Array, plan: ExpertsPlan) -> Array:
    """The weighted sum of the chosen experts: [tokens, hidden], [tokens, k] twice -> float32."""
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
    """One MLP: [rows, hidden] -> float32 [rows, hidden]. Gate, up and their GLU have x's type."""
    gate, up = _gate_and_up(x, plan, expert)
    return _project(activation.glu(gate, up, plan.glu.glu), plan, "down", expert)


def _gate_and_up(x: Array, plan: BankPlan, expert: int) -> tuple[Array, Array | None]:
    """The arguments of `glu`, each [rows, inner]. Without a gate, `up` is what is activated."""
    if plan.bank.gate is not None:
        return _project(x, plan, "gate", expert), _project(x, plan, "up", expert)
    if plan.bank.gate_up is None:
        return _project(x, plan, "up", expert), None
    both = _project(x, plan, "gate_up", expert)
    if plan.bank.interleaved:
        return both[:, 0::2], both[:, 1::2]
    inner = both.shape[1] // 2
    return both[:, :inner], both[:, inner:]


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
