"""What the elementary functions share. `spec/functions.md` is their normative text."""

from collections.abc import Sequence

import numpy as np

from qref.errors import QrefError
from qref.numerics.casts import cast
from qref.numerics.dtypes import FLOAT32, FLOATS, Array
from qref.numerics.fused import fma


def coefficients(*hexadecimals: str) -> tuple[float, ...]:
    """Python floats that float32 holds exactly, so that any compiler reads the same bits."""
    return tuple(map(float.fromhex, hexadecimals))


def single(value: float) -> Array:
    """A constant, rounded to float32."""
    return np.array(value, np.float32)


def widened(x: Array) -> Array:
    """A function's argument as float32, exactly."""
    x = np.asarray(x)
    if x.dtype not in FLOATS:
        raise QrefError(f"expected float32, float16 or bfloat16, not {x.dtype}")
    return cast(x, FLOAT32)


def horner(x: Array, terms: Sequence[float]) -> Array:
    """terms[0] + terms[1]·x + terms[2]·x² + ..., from the last term down, one fma for each."""
    total = single(terms[-1])
    for term in reversed(terms[:-1]):
        total = fma(total, x, single(term))
    return total


def clamp(x: Array, low: float, high: float) -> Array:
    """The nearest value from `low` to `high`. NaN stays NaN."""
    return np.where(x < single(low), single(low), np.where(x > single(high), single(high), x))
