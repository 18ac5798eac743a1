"""A dumped step with the undumped ones that lead to it: the unit that is replayed and judged."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from qref.conformance.bounds.estimate import Estimate
from qref.conformance.case import Bound, Call, Kernel
from qref.conformance.judge import inside
from qref.conformance.replay.estimates import Task, estimate
from qref.conformance.replay.graph import Link, Node
from qref.conformance.replay.precision import Precision
from qref.conformance.replay.sampling import Sample
from qref.conformance.replay.values import Rows, call_of, first_known, reference_of
from qref.numerics import Array


@dataclass(frozen=True)
class Change:
    """What a runtime may have done in a step's place: another call, other inputs, or a kernel."""

    call: Callable[[Call], Call] = lambda call: call
    links: Mapping[str, Link] = field(default_factory=dict)
    kernel: Kernel | None = None
    looks_ahead: bool = False  # the call needs the tokens after those that are judged

    def relinked(self, node: Node) -> Node:
        return replace(node, links={**node.links, **self.links})


@dataclass(frozen=True)
class Replayer:
    """It evaluates steps from `known`: the outputs of earlier ones, by name."""

    ids: Sequence[int]
    precision: Precision
    known: Mapping[str, Rows]

    def output(
        self, node: Node, sample: Sample, change: Change | None = None, claimed: Array | None = None
    ) -> Estimate:
        """[tokens, columns] of the sample. `claimed` is the runtime's, if it dumped the step."""
        change = change or Change()
        node = change.relinked(node)
        given = np.arange(len(self.ids)) if change.looks_ahead else sample.tokens
        call, radii = call_of(node, self.known, self.ids, given)
        task = Task(change.call(call), radii, self.precision, sample, claimed)
        result = estimate(node.operation, task)
        if change.kernel is None:
            return result

        def made_by(kernel: Kernel) -> Array:
            output = call.outputs_of(kernel)[0 if node.operation == "route.ids" else -1]
            rows = output.reshape(-1, node.width)
            rows = rows[sample.tokens] if node.mixes_tokens else rows
            return rows[:, sample.columns].astype(np.float64)

        # A kernel knows nothing of the runtime's precision, so it counts only where it errs.
        made, right = made_by(change.kernel), made_by(reference_of(node.operation))
        return Estimate(np.where(made == right, result.value, made), result.radius)

    def carried(self, node: Node, tokens: range, change: Change | None = None) -> Rows:
        """A step that was not dumped, for those of the tokens whose inputs are known."""
        node = change.relinked(node) if change else node
        first = max(first_known(node, self.known, len(self.ids)), tokens.start)
        if first >= tokens.stop:
            return Rows(len(self.ids), np.empty((0, node.width), np.float32))
        sample = Sample(np.arange(first, tokens.stop), np.arange(node.width))
        return Rows.estimated(first, self.output(node, sample, change))


@dataclass(frozen=True)
class Span:
    """`nodes` ends with the dumped one. `replayer` knows all their inputs and their outputs."""

    nodes: tuple[Node, ...]
    replayer: Replayer
    sample: Sample

    @property
    def last(self) -> Node:
        return self.nodes[-1]

    @cached_property
    def actual(self) -> Array:
        return self.replayer.known[self.last.name].at(*self.sample)

    def compare(self, changes: Mapping[str, Change] | None = None) -> "Comparison":
        """The steps that have `changes` are replayed afresh, with whatever follows them."""
        steps = changes or {}
        changed: dict[str, Rows] = {}
        known = ChainMap(changed, dict(self.replayer.known))
        replayer = replace(self.replayer, known=known)
        looks_ahead = any(change.looks_ahead for change in steps.values())
        end = len(replayer.ids) if looks_ahead else self.sample.tokens[-1] + 1
        for node in self.nodes[:-1]:
            if node.name in steps or any(link.source in changed for link in node.links.values()):
                tokens = range(known[node.name].first, end)
                changed[node.name] = replayer.carried(node, tokens, steps.get(node.name))
        own = steps.get(self.last.name)
        return Comparison(self.actual, replayer.output(self.last, self.sample, own, self.actual))


@dataclass(frozen=True)
class Comparison:
    """Both are [tokens, columns] of a sample."""

    actual: Array
    due: Estimate

    @cached_property
    @np.errstate(all="ignore")
    def wrong(self) -> Array:
        if self.actual.dtype.kind == "i":
            return np.asarray(np.abs(self.actual - self.due.value) > self.due.radius)
        return ~inside(self.actual, Bound(self.due.value, self.due.radius))

    @cached_property
    @np.errstate(all="ignore")
    def difference(self) -> float:
        """A row's error over its length, on average. An unmatched NaN or infinity costs 1."""
        got, due = self.actual.astype(np.float64), self.due.value
        is_finite = np.isfinite(got) & np.isfinite(due)
        unmatched = ~is_finite & (got != due) & ~(np.isnan(got) & np.isnan(due))
        got, due = np.where(is_finite, got, 0), np.where(is_finite, due, 0)
        error, *lengths = (np.linalg.norm(each, axis=1) for each in (got - due, got, due))
        relative = np.where(error == 0, 0, error / np.maximum(*lengths))
        return float(np.mean(relative + unmatched.any(axis=1)))


@np.errstate(all="ignore")
def looseness(values: Array, radius: Array) -> float:
    """The median radius over its row's mean magnitude. From 1 on, zeros would mostly pass."""
    if not values.size:
        return np.inf
    relative = np.where(radius == 0, 0, radius / np.abs(values).mean(axis=1, keepdims=True))
    return float(np.quantile(np.where(np.isnan(relative), np.inf, relative), 0.5, method="higher"))
