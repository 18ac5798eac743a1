"""The suite's known mistakes and other conventions, as suspects for a step of a model."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from qref.conformance.alternatives.activation import glu_alternatives, scale_alternatives
from qref.conformance.alternatives.attention import attention_alternatives
from qref.conformance.alternatives.experts import experts_alternatives
from qref.conformance.alternatives.norm import norm_alternatives
from qref.conformance.alternatives.rope import rope_alternatives
from qref.conformance.alternatives.routing import route_alternatives
from qref.conformance.case import Call, Lapse, Misreading
from qref.conformance.catalogue import all_mistakes, kin_of
from qref.conformance.inputs import conventions
from qref.conformance.replay.graph import Node
from qref.conformance.replay.spans import Change
from qref.conformance.replay.suspects.suspect import MOST_DECODED, Cause, Suspect, with_decoded
from qref.formats import QTensor, RowFormat
from qref.formats.selection import select
from qref.model import Model
from qref.numerics import FLOAT32, Array

_ALTERNATIVES = {
    "norm": norm_alternatives,
    "rope": rope_alternatives,
    "glu": glu_alternatives,
    "scale": scale_alternatives,
    "route": route_alternatives,
    "experts": experts_alternatives,
    "attention": attention_alternatives,
}


def catalogued(node: Node, call: Call, model: Model, rows: Array) -> Iterator[Suspect]:
    """The mistakes of the node's operation, and of decoding the `rows` of its weight."""
    operation, family = node.operation.partition(".")[0], model.weights.architecture.name
    if "w" in node.constants:
        subjects = kin_of(node.constants["w"].format.name)
    else:
        known = {subject for mistake in all_mistakes() for subject in mistake.subjects}
        subjects = {each for each in known if _is_like(each, operation, call, family)}
    for mistake in all_mistakes():
        if mistake.is_rounding or subjects.isdisjoint(mistake.subjects):
            continue
        cause = Cause("mistake", mistake.name, mistake.wrong, mistake)
        kernel = mistake.kernels.get(operation)
        if isinstance(kernel, Misreading):
            yield Suspect(cause, Change(kernel.misread))
        # A mistaken gather may decode the whole table. Its decoding is tried on some rows below.
        elif kernel and not isinstance(kernel, Lapse) and operation != "gather":
            yield Suspect(cause, Change(kernel=kernel))
        decode = mistake.kernels.get("dequantize")
        if "w" in node.constants and decode and not isinstance(decode, Lapse):
            yield Suspect(cause, Change(partial(_misdecoded, decode, rows)))


def _is_like(subject: str, operation: str, call: Call, family: str) -> bool:
    """Whether the cases of `subject`, for which a mistake is written, are like this call."""
    if subject.startswith(("gemma3-", "minicpm-")) and not subject.startswith(family):
        return False
    given = call.arguments
    match operation:
        case "rope" if like := conventions.ROPES.get(subject):
            own = given["rope"]
            return bool((like.schedule, not like.width) == (own.schedule, not own.width))
        case "norm" if use := conventions.NORMS.get(subject):
            fields = ("kind", "weight_offset", "gate")
            return all(getattr(use.norm, name) == getattr(given["norm"], name) for name in fields)
        case "route" if router := conventions.ROUTERS.get(subject):
            return not router.bias and not router.router.hashed
        case "attention":
            return subject == "grouped"
    return operation in ("glu", "scale", "experts")


def _misdecoded(decode: Any, rows: Array, call: Call) -> Call:
    w: QTensor = call.arguments["w"]
    if w.rows * w.width <= MOST_DECODED:
        values = Call({"w": w}, {"dtype": FLOAT32}).to(decode)
    else:
        values = np.zeros(w.shape, np.float32)  # only the rows that are read take memory
        if isinstance(w.format, RowFormat):
            values[rows] = Call({"w": select(w, rows)}, {"dtype": FLOAT32}).to(decode)
    return with_decoded(call, values)


def other_conventions(node: Node, call: Call) -> Iterator[Suspect]:
    """Those that differ in more than a rounding, which the bounds leave free."""
    offered = _ALTERNATIVES.get(node.operation.partition(".")[0])
    for text, _ in offered(call) if offered else ():
        if "round" not in text:
            change = Change(partial(_in_convention, offered, text))
            yield Suspect(Cause("convention", "another-convention", f"This is {text}."), change)


def _in_convention(offered: Any, wanted: str, call: Call) -> Call:
    return next((other for text, other in offered(call) if text == wanted), call)
