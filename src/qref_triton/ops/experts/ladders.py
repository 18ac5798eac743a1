"""The two routes of each arithmetic, with their tiles. Each fits every card that has it."""

from qref.arguments.experts import ExpertsPlan
from qref.launch.ladder import choose_rung
from qref.numerics import TensorCore
from qref.numerics.dots import Arithmetic
from qref_triton.ops.matmul.ladders import Rung
from qref_triton.runtime.launch import device

# `most_rows` counts the pairs of an average expert. Grouping decodes the whole bank, used or not.
_IEEE = (
    Rung("pairs", 1, 128, 32, warps=4, most_rows=12),
    Rung("grouped", 64, 128, 16, warps=4, stages=2),
)

_INT8 = (
    Rung("pairs", 1, 16, 1024, warps=4, most_rows=20),
    Rung("grouped", 64, 64, 32, warps=4, stages=3),
)

_TENSOR_CORE = (
    Rung("pairs", 16, 64, 128, warps=4, registers=72, most_rows=5),
    Rung("grouped", 64, 128, 64, warps=4, stages=3),
)


def ladder(arithmetic: Arithmetic) -> tuple[Rung, ...]:
    if isinstance(arithmetic, TensorCore):
        return _TENSOR_CORE
    return _INT8 if arithmetic == "int8" else _IEEE


def rung_for(plan: ExpertsPlan) -> Rung:
    """The choice decides the scratch, and so is made without compiling."""
    rungs = ladder(plan.routed.products["down"].arithmetic)
    rows = plan.tokens * plan.top_k / max(plan.experts, 1)
    return choose_rung(rungs, lambda rung: rows <= rung.most_rows, lambda _: 0, device())
