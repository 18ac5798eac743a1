"""The tiles that each arithmetic may use, best first."""

import math
from typing import NamedTuple

from qref.numerics import TensorCore
from qref.numerics.dots import Arithmetic


class Rung(NamedTuple):
    """A program's tile: `rows` of x by `columns` of the result, `depth` along K at a time.

    A rung with a limit on the rows of x is one of the few-rows kernel.
    """

    name: str
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int = 1
    most_rows: float = math.inf
    flat: int = 0
    registers: int | None = None

    @property
    def is_few(self) -> bool:
        return self.most_rows < math.inf


_IEEE = (
    Rung("few-1", 1, 128, 64, warps=4, most_rows=2),
    Rung("few-16", 16, 64, 64, warps=4, most_rows=32),
    Rung("many-128", 128, 64, 16, warps=4, stages=2),
)

_INT8 = (
    Rung("few-1", 1, 16, 1024, warps=4, most_rows=2),
    Rung("few-64", 1, 32, 1024, warps=4, most_rows=64),
    Rung("many-64", 64, 64, 32, warps=4, stages=3),
)

_TENSOR_CORE = (
    Rung("few-16", 16, 64, 128, warps=4, most_rows=16),
    Rung("many-128", 128, 128, 64, warps=8, stages=4),
    Rung("many-64", 64, 128, 64, warps=4, stages=3),
)


def ladder(arithmetic: Arithmetic) -> tuple[Rung, ...]:
    if isinstance(arithmetic, TensorCore):
        return _TENSOR_CORE
    return _INT8 if arithmetic == "int8" else _IEEE
