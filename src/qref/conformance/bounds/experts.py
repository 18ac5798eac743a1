"""How far from the float64 value a right expert layer can be. See `spec/bounds.md`.

It is the bounds of `matmul` and `glu`, each of which starts from the radius of the one before.
"""

import numpy as np

from qref.arguments.experts import BankPlan, plan_experts
from qref.conformance.bounds.activation import glu_estimate
from qref.conformance.bounds.estimate import Estimate, exact
from qref.conformance.bounds.matmul import product_estimate
from qref.conformance.case import Bound, Call
from qref.formats.selection import select


@np.errstate(all="ignore")
def experts_bounds(call: Call) -> list[Bound]:
    """The bound of each output element. A token's results may be added in any order."""
    plan, x_dtype = plan_experts(**call.arguments), call.inputs["x"].dtype
    x = exact(call.inputs["x"].reshape(plan.tokens, plan.hidden))
    ids, weights = (
        call.inputs[name].reshape(plan.tokens, plan.top_k) for name in ("ids", "weights")
    )
    terms = exact(np.zeros((plan.tokens, plan.hidden, plan.top_k + 1)))  # the last is the shared

    for expert in np.unique(ids).tolist():
        tokens, slots = np.nonzero(ids == expert)
        weight = exact(weights[tokens, slots, None])
        if plan.weight_input:
            result = _expert((x[tokens] * weight).rounded(x_dtype), plan.routed, expert)
        else:
            result = _expert(x[tokens], plan.routed, expert) * weight
        terms.value[tokens, :, slots], terms.radius[tokens, :, slots] = result.value, result.radius
    if plan.shared is not None:
        result = _expert(x, plan.shared, 0)
        if (logits := call.options.get("shared_logits")) is not None:
            result = result * exact(logits.reshape(-1, 1)).sigmoid()
        terms.value[..., -1], terms.radius[..., -1] = result.value, result.radius
    return [Bound(*(side.reshape(plan.shape) for side in terms.total().bound(plan.dtype)))]


def _expert(x: Estimate, plan: BankPlan, expert: int) -> Estimate:
    *first, _ = plan.bank.names
    sides = [_project(x, plan, name, expert) for name in first]
    if plan.bank.gate_up is not None:
        (both,) = sides
        half = both.value.shape[1] // 2
        halves = [both[:, :half], both[:, half:]]
        sides = [both[:, 0::2], both[:, 1::2]] if plan.bank.interleaved else halves
    inner = glu_estimate(sides[0], sides[1] if len(sides) == 2 else None, plan.glu)
    return _project(inner.rounded(plan.glu.dtype), plan, "down", expert)


def _project(x: Estimate, plan: BankPlan, name: str, expert: int) -> Estimate:
    product, (_, bias) = plan.products[name], plan.bank.projection(name)
    rows = slice(expert * product.columns, (expert + 1) * product.columns)
    own_bias = exact(0 if bias is None else bias.reshape(-1)[rows]).value
    w = select(product.parts[0].tensor, rows)
    return product_estimate(x, w, own_bias, product).rounded(product.dtype)
