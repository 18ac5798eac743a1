"""The tiles that each arithmetic may use, best first."""

import math
from typing import NamedTuple

from qref.numerics import TensorCore
from qref.numerics.dots import Arithmetic


class Rung(NamedTuple):
    """A program's tile: `rows` of x by `columns` of the result, `depth` along K at a time.

    A rung with a limit on the rows of x belongs to a few-rows kernel. `registers` caps those of a
    thread, so that more programs fit on a multiprocessor.
    """

    name: str
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int = 1
    registers: int | None = None
    most_rows: float = math.inf

    @property
    def is_few(self) -> bool:
        return self.most_rows < math.inf


_IEEE = (
    Rung("few", 16, 128, 32, warps=4, most_rows=128),
    Rung("many", 128, 64, 16, warps=4, stages=2),
)

# These kernels fix the depth: a run of groups for few rows, and one group for many.
_INT8 = (
    Rung("few-narrow", 1, 16, 1024, warps=4, most_rows=2),
    Rung("few", 1, 32, 1024, warps=4, most_rows=64),
    Rung("many", 64, 64, 32, warps=4, stages=3),
)

_TENSOR_CORE = (
    Rung("few", 16, 64, 128, warps=4, registers=72, most_rows=16),
    Rung("many", 128, 128, 64, warps=8, stages=4),
    Rung("many-small", 64, 128, 64, warps=4, stages=3),
)


def ladder(arithmetic: Arithmetic) -> tuple[Rung, ...]:
    if isinstance(arithmetic, TensorCore):
        return _TENSOR_CORE
    return _INT8 if arithmetic == "int8" else _IEEE
