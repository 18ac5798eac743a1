"""Which suspects are worth trying on which steps of a span, and in what order."""

from collections.abc import Iterator

import numpy as np

from qref.conformance.replay.graph import Node, walk
from qref.conformance.replay.spans import Span
from qref.conformance.replay.suspects.mix_ups import borrowed, other_inputs
from qref.conformance.replay.suspects.of_the_suite import catalogued, other_conventions
from qref.conformance.replay.suspects.slips import short_sums, slips
from qref.conformance.replay.suspects.suspect import Suspect
from qref.conformance.replay.values import call_of
from qref.model import Model
from qref.numerics import Array

_SHORT_SPAN = 5  # in a longer one, each suspect costs a layer, so the far-fetched are left out
_MOST_PRODUCTS = 2**25  # for a mistaken kernel, which is as slow as the reference


def suspects_of(span: Span, model: Model) -> Iterator[tuple[Node, Suspect]]:
    """Several may give the same output, so those that tell the most come first."""
    known, ids, tokens = span.replayer.known, span.replayer.ids, span.sample.tokens
    calls = {node: call_of(node, known, ids, tokens)[0] for node in span.nodes}
    for node, call in calls.items():
        may_run_kernels = _is_short(span) and _products(span, node) <= _MOST_PRODUCTS
        for suspect in catalogued(node, call, model, _rows_read(span, node)):
            if may_run_kernels or not suspect.change.kernel:
                yield node, suspect
    for node in span.nodes:
        yield from ((node, suspect) for suspect in slips(node, model, int(tokens[0])))
    yield from _borrowings(span, model)
    for node, call in calls.items():
        found = list(other_conventions(node, call))
        if _is_short(span):
            found += [*short_sums(node), *other_inputs(node, known, _first_needed(span, node))]
        yield from ((node, suspect) for suspect in found)


def _is_short(span: Span) -> bool:
    return len(span.nodes) <= _SHORT_SPAN


def _first_needed(span: Span, node: Node) -> int:
    """The first token for which the sample depends on the node's inputs."""
    onwards = span.nodes[span.nodes.index(node) :]
    return 0 if any(each.mixes_tokens for each in onwards) else int(span.sample.tokens[0])


def _rows_read(span: Span, node: Node) -> Array:
    """The rows of the node's weight, if it has one, on which the sample depends."""
    if node.operation == "gather":
        return np.array(span.replayer.ids)
    return span.sample.columns if node is span.last else np.arange(node.width)


def _products(span: Span, node: Node) -> int:
    """About how many multiplications a kernel for the node would make."""
    last_token = int(span.sample.tokens[-1])
    if node.operation == "attention":
        return node.width * last_token**2
    tokens = len(span.sample.tokens) if node is span.last else last_token + 1
    return node.width * tokens * (node.links["x"].columns.size if "x" in node.links else 1)


def _borrowings(span: Span, model: Model) -> list[tuple[Node, Suspect]]:
    """What each step of the span may have taken from any step of the model."""
    found: list[tuple[Node, Suspect]] = []

    def borrow_from(other: Node) -> None:
        for node in span.nodes:
            # A bank may be a copy, and a long span is slow, so those try only their neighbours'.
            is_near = other.role == node.role and abs((node.layer or 0) - (other.layer or 0)) <= 1
            is_cheap = _is_short(span) and node.operation != "experts"
            if is_cheap or is_near or node.operation in ("rope", "attention"):
                found.extend((node, suspect) for suspect in borrowed(node, other))

    walk(model, borrow_from)
    return found
