"""The sine and cosine in float32."""

import numpy as np

from qref.numerics.dtypes import Array
from qref.numerics.polynomial import coefficients, horner, single, widened
from qref.numerics.special import unify_nans

# sin(π/2·r) / r and cos(π/2·r), as polynomials in r², for r from -0.5 to 0.5.
SIN_TERMS = coefficients("0x1.921fb6p+0", "-0x1.4abc24p-1", "0x1.4680a4p-4", "-0x1.331990p-8")
COS_TERMS = coefficients(
    "0x1p+0", "-0x1.3bd3ccp+0", "0x1.03c1aep-2", "-0x1.55b146p-6", "0x1.d47d5ep-11"
)

TWO_OVER_PI = float.fromhex("0x1.45f306dc9c883p-1")  # a float64
# Adding this float64 rounds to a whole number, and leaves that number in the low bits.
QUARTER_ROUNDER = 1.5 * 2**52
MAX_ANGLE = 2.0**26  # up to here the float64 product is good to 2^-27 of a quarter turn


@np.errstate(all="ignore")
def sincos(angle: Array) -> tuple[Array, Array]:
    """The sine and the cosine of radians. Both are NaN past ±MAX_ANGLE."""
    angle = widened(angle)
    quarters = angle.astype(np.float64) * TWO_OVER_PI
    shifted = np.asarray(quarters + QUARTER_ROUNDER)
    rest = (quarters - (shifted - QUARTER_ROUNDER)).astype(np.float32)
    rest = np.where(np.abs(angle) <= single(MAX_ANGLE), rest, single(np.nan))
    square = rest * rest
    sine, cosine = rest * horner(square, SIN_TERMS), horner(square, COS_TERMS)

    quadrant = shifted.view(np.int64)
    quarter_turn, half_turn = (quadrant & 1) != 0, (quadrant & 2) != 0
    sine, cosine = np.where(quarter_turn, cosine, sine), np.where(quarter_turn, -sine, cosine)
    sine, cosine = np.where(half_turn, -sine, sine), np.where(half_turn, -cosine, cosine)
    return unify_nans(sine), unify_nans(cosine)


def sin(angle: Array) -> Array:
    """The first result of `sincos`."""
    return sincos(angle)[0]


def cos(angle: Array) -> Array:
    """The second result of `sincos`."""
    return sincos(angle)[1]
