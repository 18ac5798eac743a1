"""The elementary functions against mpmath, within the errors that spec/functions.md states."""

import mpmath
import numpy as np
import pytest
from support.helpers import assert_same_bytes

import qref
from qref import numerics
from qref.numerics import BFLOAT16, FLOAT16, exponentials, logarithm, trigonometry

INF, NAN = np.inf, np.nan
# The true function, the stated error in ULP, and the range in which it is stated.
STATED = {
    "exp2": (lambda x: 2**x, 1.1, -126, 127.49),
    "exp": (mpmath.exp, 1.1, -87.3, 88.37),
    "expm1": (mpmath.expm1, 3, -100, 88.37),
    "sigmoid": (lambda x: 1 / (1 + mpmath.exp(-x)), 3, -87.3, 100),
    "tanh": (mpmath.tanh, 4, -12, 12),
    "erf": (mpmath.erf, 5, -5, 5),
    "log": (mpmath.log, 1.5, 1e-45, 3e38),
}


def samples(low, high):
    """Evenly spread values, values of every magnitude, and values near 1."""
    random = np.random.default_rng(0)
    patterns = random.integers(0, 2**32, 3000, np.uint32).view(np.float32)
    spread = [random.uniform(low, high, 2000), random.uniform(-2, 2, 3000), [low, high]]
    x = np.concatenate([patterns[np.isfinite(patterns)], *map(np.float32, spread)])
    return x[(x >= np.float32(low)) & (x <= np.float32(high))]


def true_values(function, x):
    with mpmath.workprec(120):
        return np.array([float(function(mpmath.mpf(value))) for value in x.tolist()])


@pytest.mark.parametrize("name", STATED)
def test_the_error_is_as_stated(name):
    function, ulps, low, high = STATED[name]
    x = samples(low, high)
    true = true_values(function, x)
    ulp = np.ldexp(1.0, np.maximum(np.frexp(true)[1] - 24, -149))
    assert (np.abs(getattr(numerics, name)(x) - true) <= ulps * ulp).all()


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_angles_up_to_the_limit_lose_nothing(name):
    x = samples(-trigonometry.MAX_ANGLE, trigonometry.MAX_ANGLE)
    error = getattr(numerics, name)(x) - true_values(getattr(mpmath, name), x)
    assert np.abs(error).max() <= 2 * 2**-24


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("exp2", [-INF, -126.51, -126, -0.0, 10, 127.51, INF], [0, 0, 2**-126, 1, 1024, INF, INF]),
        ("exp", [-INF, -87.69, 0, 88.38, INF], [0, 0, 1, INF, INF]),
        ("expm1", [-INF, -0.0, 88.38, 88.72, INF], [-1, 0, INF, INF, INF]),
        ("sigmoid", [-INF, -88.38, 0, 17, INF], [0, 0, 0.5, 1, 1]),
        ("tanh", [-INF, -0.0, 0, 10, INF], [-1, -0.0, 0, 1, 1]),
        ("erf", [-INF, -0.0, 0, 4, INF], [-1, -0.0, 0, 1, 1]),
        ("log", [-INF, -1, -0.0, 0, 1, INF], [NAN, NAN, -INF, -INF, 0, INF]),
        ("sin", [-0.0, 0, 2**26 + 8, INF], [-0.0, 0, NAN, NAN]),
        ("cos", [-0.0, 0, -(2**26) - 8, INF], [1, 1, NAN, NAN]),
    ],
)
def test_special_values(name, x, expected):
    assert_same_bytes(getattr(numerics, name)(np.float32(x)), np.float32(expected))


@pytest.mark.parametrize("name", [*STATED, "sin", "cos"])
@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16])
def test_every_half_gives_a_number_or_the_one_nan(name, dtype):
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    result, was_nan = getattr(numerics, name)(x), np.isnan(numerics.cast(x, np.float32))
    assert set(result[np.isnan(result)].view(np.uint32).tolist()) == {0x7FC0_0000}
    assert np.isnan(result[was_nan]).all()
    if name not in ("log", "sin", "cos"):
        assert not np.isnan(result[~was_nan]).any()


def test_the_shared_coefficients_are_float32():
    terms = (
        *exponentials.EXP2_TERMS, *exponentials.ERF_TERMS, *logarithm.LOG_TERMS,
        *trigonometry.SIN_TERMS, *trigonometry.COS_TERMS, logarithm.LN_2,
        exponentials.LOG2_E_HIGH, exponentials.LOG2_E_LOW, exponentials.ROUNDER,
    )  # fmt: skip
    assert np.float32(terms).tolist() == list(terms)


def test_float64_is_refused():
    with pytest.raises(qref.QrefError, match="not float64"):
        numerics.exp(np.ones(2))
