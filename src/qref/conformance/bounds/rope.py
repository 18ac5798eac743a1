"""How far from the float64 rotation a right RoPE can be. `spec/bounds.md` has the derivation.

The schedules are written out again here, because a kernel may work them out in float32.
"""

import math

import numpy as np

from qref.arguments.rope import RopePlan, plan_rope
from qref.config import Rope
from qref.config.frequencies import magnitude
from qref.conformance.bounds.estimate import (
    FUNCTION_ULPS,
    ROUNDOFF,
    Estimate,
    constant,
    exact,
)
from qref.conformance.case import Bound
from qref.numerics import FLOAT32, Array

_ONE = exact(1)


@np.errstate(all="ignore")
def rope_bound(
    x: Array, positions: Array, rope: Rope | None = None, *, sequence_length: int | None = None
) -> Bound:
    """The bound of each element of `qref.rope` with these arguments."""
    plan = plan_rope(x, positions, rope, sequence_length)
    return bound_of_rope(exact(x), positions, plan, sequence_length or 0)


def bound_of_rope(x: Estimate, positions: Array, plan: RopePlan, length: int) -> Bound:
    """For an input that may have errors of its own."""
    rope, pairs = plan.rope, plan.width // 2
    result = Estimate(x.value.copy(), x.radius.copy())
    if not x.value.size or not pairs:
        return Bound(result.value, result.radius)

    frequency = frequency_estimates(rope, plan.width, length)
    # The magnitude has at most two logarithms in it, and a root and a quotient cost no more.
    scale = exact(magnitude(rope, length))
    scale = scale if scale.value == 1 else scale.within_ulps(2 * FUNCTION_ULPS)
    table_dtype = FLOAT32 if rope.casts == "once" else plan.dtype
    product_dtype = plan.dtype if rope.casts == "stepwise" else FLOAT32

    halves = plan.start + np.arange(plan.width).reshape(2, pairs)
    neighbours = plan.start + np.arange(plan.width).reshape(pairs, 2).T
    sources = halves if rope.pairing == "half" else neighbours
    targets = neighbours if rope.pairing == "adjacent" else halves
    for member, sign in enumerate((1, -1) if rope.reverse else (-1, 1)):
        position = np.atleast_2d(positions).T[:, None, plan.table.axes[member]]
        cos, sin = _cos_and_sin(exact(position) * frequency)
        along = x[..., sources[member]] * (cos * scale).rounded(table_dtype)
        across = x[..., sources[1 - member]] * (sin * scale * sign).rounded(table_dtype)
        turned = (along.rounded(product_dtype) + across.rounded(product_dtype)).bound(plan.dtype)
        result.value[..., targets[member]], result.radius[..., targets[member]] = turned
    return Bound(result.value, result.radius)


def _cos_and_sin(angle: Estimate) -> tuple[Estimate, Estimate]:
    """Neither moves faster than its angle, nor by more than 2."""
    radius = np.minimum(angle.radius, 2) + FUNCTION_ULPS * ROUNDOFF
    return Estimate(np.cos(angle.value), radius), Estimate(np.sin(angle.value), radius)


def frequency_estimates(rope: Rope, width: int, length: int) -> Estimate:
    """[width / 2]: each pair's radians per position."""
    pair, context = np.arange(width // 2), rope.context or 1
    log_base = constant(rope.base).log()
    if rope.schedule in ("dynamic", "ntk_alpha"):
        stretch = constant(rope.factor)
        if rope.schedule == "dynamic":
            stretch = stretch * max(length, context) / context - (rope.factor - 1)
        log_base += stretch.log() * (width / (width - 2))
    frequency = (constant(-2 * pair / width) * log_base).exp()
    # ggml multiplies its way from pair to pair, by a ratio that is itself one place off.
    frequency = frequency.widened(3 * pair * ROUNDOFF * frequency.size)

    if rope.schedule in ("linear", "proportional"):
        frequency /= rope.factor
    elif rope.schedule == "ntk":
        power = (constant((2 * pair + 2) / width).log() * rope.mixed_b).exp()
        frequency /= (power * constant(rope.factor).log()).exp()
    elif rope.schedule in ("llama3", "yarn"):
        kept = _llama3(rope, frequency) if rope.schedule == "llama3" else _yarn(rope, width)
        frequency = frequency * kept + frequency / rope.factor * (_ONE - kept)
    long = rope.schedule == "longrope" and length > context
    if divisors := rope.long_divisors if long else rope.divisors:
        frequency /= constant(divisors)
    turning = width if rope.turning_pairs is None else rope.turning_pairs
    return frequency * exact(pair < turning)


def _llama3(rope: Rope, frequency: Estimate) -> Estimate:
    """The share of each frequency that is not slowed."""
    turns = frequency * float(rope.context or 1) / math.tau
    low, high = rope.low_freq_factor, rope.high_freq_factor
    if low == high:
        return turns.through(lambda turns: (turns >= low).astype(np.float64))
    return ((turns - low) / (high - low)).clamped(0, 1)


def _yarn(rope: Rope, width: int) -> Estimate:
    """The same for YaRN, whose ramp lies between the pairs that make beta turns in the context."""
    first, last = (
        constant((rope.context or 1) / (math.tau * beta)).log()
        * (width / 2)
        / constant(rope.base).log()
        for beta in (rope.beta_fast, rope.beta_slow)
    )
    if rope.truncate:
        first, last = exact(np.floor(first.value)), exact(np.ceil(last.value))
    first, last = first.clamped(0, math.inf), last.clamped(-math.inf, width - 1)
    span = constant(0.001) if first.value == last.value else last - first
    return _ONE - ((exact(np.arange(width // 2)) - first) / span).clamped(0, 1)
