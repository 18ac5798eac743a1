"""A suspect: what a report says of it, and how it changes a step."""

from typing import Any, NamedTuple

from qref.conformance.case import Call, Mistake
from qref.conformance.replay.spans import Change
from qref.formats import QTensor
from qref.numerics import Array

MOST_DECODED = 2**24  # weights that a suspect may decode at once


class Cause(NamedTuple):
    """`kind` is "mistake" (in the catalogue), "model", "convention" or "precision"."""

    kind: str
    name: str
    text: str
    mistake: Mistake | None = None


class Suspect(NamedTuple):
    cause: Cause
    change: Change


def slip_by(name: str, text: str, change: Change) -> Suspect:
    """A mistake that only a whole model has room for, and so is not in the catalogue."""
    return Suspect(Cause("model", name, text), change)


def slip(name: str, text: str, **arguments: Any) -> Suspect:
    """Such a mistake, if it is the same call with other `arguments`."""
    return slip_by(name, text, Change(lambda call: call.having(**arguments)))


def with_decoded(call: Call, values: Array) -> Call:
    """The call of a runtime that reads its weight as these float32 values."""
    return call.having(decoded=QTensor("f32", call.arguments["w"].shape, {"data": values}))
