"""Replaying a dump: each step from the runtime's own inputs, so that it answers only for itself."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from qref.conformance.case import Remark
from qref.conformance.replay import sampling
from qref.conformance.replay.diagnosis import diagnose
from qref.conformance.replay.dump import Dump
from qref.conformance.replay.graph import LOGITS, Node, check_ids, step_names, walk
from qref.conformance.replay.outcome import (
    NOT_CHECKED,
    WITHIN_BOUND,
    WRONG,
    Finding,
    Judged,
    Outcome,
)
from qref.conformance.replay.precision import Precision
from qref.conformance.replay.prompt import check_tokens
from qref.conformance.replay.ranges import Ranges
from qref.conformance.replay.spans import Comparison, Replayer, Span, looseness
from qref.conformance.replay.values import Rows, container_of, dumped_rows, first_known
from qref.errors import QrefError
from qref.model import Model

_KEPT = 32  # steps. No input lies further back, and no span of one layer is longer
_HEAD_TOKENS = 8  # for which undumped logits are worked out
_FINEST, _COARSEST = 2**-8, 0.3  # what quantizing a weight, to 8 bits or to 2, does to a product
_OTHER_WEIGHTS = (
    "most products are off by as much as quantizing a weight costs: "
    "replay against the very file that the runtime loaded"
)


def replay(
    model: Model,
    dump: Dump,
    expected: Sequence[int] | None = None,
    advance: Callable[[str, int], None] = lambda label, amount: None,
) -> Outcome:
    """`expected` are the prompt's ids, if it is known. `advance` is called once for each step."""
    check_ids(model, dump.ids)
    findings, warnings = check_tokens(model.checkpoint, dump.ids, expected)
    names = step_names(model)
    run = _Run(model, dump, sum(name in dump.entries for name in names))

    def visit(node: Node) -> None:
        run.visit(node)
        advance(node.name, 1)

    walk(model, visit)
    findings += sorted(run.findings(), key=lambda finding: names.index(finding.steps[0]))
    declared = {"container": container_of(model), **dump.declared}
    declared |= run.replayer.precision.declarations()
    unknown = [name for name in dump.entries if name not in run.judged]
    steps = [step for step in run.judged.values() if step.dumped or step.name != LOGITS]
    return Outcome(dump.ids, declared, findings, warnings + run.ranges.warnings(), steps, unknown)


class _Run:
    """One pass over the steps. It holds the outputs of the latest few, and nothing older."""

    def __init__(self, model: Model, dump: Dump, dumped_steps: int) -> None:
        self.model, self.dump = model, dump
        self.left = dumped_steps  # after the last of them, nothing needs evaluating
        self.known: dict[str, Rows] = {}
        self.nodes: dict[str, Node] = {}
        # For each undumped step: those that pass with it, if a dumped step that reads it passes.
        # They are itself and the undumped ones before it, as far back as the bounds are sharp.
        self.sharp: dict[str, set[str]] = {}
        self.replayer = Replayer(dump.ids, Precision.of(dump, container_of(model)), self.known)
        self.ranges = Ranges()
        self.judged: dict[str, Judged] = {}
        self.products: list[str] = []  # the matmuls that were judged
        self.first: Finding | None = None  # of the first wrong span, the only one diagnosed
        self.furthest: tuple[Span, Comparison] | None = None  # of the spans that are too loose

    def visit(self, node: Node) -> None:
        self.judged[node.name] = Judged(node.name, NOT_CHECKED, node.name in self.dump.entries)
        if not self.left:
            return
        self.nodes[node.name] = node
        sharp = {node.name}
        for link in node.links.values():
            sharp |= self.sharp.get(link.source, set())
        if node.name in self.dump.entries:
            self.left -= 1
            rows = self.known[node.name] = dumped_rows(self.dump, node, self.model)
            self.ranges.watch_output(node.name, rows.values, rows.first)
            self._judge(node, sharp)
        else:
            end = len(self.dump.ids)
            first = max(end - _HEAD_TOKENS, 0) if node.name.startswith("head.") else 0
            rows = self.known[node.name] = self.replayer.carried(node, range(first, end))
            is_sharp = rows.radius is not None and looseness(rows.values, rows.radius) < 1
            self.sharp[node.name] = sharp if is_sharp else set()
        for name in list(self.nodes)[:-_KEPT]:
            del self.nodes[name], self.known[name]
            self.sharp.pop(name, None)

    def _judge(self, node: Node, sharp: set[str]) -> None:
        end, rows = len(self.dump.ids), self.known[node.name]
        if node.operation == "route.weights" and node.links["ids"].source not in self.dump.entries:
            raise QrefError(f"the dump has {node.name}, which means nothing without its ids")
        if not (tokens := range(max(rows.first, first_known(node, self.known, end)), end)):
            return
        # A span may be diagnosed after its steps have gone from here.
        replayer = replace(self.replayer, known=dict(self.known))
        span = Span(self._leading_to(node), replayer, self._sample(node, tokens))
        seen = span.compare()
        loose, verdict = looseness(seen.due.value, seen.due.radius), NOT_CHECKED
        if seen.wrong.any():
            verdict = WRONG
            self.first = self.first or diagnose(span, seen, self.model)
        elif loose < 1:
            verdict = WITHIN_BOUND
            self.judged |= {name: Judged(name, verdict, False) for name in sharp}
        is_open = any(self.judged[each.name].verdict == NOT_CHECKED for each in span.nodes[:-1])
        if is_open and not (self.furthest and self.furthest[1].difference >= seen.difference):
            self.furthest = span, seen
        if node.operation == "matmul":
            self.products.append(node.name)
        share = seen.actual.size / rows.values.size
        self.judged[node.name] = Judged(node.name, verdict, True, seen.difference, loose, share)

    def _leading_to(self, last: Node) -> tuple[Node, ...]:
        """The undumped steps that feed a step, as far back as their inputs are held, and itself."""
        wanted, span = {last.name}, []
        for node in reversed(self.nodes.values()):
            sources = {link.source for link in node.links.values()}
            if node.name in wanted and sources <= self.known.keys():
                span.append(node)
                wanted |= sources - self.dump.entries.keys()
        return tuple(reversed(span))

    def _sample(self, node: Node, tokens: range) -> sampling.Sample:
        columns = np.arange(node.width)
        if node.operation == "matmul":
            columns = sampling.some_columns(node.width, node.constants["w"].width)
        chosen = sampling.some_tokens(tokens, len(columns))
        if node.operation == "experts":
            source, slots = node.links["ids"]
            ids = self.known[source].at(np.array(tokens), slots)
            chosen = np.union1d(chosen, tokens.start + sampling.first_to_meet_each_expert(ids))
        return sampling.Sample(chosen, columns)

    def findings(self) -> list[Finding]:
        first = self.first
        if not first and self.furthest and not self.ranges.non_finite:
            first = diagnose(*self.furthest, self.model)
            for name in first.steps if first else ():
                self.judged[name] = self.judged[name]._replace(verdict=WRONG)
        if first and first.kind in ("pattern", "precision") and self._has_other_weights(first):
            if self.dump.declared.get("container") not in (None, container_of(self.model)):
                raise QrefError(f"{_OTHER_WEIGHTS} (the dump's container is not the model's)")
            remarks = Remark("Mistake", f"{_OTHER_WEIGHTS.capitalize()}."), *first.remarks[1:]
            first = Finding("model", "other-weights", first.steps, remarks)
        return ([first] if first else []) + self.ranges.findings()

    def _has_other_weights(self, first: Finding) -> bool:
        """Whether most products are wrong by more than a rounding, but are not wholly wrong."""
        # Activations in 8 bits cost what weights in 8 bits do.
        finest = _FINEST * (4 if first.kind == "precision" else 1)
        steps = [self.judged[name] for name in self.products]
        wrong = [step.difference or 0 for step in steps if step.verdict == WRONG]
        near = [difference for difference in wrong if finest < difference < _COARSEST]
        return 2 * len(near) > len(steps) > 1
