"""The natural logarithm in float32."""

import numpy as np

from qref.numerics.dtypes import Array
from qref.numerics.fused import fma
from qref.numerics.polynomial import coefficients, horner, single, widened
from qref.numerics.special import unify_nans

# (ln(1 + f) - f) / f² for 1 + f from √½ to √2.
LOG_TERMS = coefficients(
    "-0x1.fffffap-2", "0x1.5556f2p-2", "-0x1.0004acp-2", "0x1.98d32ap-3",
    "-0x1.535b18p-3", "0x1.317fa6p-3", "-0x1.250e42p-3", "0x1.65f792p-4",
)  # fmt: skip
LN_2 = float.fromhex("0x1.62e430p-1")
ROOT_HALF_BITS = 0x3F35_04F3


@np.errstate(all="ignore")
def log(x: Array) -> Array:
    """ln(x) = n·ln(2) + ln(1 + f), where x = 2^n·(1 + f). Zero gives -inf, a negative x NaN."""
    x = widened(x)
    subnormal = x < single(2**-126)
    bits = np.where(subnormal, x * single(2**23), x).view(np.int32)
    exponent = (bits - ROOT_HALF_BITS) >> 23
    fraction = np.asarray(bits - (exponent << 23)).view(np.float32) - single(1)
    whole = np.where(subnormal, exponent - 23, exponent).astype(np.float32)
    near_one = fma(fraction * fraction, horner(fraction, LOG_TERMS), fraction)
    result = fma(whole, single(LN_2), near_one)
    special = np.where(x == 0, single(-np.inf), np.where(x < 0, single(np.nan), x))
    return unify_nans(np.where((x > 0) & (x < np.inf), result, special))
