"""Other conventions of `glu`, `softcap` and `scale`."""

from collections.abc import Iterator

from qref.config.glu import ACTIVATIONS
from qref.conformance.alternatives.changes import Change, changed
from qref.conformance.case import Alternative, Call

_CAST_CHANGES: tuple[Change, ...] = (
    ("rounding of the result alone", "casts", "once"),
    ("rounding after every step", "casts", "stepwise"),
)
GLU_CHANGES: tuple[Change, ...] = (
    *((f"the {name} activation", "activation", name) for name in ACTIVATIONS),
    *_CAST_CHANGES,
    ("the limit on the gate", "limit_after", False),
    ("the limit on the activation's result", "limit_after", True),
    ("the activation without a limit", "limit", None),
    ("up without an offset", "up_offset", 0.0),
    ("swish without its alpha", "alpha", 1.0),
    ("the activation without sparsity", "sparsity", None),
)
_SCALE_CHANGES: tuple[Change, ...] = (
    ("multiplication by the value", "divide", False),
    ("division by the value", "divide", True),
    ("scaling by the value as it is", "rounded", False),
    ("scaling by the value rounded to x's type", "rounded", True),
)


def glu_alternatives(call: Call) -> Iterator[Alternative]:
    yield from changed(call, "glu", GLU_CHANGES)
    gate, up = call.inputs["gate"], call.inputs["up"]
    if up is not None:
        yield Alternative("gate and up in the other order", call.having(gate=up, up=gate))


def softcap_alternatives(call: Call) -> Iterator[Alternative]:
    for text, field, value in _CAST_CHANGES:
        yield Alternative(f"{text} ({field}={value!r})", call.having(casts=value))


def scale_alternatives(call: Call) -> Iterator[Alternative]:
    yield from changed(call, "factor", _SCALE_CHANGES)
