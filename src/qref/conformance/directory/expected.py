"""Bounds in a form that a few lines of any language can apply. See `spec/protocol.md`."""

import numpy as np

from qref.conformance.bounds.routing import Routing
from qref.conformance.case import Bound, Case, OverflowingBound
from qref.conformance.diagnosis.trial import Trial
from qref.conformance.judge import inside
from qref.numerics import Array


def comparison(case: Case) -> str:
    """The name of the rule by which the case's outputs are compared."""
    if case.operation.settle:
        return "routing" if case.operation.name == "route" else "encoding"
    return "bound" if case.bounds else "exact"


@np.errstate(all="ignore")
def expected_arrays(trial: Trial) -> dict[str, Array]:
    """The answers and what else the comparison needs, by their keys in cases.jsonl."""
    arrays = {}
    for index, (answer, bound) in enumerate(zip(trial.expected, trial.bounds, strict=True)):
        arrays[f"out.{index}.expected"] = answer
        if bound is not None:
            arrays[f"out.{index}.low"], arrays[f"out.{index}.high"] = interval(bound, answer)
    if comparison(trial.case) == "routing":
        arrays["keys.low"], arrays["keys.high"] = Routing(**trial.call.arguments).competing_keys()
    return arrays


@np.errstate(all="ignore")
def interval(bound: Bound, answer: Array) -> tuple[Array, Array]:
    """The least and the greatest number of `answer`'s type that the judge finds within `bound`.

    They are NaN where NaN passes, and the wrong way round where no number does.
    """
    value, radius = (np.broadcast_to(side, answer.shape) for side in bound)
    is_open, ends = np.isinf(radius), []
    if isinstance(bound, OverflowingBound):
        is_open |= bound.may_overflow
    for direction in (-1, 1):
        outward = np.array(direction * np.inf, answer.dtype)
        nearest = np.asarray(value + direction * radius).astype(answer.dtype)
        end = np.broadcast_to(-outward, answer.shape)
        for candidate in (np.nextafter(nearest, -outward), nearest, np.nextafter(nearest, outward)):
            end = np.where(inside(candidate, Bound(value, radius)), candidate, end)
        ends.append(np.where(is_open, np.array(np.nan, answer.dtype), end))
    return ends[0], ends[1]
