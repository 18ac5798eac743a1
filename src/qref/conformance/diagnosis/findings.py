"""From many failures to few causes. One bug fails dozens of cases, and is told once."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qref.conformance.case import Bound, Index, Kernel, Lapse, Remark
from qref.conformance.diagnosis.lapses import with_lapses
from qref.conformance.diagnosis.patterns import OF_SPECIAL_VALUES
from qref.conformance.judge import Verdict
from qref.conformance.result import Difference, Result
from qref.wording import counted, listed

_PROBLEMS = {
    "raised": "an exception",
    "mutated": "a changed input",
    "type": "no usable output",
    "shape": "the wrong shape",
    "dtype": "the wrong dtype",
    "missing": "no output file",
    "size": "an output file of the wrong size",
    "stale": "files of an earlier run",
    "unknown": "unknown to this release",
}

# Patterns that speak of places in one format's block, and so do not tie several formats together.
_OF_ONE_LAYOUT = ("misplaced", "same-positions")


@dataclass(frozen=True)
class Finding:
    """Failures that seem to share a cause, told through `lead`, the simplest that shows it."""

    title: str
    lead: Result
    failures: tuple[Result, ...]
    remarks: tuple[Remark, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "title": self.title,
            "lead": self.lead.case.id,
            "mistake": self.lead.mistake and self.lead.mistake.to_json(),
            "convention": self.lead.convention or None,
            "remarks": [remark._asdict() for remark in self.remarks],
            "cases": [failure.case.id for failure in self.failures],
        }


def find_causes(results: Sequence[Result], kernels: dict[str, Kernel]) -> tuple[Finding, ...]:
    """Group the failures, most numerous first. `kernels` are probed to explain the leads."""
    failures = [result for result in with_lapses(results) if result.verdict == Verdict.FAIL]
    by_cause: dict[Hashable, list[Result]] = defaultdict(list)
    for failure in failures:
        by_cause[_cause(failure)].append(failure)
    groups: dict[Hashable, list[Result]] = defaultdict(list)
    for cause, group in by_cause.items():
        # The same pattern in several formats is most likely one bug, in the code they share.
        patterns = () if group[0].mistake else _lead(group).patterns
        is_shared = patterns and patterns[0].name not in _OF_ONE_LAYOUT
        groups[patterns[0].name if is_shared else cause] += group
    largest_first = sorted(groups.values(), key=len, reverse=True)
    return tuple(_finding(group, results, kernels) for group in largest_first)


def _cause(failure: Result) -> Hashable:
    if failure.mistake:
        return "mistake", failure.mistake.name
    if failure.convention:
        return "convention", failure.convention
    if failure.problem == "raised":  # by type: the messages of one bug vary with the shape
        return "raised", failure.message.partition("(")[0]
    if failure.problem:
        return "problem", failure.problem
    # Formats each have code of their own, and conventions share theirs.
    case = failure.case
    return "values", case.operation.name if case.operation.alternatives else case.subject


def _variant(result: Result) -> str:
    return f"{result.case.group}/{result.case.variant}"


def _lead(failures: Sequence[Result]) -> Result:
    """In the first variant that fails, the simplest of the cases that tell the most."""
    candidates = [failure for failure in failures if _variant(failure) == _variant(failures[0])]
    return min(candidates, key=lambda failure: (failure.case.large, -_telling(failure)))


def _telling(failure: Result) -> int:
    """A rank for how much its patterns say of the cause. Positions alone say little."""
    names = {pattern.name for pattern in failure.patterns}
    # "Only infinities are wrong" would mislead if ordinary values are wrong in another case.
    if names & set(OF_SPECIAL_VALUES):
        return -1
    if names == {"same-positions"}:
        return 1
    return 2 if names else 0


def _finding(
    failures: Sequence[Result], results: Sequence[Result], kernels: dict[str, Kernel]
) -> Finding:
    lead = _lead(failures)
    case, call = lead.case, lead.case.build()
    siblings = [result for result in results if _variant(result) == _variant(lead)]

    remarks = _diagnosis(lead) + _isolation(failures, siblings)
    remarks += [Remark("Case", f"{case.id}\n{case.purpose}\n{case.operation.name}({call})")]
    if lead.difference:
        remarks += _difference(lead.difference)
        kernel = None if lead.mistake else kernels.get(case.operation.name)
        remarks += case.operation.explain(call, lead.difference.at, kernel)
        if case.bounds and (bound := case.bounds(call)[lead.difference.output]):
            remarks += _in_float64(bound, lead.difference.at)
    remarks += _extent(lead, failures, siblings)
    return Finding(_title(lead, failures), lead, tuple(failures), tuple(remarks))


def _title(lead: Result, failures: Sequence[Result]) -> str:
    subjects = listed(list(dict.fromkeys(failure.case.subject for failure in failures)), limit=4)
    cause = _PROBLEMS.get(lead.problem, "wrong values")
    if lead.mistake:
        cause = f"known mistake {lead.mistake.name}"
    elif lead.convention:
        cause = "another convention"
    return f"{subjects}: {cause}, in {counted(len(failures), 'case')}"


def _diagnosis(lead: Result) -> list[Remark]:
    remarks = [Remark("Problem", lead.message)] if lead.message else []
    other = [Remark("Convention", f"This is {lead.convention}.")] if lead.convention else []
    if mistake := lead.mistake:
        is_lapse = isinstance(mistake.kernels[lead.case.operation.name], Lapse)
        evidence = "fails the same cases" if is_lapse else "reproduces your output"
        return [
            *(remarks if is_lapse else ()),
            *(Remark("Pattern", pattern.text) for pattern in lead.patterns),
            Remark("Mistake", f"{mistake.wrong} Making that mistake {evidence}."),
            *other,
            Remark("Fix", mistake.fix),
            Remark("Symptom", mistake.symptom),
            Remark(mistake.source_label, mistake.source),
        ]
    if lead.difference and not other:
        seen = " ".join(pattern.text for pattern in lead.patterns)
        remarks.append(Remark("Pattern", seen or "None, and no known mistake was recognized."))
    return remarks + other


def _isolation(failures: Sequence[Result], siblings: Sequence[Result]) -> list[Remark]:
    """What the cases that vary one thing at a time have to say, if they disagree."""
    failed = {failure.case.id for failure in failures}
    varied = [(each.case.isolates, each) for each in siblings if each.case.isolates]
    wrong = list(dict.fromkeys(name for name, each in varied if each.case.id in failed))
    passing = dict.fromkeys(name for name, each in varied if each.passes)
    right = [name for name in passing if name not in wrong]
    if not wrong or not right:
        return []
    text = f"Varied one at a time: wrong for {listed(wrong)}; right for {listed(right)}."
    return [Remark("Fields", text)]


def _difference(difference: Difference) -> list[Remark]:
    which = f" of output {difference.output}" if difference.output else ""
    count = f"{difference.wrong:,} of {difference.size:,}"
    width = max(len(difference.expected.number), len(difference.actual.number))
    return [
        Remark("Wrong", f"{count} elements{which}, first at {list(difference.at)}"),
        *(
            Remark(label, f"{value.number:>{width}}  {value.bits}")
            for label, value in (("Expected", difference.expected), ("Got", difference.actual))
        ),
    ]


def _in_float64(bound: Bound, at: Index) -> list[Remark]:
    value, radius = (float(side[at]) for side in np.broadcast_arrays(*bound))
    text = f"{value:.9g}; this precision may cost {radius:.3g}"
    return [Remark("In float64", text)] if np.isfinite(radius) else []


def _extent(lead: Result, failures: Sequence[Result], siblings: Sequence[Result]) -> list[Remark]:
    """The other failures in a line or two, and the cases beside the lead that pass."""
    others = [failure for failure in failures if failure is not lead]
    beside = [other.case.name for other in others if _variant(other) == _variant(lead)]
    elsewhere = [other for other in others if _variant(other) != _variant(lead)]
    lines = [listed(beside)] if beside else []
    if elsewhere:
        places = dict.fromkeys(
            other.case.variant if other.case.group == lead.case.group else other.case.group
            for other in elsewhere
        )
        lines.append(f"{counted(len(elsewhere), 'case')} in {listed(list(places))}")
    passing = [result.case.name for result in siblings if result.passes]
    remarks = [Remark("Also fails", "\n".join(lines)), Remark("Passes", listed(passing))]
    return [remark for remark in remarks if remark.text]
