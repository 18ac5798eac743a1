"""Another step's weight, settings or output, in the place of a step's own."""

from collections.abc import Iterator, Mapping
from typing import Any

from qref.conformance.replay.graph import Node
from qref.conformance.replay.spans import Change
from qref.conformance.replay.suspects.suspect import Suspect, slip, slip_by
from qref.conformance.replay.values import Rows
from qref.formats import QTensor


def borrowed(node: Node, other: Node) -> Iterator[Suspect]:
    """The weights or the settings of another step."""
    if other.name == node.name:
        return
    for name, own in node.constants.items():
        theirs = other.constants.get(name)
        if name in ("rope", "attention") and theirs not in (None, own):
            text = f"The step has the settings of another type of layer: {theirs!r}, not {own!r}."
            yield slip("wrong-layer-type", text, **{name: theirs})
        elif theirs is not None and _are_alike_weights(name, own, theirs):
            stored = f", {theirs.name}," if isinstance(theirs, QTensor) and theirs.name else ""
            text = f"The weight of {other.name}{stored} is used in place of the step's own."
            yield slip("wrong-weight", text, **{name: theirs})


def _are_alike_weights(argument: str, own: Any, theirs: Any) -> bool:
    if argument in ("bank", "shared"):
        return bool(own.down.shape == theirs.down.shape)
    return argument in ("w", "weight", "bias", "taps") and own.shape == theirs.shape


def other_inputs(node: Node, known: Mapping[str, Rows], first: int) -> Iterator[Suspect]:
    """An earlier output of the same size, in the place of an input: a stale or a wrong buffer.

    It must hold every token from `first` on.
    """
    for argument, link in node.links.items():
        own = known[link.source].values
        for name, rows in reversed(list(known.items())):
            alike = rows.values.shape[1] == own.shape[1] and rows.values.dtype.kind != "i"
            if alike and rows.first <= first and name not in (node.name, link.source):
                text = f"Its {argument} is taken from {name}, and not from {link.source}."
                change = Change(links={argument: link._replace(source=name)})
                yield slip_by("wrong-input", text, change)
