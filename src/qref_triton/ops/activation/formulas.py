"""The formulas of `spec/activations.md`, on float32 tiles. Steps are rounded to the dtype `step`.

Those that `map_kernel` applies all take `a, b, numbers, STEPS, step`.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from qref.arguments import activation as constants
from qref_triton.functions import at_most, clamp, erf, exp, expm1, negated, sigmoid, tanh
from qref_triton.numerics import round_to

_ROOT_HALF = tl.constexpr(constants.ROOT_HALF)
_GELU_LINEAR = tl.constexpr(constants.GELU_LINEAR)
_GELU_CUBIC = tl.constexpr(constants.GELU_CUBIC)


class GluNumbers(NamedTuple):
    """Names for `qref.launch.steps.glu_numbers`. The last four are xIELU's."""

    sparsity: float
    limit: float
    alpha: float
    gate_softcap: float
    up_softcap: float
    up_offset: float
    alpha_p: float
    alpha_n: float
    beta: float
    eps: float


@triton.jit
def silu(x: tensor) -> tensor:
    return tl.div_rn(x, 1.0 + exp(negated(x)))


@triton.jit
def relu(x: tensor) -> tensor:
    return tl.where(x <= 0, 0.0, x)


@triton.jit
def capped(x: tensor, cap: tensor, step: tl.constexpr) -> tensor:
    return round_to(round_to(tanh(round_to(tl.div_rn(x, cap), step)), step) * cap, step)


@triton.jit
def _activate(x: tensor, numbers: GluNumbers, STEPS: tl.constexpr, step: tl.constexpr) -> tensor:
    if STEPS.activation == "silu":
        result = silu(x)
    elif STEPS.activation == "gelu":
        result = (0.5 * x) * (1.0 + erf(x * _ROOT_HALF))
    elif STEPS.activation == "gelu_tanh":
        result = tl.div_rn(x, 1.0 + exp(x * tl.fma(x * x, _GELU_CUBIC, _GELU_LINEAR)))
    elif STEPS.activation == "relu":
        result = relu(x)
    elif STEPS.activation == "relu2":
        result = relu(x) * relu(x)
    elif STEPS.activation == "sigmoid":
        result = sigmoid(x)
    elif STEPS.activation == "swish":
        linear = capped(x, numbers.gate_softcap, step) if STEPS.gate_softcap else x
        result = linear * round_to(sigmoid(round_to(x * numbers.alpha, step)), step)
    else:  # xIELU
        above = round_to(numbers.alpha_p * x, step) * x
        growth = round_to(expm1(at_most(x, numbers.eps)), step)
        below = round_to(growth - x, step) * numbers.alpha_n
        result = round_to(tl.where(x > 0, above, below), step) + round_to(numbers.beta * x, step)
    return result


@triton.jit
def glu(
    gate: tensor, up: tensor, numbers: GluNumbers, STEPS: tl.constexpr, step: tl.constexpr
) -> tensor:
    if STEPS.limit and not STEPS.limit_after:
        gate = at_most(gate, numbers.limit)
    result = round_to(_activate(gate, numbers, STEPS, step), step)
    if STEPS.limit_after:
        result = at_most(result, numbers.limit)
    if up is not None:
        if STEPS.limit:
            up = clamp(up, negated(numbers.limit), numbers.limit)
        if STEPS.up_softcap:
            up = capped(up, numbers.up_softcap, step)
        if STEPS.up_offset:
            up = round_to(up + numbers.up_offset, step)
        result *= up
    return result


@triton.jit
def softcap(
    x: tensor, _: None, numbers: tl.tuple, STEPS: tl.constexpr, step: tl.constexpr
) -> tensor:
    return capped(x, numbers[0], step)


@triton.jit
def scale(
    x: tensor, residual: tensor, numbers: tl.tuple, DIVIDE: tl.constexpr, step: tl.constexpr
) -> tensor:
    x = tl.div_rn(x, numbers[0]) if DIVIDE else x * numbers[0]
    return x if residual is None else round_to(x, step) + residual
