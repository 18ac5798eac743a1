"""The rules that turn an output and the right answer into a verdict."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from qref.conformance.case import Bound, OverflowingBound
from qref.numerics import Array, bits_of
from qref.numerics.dtypes import float_info


class Verdict(StrEnum):
    EXACT = "exact"
    WITHIN_BOUND = "within bound"
    FAIL = "fail"
    UNSUPPORTED = "unsupported"


class Judgement(NamedTuple):
    """`wrong` is a mask of the output's shape, true where an element fails."""

    verdict: Verdict
    wrong: Array


def judge(
    actual: Array, expected: Array, bound: Bound | None = None, strict: bool = False
) -> Judgement:
    """Judge each element of two arrays of one shape and dtype.

    `strict` allows only the reference's bits. Otherwise any NaN is as exact as any other, and a
    zero of the other sign, or a value inside `bound`, is within bound.
    """
    wrong = np.asarray(bits_of(actual) != bits_of(expected))
    if not wrong.any():
        return Judgement(Verdict.EXACT, wrong)
    if strict or expected.dtype.kind in "iub":
        return Judgement(Verdict.FAIL, wrong)

    with np.errstate(invalid="ignore", over="ignore"):
        wrong &= ~(np.isnan(actual) & np.isnan(expected))
        if not wrong.any():
            return Judgement(Verdict.EXACT, wrong)
        wrong &= actual != expected
        if bound is not None:
            wrong &= ~inside(actual, bound)
    return Judgement(Verdict.FAIL if wrong.any() else Verdict.WITHIN_BOUND, wrong)


def inside(actual: Array, bound: Bound) -> Array:
    """An infinity is inside if the bound reaches a number that rounds to it.

    An infinite radius says that there is no right answer, and so takes NaN too.
    """
    info, values = float_info(actual.dtype), actual.astype(np.float64)
    overflow = float(info.max) + 2.0 ** (info.maxexp - info.nmant - 2)
    reached = np.isinf(values) & (np.sign(values) * bound.value + bound.radius >= overflow)
    if isinstance(bound, OverflowingBound):
        reached |= bound.may_overflow & ~np.isfinite(values)
    return np.asarray(
        reached | (np.abs(values - bound.value) <= bound.radius) | np.isinf(bound.radius)
    )
