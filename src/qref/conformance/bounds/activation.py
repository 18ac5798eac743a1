"""How far from the float64 value a right activation, softcap or scaling can be.

`spec/bounds.md` has the derivation.
"""

import math

import numpy as np

from qref.arguments.activation import GluPlan, ScalePlan, plan_glu, plan_scale, plan_softcap
from qref.config import Glu, Scale
from qref.conformance.bounds.estimate import FUNCTION_ULPS, Estimate, constant, exact, where
from qref.conformance.case import Bound
from qref.numerics import Array
from qref.numerics.dtypes import DType

# Abramowitz and Stegun's formula 7.1.26: its p, its terms from the highest down, and its error.
_ERF_P = 0.3275911
_ERF_TERMS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
_ERF_ERROR = 1.5e-7


@np.errstate(all="ignore")
def glu_bound(
    gate: Array, up: Array | None = None, glu: Glu | None = None, *, dtype: object = None
) -> Bound:
    """The bound of each element of `qref.glu` with these arguments."""
    plan = plan_glu(gate, up, glu, dtype=dtype)
    undefined = plan.sparsity is not None and exact(gate).variance_may_overflow()
    result = glu_estimate(exact(gate), None if up is None else exact(up), plan)
    return result.bound(plan.dtype, undefined)


def glu_estimate(gate: Estimate, up: Estimate | None, plan: GluPlan) -> Estimate:
    """The formula up to its last cast."""
    result, step = gate, plan.step_dtype
    if plan.sparsity is not None and gate.value.size:
        result = _excess(result, plan.sparsity, step)
    if plan.limit is not None and not plan.glu.limit_after:
        result = _limited(result, plan)
    result = _activate(result, plan)
    if plan.limit is not None and plan.glu.limit_after:
        result = _limited(result, plan)
    if up is None:
        return result

    factor = up
    if plan.limit is not None:
        factor = -_limited(-_limited(factor, plan), plan)
    if plan.glu.up_softcap is not None:
        factor = capped(factor, plan.glu.up_softcap, step).rounded(step)
    if plan.glu.up_offset:
        factor = (factor + plan.glu.up_offset).rounded(step)
    return result.rounded(step) * factor


@np.errstate(all="ignore")
def softcap_bound(x: Array, cap: float, *, casts: str = "once", dtype: object = None) -> Bound:
    """The same for `qref.softcap`."""
    plan = plan_softcap(x, cap, casts=casts, dtype=dtype)
    return capped(exact(x), cap, plan.step_dtype).bound(plan.dtype)


@np.errstate(all="ignore")
def scale_bound(
    x: Array, factor: Scale | float, *, residual: Array | None = None, dtype: object = None
) -> Bound:
    """The same for `qref.scale`."""
    plan = plan_scale(x, factor, residual=residual, dtype=dtype)
    return bound_of_scale(exact(x), factor, None if residual is None else exact(residual), plan)


def bound_of_scale(
    x: Estimate, factor: Scale | float, residual: Estimate | None, plan: ScalePlan
) -> Bound:
    """For inputs that may have errors of their own."""
    scale = factor if isinstance(factor, Scale) else Scale(factor)
    number = exact(plan.factor) if scale.rounded else constant(scale.value)
    result = x / number if scale.divide else x * number
    if residual is not None:
        result = result.rounded(plan.step_dtype) + residual
    return result.bound(plan.dtype)


def _limited(x: Estimate, plan: GluPlan) -> Estimate:
    """min(x, limit). A kernel that skips the limit's cast is off by at most that cast's error."""
    assert plan.limit is not None and plan.glu.limit is not None
    limits = plan.limit, float(np.float32(plan.glu.limit))
    error = np.where(x.value + x.radius > min(limits), max(limits) - min(limits), 0)
    return x.clamped(-math.inf, plan.limit).widened(error)


def _activate(x: Estimate, plan: GluPlan) -> Estimate:
    glu, step = plan.glu, plan.step_dtype
    match glu.activation:
        case "silu":
            return x * x.sigmoid()
        case "swish":
            cap = glu.gate_softcap
            linear = x if cap is None else capped(x, cap, step).rounded(step)
            return linear * (x * glu.alpha).rounded(step).sigmoid().rounded(step)
        case "gelu":
            return x * 0.5 * (_erf(x * math.sqrt(0.5)) + 1)
        case "gelu_tanh":
            return _gelu_tanh(x)
        case "relu":
            return x.clamped(0, math.inf)
        case "relu2":
            return x.clamped(0, math.inf) * x.clamped(0, math.inf)
        case "sigmoid":
            return x.sigmoid()
    alpha_p, alpha_n, beta, eps = plan.xielu
    above = (x * alpha_p).rounded(step) * x
    decay = x.clamped(-math.inf, eps).through(np.expm1, FUNCTION_ULPS).rounded(step)
    below = (decay - x).rounded(step) * alpha_n
    return where(x.value > 0, above, below).rounded(step) + (x * beta).rounded(step)


def _erf(x: Estimate) -> Estimate:
    """The library's, or the short formula that PyTorch uses, whose error is not relative."""
    t = exact(1) / (Estimate(np.abs(x.value), x.radius) * _ERF_P + 1)
    polynomial = exact(0)
    for term in _ERF_TERMS:
        polynomial = (polynomial + term) * t
    by_formula = (exact(1) - polynomial * (-(x * x)).exp()).widened(_ERF_ERROR)
    by_library = x.through(np.vectorize(math.erf, otypes=[np.float64]), FUNCTION_ULPS)
    return Estimate(by_library.value, np.fmax(by_library.radius, by_formula.radius))


def _gelu_tanh(x: Estimate) -> Estimate:
    """Kernels use x/2 · (1 + tanh u) or x · sigmoid 2u, which are equal but round differently."""
    inner = (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)
    by_tanh = x * 0.5 * (inner.through(np.tanh, FUNCTION_ULPS) + 1)
    by_sigmoid = x * (inner * 2).sigmoid()
    return Estimate(by_sigmoid.value, np.maximum(by_tanh.radius, by_sigmoid.radius))


def capped(x: Estimate, cap: float, step: DType) -> Estimate:
    return (x / cap).rounded(step).through(np.tanh, FUNCTION_ULPS).rounded(step) * cap


def _excess(x: Estimate, deviations: float, step: DType) -> Estimate:
    mean = x.mean()
    deviation = ((x - mean) * (x - mean)).mean().sqrt()
    cutoff = mean.rounded(step) + (deviation.rounded(step) * deviations).rounded(step)
    return (x - cutoff.rounded(step)).rounded(step).clamped(0, math.inf)
