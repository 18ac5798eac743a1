"""Gated activations, softcap and constant scalings. See `spec/activations.md`."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from qref.arguments.activation import (
    GELU_CUBIC,
    GELU_LINEAR,
    ROOT_HALF,
    GluPlan,
    plan_glu,
    plan_scale,
    plan_softcap,
)
from qref.config import Glu, Scale
from qref.numerics import FLOAT32, Array, cast, erf, exp, expm1, fma, pairwise_sum, sigmoid, tanh
from qref.numerics.dtypes import DType
from qref.numerics.polynomial import clamp, single
from qref.ops.rows import finished, require_host, rounded, row_slices


def glu(
    gate: Array, up: Array | None = None, glu: Glu | None = None, *, dtype: object = None
) -> Array:
    """activation(gate) · up: [..., width] twice -> the same, in `dtype` or else in the gate's.

    Without `up` it is the activation alone. For a fused projection, pass two views of it.
    """
    plan = plan_glu(gate, up, glu, dtype=dtype)
    require_host(gate=gate, up=up)
    return _by_slices(partial(_glu, plan), plan.dtype, gate, up)


def softcap(x: Array, cap: float, *, casts: str = "once", dtype: object = None) -> Array:
    """cap · tanh(x / cap), in `dtype` or else in x's. "stepwise" casts round all three steps."""
    plan = plan_softcap(x, cap, casts=casts, dtype=dtype)
    require_host(x=x)
    return _by_slices(lambda x: capped(x, plan.cap, plan.step_dtype), plan.dtype, x)


def scale(
    x: Array, factor: Scale | float, *, residual: Array | None = None, dtype: object = None
) -> Array:
    """x · factor + residual, in `dtype`, or else in the residual's, or else in x's.

    Before a residual is added, the product is rounded to x's type.
    """
    plan = plan_scale(x, factor, residual=residual, dtype=dtype)
    require_host(x=x, residual=residual)

    def scaled(x: Array, residual: Array | None = None) -> Array:
        x = x / single(plan.factor) if plan.divide else x * single(plan.factor)
        return x if residual is None else rounded(x, plan.step_dtype) + residual

    return _by_slices(scaled, plan.dtype, x, residual)


def silu(x: Array) -> Array:
    return np.asarray(x / (single(1) + exp(-x)))


def gelu(x: Array) -> Array:
    return np.asarray((single(0.5) * x) * (single(1) + erf(x * single(ROOT_HALF))))


def gelu_tanh(x: Array) -> Array:
    """x/2 · (1 + tanh(u)) is x / (1 + e^-2u), which costs less and cancels nothing."""
    exponent = x * fma(x * x, single(GELU_CUBIC), single(GELU_LINEAR))
    return np.asarray(x / (single(1) + exp(exponent)))


def relu(x: Array) -> Array:
    return np.where(x <= 0, single(0), x)


def capped(x: Array, cap: float, step_dtype: DType) -> Array:
    """cap · tanh(x / cap), with each of the three steps rounded to `step_dtype`."""
    quotient = rounded(x / single(cap), step_dtype)
    return rounded(rounded(tanh(quotient), step_dtype) * single(cap), step_dtype)


# The activations that have no constants, and no steps to round within them.
_PLAIN: dict[str, Callable[[Array], Array]] = {
    "silu": silu,
    "gelu": gelu,
    "gelu_tanh": gelu_tanh,
    "relu": relu,
    "relu2": lambda x: relu(x) * relu(x),
    "sigmoid": sigmoid,
}


def _glu(plan: GluPlan, gate: Array, up: Array | None = None) -> Array:
    """The whole formula, on float32 [rows, width]. `step` rounds only under stepwise casts."""
    step = partial(rounded, dtype=plan.step_dtype)
    if plan.sparsity is not None:
        gate = _excess(gate, plan.sparsity, step)
    if plan.limit is not None and not plan.glu.limit_after:
        gate = clamp(gate, -np.inf, plan.limit)
    active = step(_activate(gate, plan, step))
    if plan.limit is not None and plan.glu.limit_after:
        active = clamp(active, -np.inf, plan.limit)
    if up is None:
        return active

    if plan.limit is not None:
        up = clamp(up, -plan.limit, plan.limit)
    if plan.up_softcap is not None:
        up = capped(up, plan.up_softcap, plan.step_dtype)
    if plan.up_offset:
        up = step(up + single(plan.up_offset))
    return active * up


def _activate(x: Array, plan: GluPlan, step: Callable[[Array], Array]) -> Array:
    if plan.glu.activation == "swish":
        linear = x if plan.gate_softcap is None else capped(x, plan.gate_softcap, plan.step_dtype)
        return linear * step(sigmoid(step(x * single(plan.alpha))))
    if plan.glu.activation == "xielu":
        alpha_p, alpha_n, beta, eps = plan.xielu
        above = step(single(alpha_p) * x) * x
        below = step(step(expm1(clamp(x, -np.inf, eps))) - x) * single(alpha_n)
        return step(np.where(x > 0, above, below)) + step(single(beta) * x)
    return _PLAIN[plan.glu.activation](x)


def _excess(x: Array, deviations: float, step: Callable[[Array], Array]) -> Array:
    """By how much each value exceeds its row's mean plus that many standard deviations, or 0."""
    width = single(x.shape[-1])
    mean = pairwise_sum(x)[:, None] / width
    deviation = np.sqrt(pairwise_sum((x - mean) * (x - mean))[:, None] / width)
    cutoff = step(step(mean) + step(step(deviation) * single(deviations)))
    return relu(step(x - cutoff))


@np.errstate(all="ignore")
def _by_slices(
    formula: Callable[..., Array], dtype: DType, first: Array, second: Array | None = None
) -> Array:
    """Apply a float32 formula to the rows of one array, or of two of one shape."""
    out = np.empty((math.prod(first.shape[:-1]), first.shape[-1]), dtype)
    inputs = [
        np.asarray(array).reshape(out.shape) for array in (first, second) if array is not None
    ]
    for rows in row_slices(*out.shape):
        out[rows] = finished(formula(*(cast(array[rows], FLOAT32) for array in inputs)), dtype)
    return out.reshape(first.shape)
