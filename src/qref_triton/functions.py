"""The elementary functions of `spec/functions.md`, on float32 tiles.

The bits of a NaN are left to the store. Triton's `/` and `tl.sqrt` are approximate and its `-x` is
0 - x, which loses the sign of zero, so none of them appears here.
"""

import math

import triton
import triton.language as tl
from triton.language import tensor

from qref.numerics import exponentials, logarithm, trigonometry
from qref_triton.numerics import bits_of, float_of, missing

_EXP2_TERMS = tl.constexpr(exponentials.EXP2_TERMS)
_ERF_TERMS = tl.constexpr(exponentials.ERF_TERMS)
_LOG2_E_HIGH = tl.constexpr(exponentials.LOG2_E_HIGH)
_LOG2_E_LOW = tl.constexpr(exponentials.LOG2_E_LOW)
_ROUNDER = tl.constexpr(exponentials.ROUNDER)
_EXP2_LOW, _EXP2_HIGH = map(tl.constexpr, exponentials.EXP2_RANGE)
_EXP_LOW, _EXP_HIGH = map(tl.constexpr, exponentials.EXP_RANGE)
_TANH_LIMIT = tl.constexpr(exponentials.TANH_LIMIT)
_ERF_LIMIT = tl.constexpr(exponentials.ERF_LIMIT)
_LOG_TERMS = tl.constexpr(logarithm.LOG_TERMS)
_LN_2 = tl.constexpr(logarithm.LN_2)
_ROOT_HALF_BITS = tl.constexpr(logarithm.ROOT_HALF_BITS)
_SIN_TERMS = tl.constexpr(trigonometry.SIN_TERMS)
_COS_TERMS = tl.constexpr(trigonometry.COS_TERMS)
_TWO_OVER_PI = tl.constexpr(trigonometry.TWO_OVER_PI)
_QUARTER_ROUNDER = tl.constexpr(trigonometry.QUARTER_ROUNDER)
_MAX_ANGLE = tl.constexpr(trigonometry.MAX_ANGLE)
_INFINITY = tl.constexpr(math.inf)
_SIGN = tl.constexpr(-(2**31))


@triton.jit
def at_most(x: tensor, high: tensor) -> tensor:
    return tl.minimum(x, high, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def at_least(x: tensor, low: tensor) -> tensor:
    return tl.maximum(x, low, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def clamp(x: tensor, low: tensor, high: tensor) -> tensor:
    """NaN stays NaN, here as in `at_most` and `at_least`."""
    return at_most(at_least(x, low), high)


@triton.jit
def negated(x: tensor) -> tensor:
    return x * -1.0


@triton.jit
def negative_zero() -> tensor:
    """Triton reads the literal -0.0 as +0."""
    return float_of(tl.full((), _SIGN, tl.int32))


@triton.jit
def exp2(x: tensor) -> tensor:
    x = clamp(x, _EXP2_LOW, _EXP2_HIGH)
    shifted = x + _ROUNDER
    return _exponential(float_of(bits_of(shifted) << 23), x - (shifted - _ROUNDER))


@triton.jit
def exp(x: tensor) -> tensor:
    power, fraction = _natural(clamp(x, _EXP_LOW, _EXP_HIGH))
    return _exponential(power, fraction)


@triton.jit
def expm1(x: tensor) -> tensor:
    power, fraction = _natural(clamp(x, _EXP_LOW, _EXP_HIGH))
    return tl.where((power == _INFINITY) & (x == x), power, _less_one(power, fraction))


@triton.jit
def sigmoid(x: tensor) -> tensor:
    return tl.div_rn(1.0, 1.0 + exp(negated(x)))


@triton.jit
def tanh(x: tensor) -> tensor:
    # Here and in erf the exponent is within ±20, where expm1's guards do nothing.
    power, fraction = _natural(2.0 * at_most(tl.abs(x), _TANH_LIMIT))
    growth = _less_one(power, fraction)
    return _with_sign_of(tl.div_rn(growth, growth + 2.0), x)


@triton.jit
def erf(x: tensor) -> tensor:
    size = at_most(tl.abs(x), _ERF_LIMIT)
    power, fraction = _natural(size * _horner(size, _ERF_TERMS))
    return _with_sign_of(_less_one(power, fraction), x)


@triton.jit
def log(x: tensor) -> tensor:
    subnormal = x < 2.0**-126
    bits = bits_of(tl.where(subnormal, x * 2.0**23, x))
    exponent = (bits - _ROOT_HALF_BITS) >> 23
    fraction = float_of(bits - (exponent << 23)) - 1.0
    near_one = tl.fma(fraction * fraction, _horner(fraction, _LOG_TERMS), fraction)
    result = tl.fma((exponent - tl.where(subnormal, 23, 0)).to(tl.float32), _LN_2, near_one)
    result = tl.where(x == _INFINITY, x, tl.where(x == 0, -_INFINITY, result))
    return tl.where(x >= 0, result, missing(tl.float32))


@triton.jit
def sincos(angle: tensor) -> tl.tuple:
    rounder = tl.full((), _QUARTER_ROUNDER, tl.float64)
    quarters = angle.to(tl.float64) * tl.full((), _TWO_OVER_PI, tl.float64)
    shifted = quarters + rounder
    rest = (quarters - (shifted - rounder)).to(tl.float32)
    rest = tl.where(tl.abs(angle) <= _MAX_ANGLE, rest, missing(tl.float32))
    sine, cosine = rest * _horner(rest * rest, _SIN_TERMS), _horner(rest * rest, _COS_TERMS)

    # Odd quadrants swap the two. The sine is negated in quadrants 2 and 3, the cosine in 1 and 2.
    quadrant = shifted.to(tl.int64, bitcast=True).to(tl.int32)
    odd = (quadrant & 1) != 0
    return (
        float_of(bits_of(tl.where(odd, cosine, sine)) ^ ((quadrant << 30) & _SIGN)),
        float_of(bits_of(tl.where(odd, sine, cosine)) ^ (((quadrant + 1) << 30) & _SIGN)),
    )


@triton.jit
def _natural(x: tensor) -> tl.tuple:
    """2^n and f, where e^x = 2^(n + f)."""
    shifted = tl.fma(x, _LOG2_E_HIGH, _ROUNDER)
    fraction = tl.fma(x, _LOG2_E_LOW, tl.fma(x, _LOG2_E_HIGH, _ROUNDER - shifted))
    return float_of(bits_of(shifted) << 23), fraction


@triton.jit
def _exponential(power: tensor, fraction: tensor) -> tensor:
    return tl.fma(_horner(fraction, _EXP2_TERMS), fraction, 1.0) * power


@triton.jit
def _less_one(power: tensor, fraction: tensor) -> tensor:
    return tl.fma(power, fraction * _horner(fraction, _EXP2_TERMS), power - 1.0)


@triton.jit
def _horner(x: tensor, terms: tl.constexpr) -> tensor:
    """`terms` come lowest power first."""
    total = tl.full(x.shape, terms[-1], tl.float32)
    for power in tl.static_range(2, _length(terms) + 1):
        total = tl.fma(total, x, terms[-power])
    return total


@triton.constexpr_function
def _length(terms: tuple[float, ...]) -> int:
    return len(terms)


@triton.jit
def _with_sign_of(size: tensor, x: tensor) -> tensor:
    return float_of(bits_of(tl.abs(size)) | (bits_of(x) & _SIGN))
