"""The outcome of a run, for people and for programs."""

import textwrap
from collections import Counter
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from qref.conformance.findings import Finding
from qref.conformance.judge import Verdict
from qref.conformance.result import Result
from qref.conformance.wording import counted, listed, printable

FORMAT_VERSION = 1

_TOLD_IN_FULL = 4
_LABEL_WIDTH = 14
_LINE_WIDTH = 100


@dataclass(frozen=True, repr=False)
class Report:
    """`ok` is the verdict, and `str(report)` the diagnosis."""

    name: str
    strict: bool
    results: tuple[Result, ...]
    findings: tuple[Finding, ...]

    @property
    def counts(self) -> dict[Verdict, int]:
        tally = Counter(result.verdict for result in self.results)
        return {verdict: tally[verdict] for verdict in Verdict}

    @property
    def ok(self) -> bool:
        """Nothing failed and something passed. Refusing every case is no way to pass."""
        counts = self.counts
        return not counts[Verdict.FAIL] and counts[Verdict.UNSUPPORTED] < len(self.results)

    def __bool__(self) -> bool:
        """So that `assert qref.check(...)` can fail."""
        return self.ok

    def __repr__(self) -> str:
        return f"<Report {self._headline()}>"

    def __str__(self) -> str:
        lines = [self._headline(), *self._unsupported()]
        for place, finding in enumerate(self.findings, 1):
            if place <= _TOLD_IN_FULL:
                lines += ["", f"{place}. {finding.title}", "", *_told(finding)]
            else:
                lines += [""] * (place == _TOLD_IN_FULL + 1)
                lines.append(f"{place}. {finding.title}; see {finding.lead.case.id}")
        return "\n".join(map(printable, lines))

    def save(self, folder: str | PathLike[str]) -> list[Path]:
        """Write a reproducer of each finding into `folder`, and return their subfolders."""
        from qref.conformance.reproducers import save_reproducers

        return save_reproducers(self, Path(folder))

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "ok": self.ok,
            "strict": self.strict,
            "counts": {verdict.value: count for verdict, count in self.counts.items()},
            "findings": [finding.to_json() for finding in self.findings],
            "results": [result.to_json() for result in self.results],
        }

    def _headline(self) -> str:
        outcome = "ok" if self.ok else "FAIL" if self.findings else "NOTHING JUDGED"
        tally = ", ".join(f"{count:,} {verdict}" for verdict, count in self.counts.items() if count)
        return f"{self.name}: {outcome} ({counted(len(self.results), 'case')}: {tally})"

    def _unsupported(self) -> list[str]:
        reasons = Counter(
            result.message for result in self.results if result.verdict == Verdict.UNSUPPORTED
        )
        told = [f"{reason} ({counted(count, 'case')})" for reason, count in reasons.most_common()]
        return labelled("Unsupported", printable(listed(told, limit=4))) if told else []


def _told(finding: Finding) -> list[str]:
    lines = []
    for label, text in finding.remarks:
        lines += [""] * (label in ("Case", "Also fails")) + labelled(label, text)
    return lines


def labelled(label: str, text: str) -> list[str]:
    wrapper = textwrap.TextWrapper(
        _LINE_WIDTH - _LABEL_WIDTH, break_long_words=False, break_on_hyphens=False
    )
    lines = [line for paragraph in text.split("\n") for line in wrapper.wrap(paragraph)]
    labels = [f"  {label}", *[""] * (len(lines) - 1)]
    return [f"{left:{_LABEL_WIDTH}}{line}" for left, line in zip(labels, lines, strict=True)]
