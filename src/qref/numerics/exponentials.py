"""exp2, exp, expm1, sigmoid, tanh and erf in float32, all from one polynomial.

Each splits its exponent into a whole part n and a fraction f from -0.5 to 0.5. The polynomial
gives 2^f - 1, and 2^n is made from bits.
"""

import numpy as np

from qref.numerics.dtypes import Array, bits_of
from qref.numerics.fused import fma
from qref.numerics.polynomial import clamp, coefficients, horner, single, widened
from qref.numerics.special import unify_nans

# (2^f - 1) / f for f from -0.5 to 0.5.
EXP2_TERMS = coefficients(
    "0x1.62e430p-1", "0x1.ebfbdep-3", "0x1.c6afa4p-5",
    "0x1.3b2c3ap-7", "0x1.5ef13ep-10", "0x1.4299fep-13",
)  # fmt: skip
# ln(erfc(x)) / x for x from 0 to ERF_LIMIT.
ERF_TERMS = coefficients(
    "-0x1.20dd76p+0", "-0x1.45f26cp-1", "-0x1.a53046p-4", "0x1.3d8554p-6",
    "-0x1.443db6p-12", "-0x1.3077e0p-10", "0x1.683350p-12", "-0x1.2416a0p-15",
)  # fmt: skip
LOG2_E_HIGH, LOG2_E_LOW = coefficients("0x1.715476p+0", "0x1.4ae0c0p-26")

# Adding this rounds to a whole number n, and leaves the exponent field of 2^n in the low bits.
ROUNDER = 1.5 * 2**23 + 127

# At these ends n is -127 and 128, whose exponent fields spell 0 and infinity.
EXP2_RANGE = (-127.0, 128.0)
EXP_RANGE = (-88.0, 89.0)
# From here on, tanh and erf round to 1.
TANH_LIMIT = 10.0
ERF_LIMIT = 4.0


@np.errstate(all="ignore")
def exp2(x: Array) -> Array:
    """2^x. It is 0 below -126.5 and infinite above 127.5."""
    x = clamp(widened(x), *EXP2_RANGE)
    shifted = x + single(ROUNDER)
    fraction = x - (shifted - single(ROUNDER))
    return unify_nans(horner(fraction, (1.0, *EXP2_TERMS)) * _power_of_two(shifted))


@np.errstate(all="ignore")
def exp(x: Array) -> Array:
    """e^x. It is 0 below -87.69 and infinite from 88.38."""
    power, fraction = _split(widened(x))
    return unify_nans(horner(fraction, (1.0, *EXP2_TERMS)) * power)


@np.errstate(all="ignore")
def expm1(x: Array) -> Array:
    """e^x - 1, which keeps its precision near 0. It is infinite where `exp` is."""
    power, fraction = _split(widened(x))
    result = fma(power, fraction * horner(fraction, EXP2_TERMS), power - single(1))
    return np.where(np.isinf(power) & ~np.isnan(fraction), power, result)


@np.errstate(all="ignore")
def sigmoid(x: Array) -> Array:
    """1 / (1 + e^-x)."""
    return unify_nans(single(1) / (single(1) + exp(-widened(x))))


@np.errstate(all="ignore")
def tanh(x: Array) -> Array:
    """g / (g + 2) for g = e^2|x| - 1, with the sign of x."""
    x = widened(x)
    growth = expm1(single(2) * clamp(np.abs(x), 0, TANH_LIMIT))
    return unify_nans(np.copysign(growth / (growth + single(2)), x))


@np.errstate(all="ignore")
def erf(x: Array) -> Array:
    """1 - e^ln(erfc|x|), with the sign of x."""
    x = widened(x)
    size = clamp(np.abs(x), 0, ERF_LIMIT)
    return unify_nans(np.copysign(expm1(size * horner(size, ERF_TERMS)), x))


def _split(x: Array) -> tuple[Array, Array]:
    """2^n and f, where e^x = 2^(n + f). log2(e) comes in two parts, or f would lose bits to n."""
    x = clamp(x, *EXP_RANGE)
    shifted = fma(x, single(LOG2_E_HIGH), single(ROUNDER))
    fraction = fma(x, single(LOG2_E_HIGH), single(ROUNDER) - shifted)
    return _power_of_two(shifted), fma(x, single(LOG2_E_LOW), fraction)


def _power_of_two(shifted: Array) -> Array:
    return np.asarray(bits_of(shifted) << 23).view(np.float32)
