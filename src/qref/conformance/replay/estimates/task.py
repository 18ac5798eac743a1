"""What an estimate starts from: a call, the errors of its inputs, and the runtime's precision."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from qref.conformance.bounds.estimate import Estimate, exact
from qref.conformance.case import Call
from qref.conformance.replay.precision import Precision
from qref.conformance.replay.sampling import Sample
from qref.numerics import Array
from qref.numerics.dtypes import DType, float_info


@dataclass(frozen=True)
class Task:
    """A call, and the part of its output that is wanted.

    The arrays of `call` hold the tokens of `sample`, or all up to its last if the operation mixes
    tokens. `radii` has the errors of those that the runtime did not dump.
    """

    call: Call
    radii: Mapping[str, Array]
    precision: Precision
    sample: Sample
    claimed: Array | None = None  # the runtime's output, where there are several right ones

    def __getitem__(self, name: str) -> Any:
        """An argument of the call, or None. A suspect that misreads a weight adds "decoded"."""
        return self.call.arguments.get(name)

    def given(self, name: str) -> Estimate:
        """An input with its error. One that a suspect has given another shape counts as exact."""
        values, radius = exact(self[name]), self.radii.get(name)
        if radius is None or radius.shape != self[name].shape:
            return values
        return values.widened(radius)

    def optional(self, name: str) -> Estimate | None:
        return None if self[name] is None else self.given(name)


def sum_growth(roundings: int | Array, dtype: DType) -> Array:
    """The relative error after so many roundings to `dtype`."""
    return np.asarray(np.expm1(roundings * math.log1p(float(float_info(dtype).eps) / 2)))
