"""What came of a trace, for people and for programs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from qref.conformance.case import Remark
from qref.conformance.reports.report import labelled
from qref.wording import counted, listed, printable, spans

FORMAT_VERSION = 1

WITHIN_BOUND, WRONG, NOT_CHECKED = "within bound", "wrong", "not checked"


class Finding(NamedTuple):
    """`kind` is "tokens", "range", "pattern" or that of a `Cause`. `steps` are where it lies."""

    kind: str
    name: str
    steps: tuple[str, ...]
    remarks: tuple[Remark, ...]

    def lines(self, title: str) -> list[str]:
        place = f" in {listed(self.steps)}" if self.steps else ""
        told = [line for remark in self.remarks for line in labelled(*remark)]
        return ["", f"{title}: {self.name}{place}", *told]

    def to_json(self) -> dict[str, Any]:
        remarks = [remark._asdict() for remark in self.remarks]
        return self._asdict() | {"steps": list(self.steps), "remarks": remarks}


class Judged(NamedTuple):
    """A step's verdict. The figures are None unless the step was dumped and replayed."""

    name: str
    verdict: str
    dumped: bool
    difference: float | None = None  # a row's error over its length, on average
    looseness: float | None = None  # the bound's median over a row's mean magnitude
    share: float | None = None  # of the dumped values, how many were judged


@dataclass(frozen=True)
class Outcome:
    """A recording judges nothing, so it has no `steps`."""

    ids: Sequence[int]
    declared: Mapping[str, str]
    findings: Sequence[Finding]
    warnings: Sequence[Finding]
    steps: Sequence[Judged] | None = None
    unknown: Sequence[str] = ()  # arrays of the dump that are no step of the model

    @property
    def ok(self) -> bool:
        """To check nothing is no way to pass."""
        return not self.findings and (self.steps is None or self._is_judged)

    @property
    def _is_judged(self) -> bool:
        """The embedding and the head alone say nothing about the layers."""
        return any(name.startswith("layers.") for name in self._names(WITHIN_BOUND))

    def _names(self, verdict: str) -> list[str]:
        return [step.name for step in self.steps or () if step.verdict == verdict]

    def _verdict(self) -> str:
        if self.ok:
            return "ok as far as checked" if self._names(NOT_CHECKED) else "ok"
        return "FAIL" if self.findings else "NO LAYER JUDGED"

    def __str__(self) -> str:
        counts = {each: len(self._names(each)) for each in (WRONG, WITHIN_BOUND, NOT_CHECKED)}
        tally = ", ".join(f"{count:,} {each}" for each, count in counts.items() if count)
        extent = counted(len(self.ids), "token")
        extent += f"; {counted(len(self.steps), 'step')}: {tally}" if self.steps else ""
        lines = [f"{self.declared.get('runtime', 'the dump')}: {self._verdict()} ({extent})"]
        lines += [line for remark in self._summary() for line in labelled(*remark)]
        for title, findings in (("Finding", self.findings), ("Warning", self.warnings)):
            lines += [line for finding in findings for line in finding.lines(title)]
        return "\n".join(map(printable, lines))

    def _summary(self) -> Iterator[Remark]:
        if self.steps is None:
            return
        stated = (f"{key} {value}" for key, value in self.declared.items() if key != "runtime")
        yield Remark("Judged as", ", ".join(stated))
        passed = [step for step in self.steps if step.verdict == WITHIN_BOUND]
        if replayed := [step for step in passed if step.dumped]:
            widest = max(replayed, key=lambda step: step.looseness or 0)
            middle = sorted(step.looseness or 0 for step in replayed)[len(replayed) // 2]
            text = f"{middle:.2g} of a typical value in the median step, and at most"
            yield Remark("Bounds", f"{text} {widest.looseness:.2g}, in {widest.name}")
        for label, names in (
            ("Wrong", self._names(WRONG)),
            ("Sampled", [step.name for step in self.steps if (step.share or 1) < 1]),
            ("In spans", [step.name for step in passed if not step.dumped]),
            ("Not checked", self._names(NOT_CHECKED)),
            ("Not steps", list(self.unknown)),
        ):
            if names:
                yield Remark(label, by_role(names))
        if loose := [step for step in self.steps if step.verdict == NOT_CHECKED and step.dumped]:
            ranked = sorted(loose, key=lambda step: -(step.difference or 0))
            told = [f"{step.name} by {step.difference:.2g}" for step in ranked if step.difference]
            text = "Too few steps are dumped to bound the error of these."
            if told:
                text += f" Those that differ most from their replay are {listed(told[:3])}."
            yield Remark("Dump more", text)

    def to_json(self) -> dict[str, Any]:
        def finite(value: object) -> object:
            return None if isinstance(value, float) and not math.isfinite(value) else value

        return {
            "format_version": FORMAT_VERSION,
            "ok": self.ok,
            "ids": list(self.ids),
            "declared": dict(self.declared),
            "findings": [finding.to_json() for finding in self.findings],
            "warnings": [warning.to_json() for warning in self.warnings],
            "steps": [
                {key: finite(value) for key, value in step._asdict().items()}
                for step in self.steps or ()
            ],
            "unknown": list(self.unknown),
        }


def by_role(names: Sequence[str]) -> str:
    """As in "attention.q_rope and attention.k_rope in layers 0-29; head.output"."""
    layers: dict[str, list[int]] = {}
    for name in names:
        first, *rest = name.split(".", 2)
        if first == "layers" and len(rest) == 2 and rest[0].isdecimal():
            layers.setdefault(rest[1], []).append(int(rest[0]))
        else:
            layers[name] = []
    roles: dict[str, list[str]] = {}
    for role, own in layers.items():
        where = f" in layer{'s' if len(own) > 1 else ''} {spans(sorted(own))}" if own else ""
        roles.setdefault(where, []).append(role)
    return "; ".join(listed(own, limit=20) + where for where, own in roles.items())
