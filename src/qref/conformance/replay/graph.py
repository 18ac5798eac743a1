"""Which step feeds which, found by running the decoder on labels in place of values."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from qref.errors import QrefError
from qref.model import Model, Step
from qref.numerics import Array

MAX_TOKENS = 2**17
LOGITS = "logits"  # the last step's output once more, as the runtime hands it out

# The decoder's own choices, which a dump's declarations replace.
_OF_PRECISION = ("dtype", "arithmetic", "compute_dtype", "casts")
_SHAPED_AS = {"glu": "gate", "log_decay": "a", "gated_delta": "v"}  # all others, as x
_MIXING = ("attention", "convolution", "gated_delta")


class Link(NamedTuple):
    """An input: these `columns` of each token's row of `source`, in the shape that they have."""

    source: str
    columns: Array


@dataclass(frozen=True, eq=False)
class Node:
    """A step, for any tokens. `route` is two nodes: "route.ids" and "route.weights"."""

    name: str
    operation: str
    shape: tuple[int, ...]  # of one token's output
    constants: Mapping[str, Any]
    links: Mapping[str, Link]

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def mixes_tokens(self) -> bool:
        return self.operation in _MIXING

    @property
    def layer(self) -> int | None:
        return int(self.name.split(".")[1]) if self.name.startswith("layers.") else None

    @property
    def role(self) -> str:
        """The name without its layer."""
        return self.name if self.layer is None else self.name.split(".", 2)[2]


def walk(model: Model, visit: Callable[[Node], object]) -> None:
    """Visit the steps in their order. Nothing is computed, and no layer's weights are kept."""
    last: list[Node] = []

    def observer(step: Step) -> Any:
        last[:] = _nodes(step)
        for node in last:
            visit(node)
        labels = _labels(last[-1].shape)[None].astype(np.float32)
        # A pair's other member is the ids, or a state that one pass never reads.
        return (labels, labels) if step.operation in ("route", "gated_delta") else labels

    model.logits([0], observer=observer)
    link = Link(last[-1].name, _labels(last[-1].shape))
    visit(Node(LOGITS, "copy", last[-1].shape, {}, {"x": link}))


def step_names(model: Model) -> list[str]:
    names: list[str] = []
    walk(model, lambda node: names.append(node.name))
    return names


def check_ids(model: Model, ids: Sequence[int]) -> None:
    vocabulary = model.weights.require("embedding").rows
    if not 0 < len(ids) <= MAX_TOKENS:
        raise QrefError(f"a trace takes 1 to {MAX_TOKENS:,} tokens, not {len(ids):,}")
    if outside := [id for id in ids if not 0 <= id < vocabulary]:
        raise QrefError(f"token {outside[0]} is not among this model's {vocabulary:,}")


def _nodes(step: Step) -> list[Node]:
    arguments = step.arguments
    links = {
        name: Link(source, arguments[name][0].astype(np.intp))
        for name, source in step.sources.items()
    }
    constants = {
        name: value
        for name, value in arguments.items()
        if name not in links and name not in _OF_PRECISION
    }
    if step.operation == "route":
        shape = (arguments["router"].top_k,)
        ids = Node(f"{step.name}.ids", "route.ids", shape, constants, links)
        links = links | {"ids": Link(ids.name, _labels(shape))}
        return [ids, Node(f"{step.name}.weights", "route.weights", shape, constants, links)]
    if step.operation == "experts":
        for member in ("ids", "weights"):
            links[member] = links[member]._replace(source=f"{links[member].source}.{member}")
    return [Node(step.name, step.operation, _shape(step), constants, links)]


def _shape(step: Step) -> tuple[int, ...]:
    arguments = step.arguments
    match step.operation:
        case "gather":
            return (arguments["w"].width,)
        case "matmul":
            return (arguments["w"].rows,)
        case "attention":
            return (arguments["q"].shape[1], arguments["v"].shape[2])
    return tuple(arguments[_SHAPED_AS.get(step.operation, "x")].shape[1:])


def _labels(shape: tuple[int, ...]) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)
