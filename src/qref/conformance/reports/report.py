"""The outcome of a run, for people and for programs."""

import textwrap
from collections import Counter
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from qref.conformance.diagnosis.findings import Finding
from qref.conformance.judge import Verdict
from qref.conformance.reports.known_failures import KnownFailures
from qref.conformance.result import Result
from qref.wording import counted, listed, printable

FORMAT_VERSION = 1

_TOLD_IN_FULL = 4
_OUTDATED_TOLD = 20
_LABEL_WIDTH = 14
_LINE_WIDTH = 100


@dataclass(frozen=True, repr=False)
class Report:
    """`ok` is the verdict, and `str(report)` the diagnosis."""

    name: str
    strict: bool
    results: tuple[Result, ...]
    findings: tuple[Finding, ...]
    known: KnownFailures | None = None

    @property
    def counts(self) -> dict[Verdict, int]:
        tally = Counter(result.verdict for result in self.results)
        return {verdict: tally[verdict] for verdict in Verdict}

    @property
    def ok(self) -> bool:
        """The failures are exactly the known ones, if any, and not every case was declined."""
        counts = self.counts
        as_known = counts[Verdict.FAIL] == len(self.excused) and not self.outdated
        return as_known and counts[Verdict.UNSUPPORTED] < len(self.results)

    @property
    def excused(self) -> dict[str, str]:
        """The reason for each known failure of this run, by id."""
        entries = self.known.listed if self.known else {}
        failed = (result.case.id for result in self.results if result.verdict == Verdict.FAIL)
        return {id: entries[id].reason for id in failed if id in entries}

    @property
    def outdated(self) -> dict[str, str]:
        """What is wrong with the known failures: by id, or by a pattern that matches no case."""
        if self.known is None:
            return {}
        file, entries = self.known.file, self.known.listed
        found = {e.pattern: f"matches no case ({file}:{e.line})" for e in self.known.idle}
        for result in self.results:
            if result.verdict != Verdict.FAIL and (entry := entries.get(result.case.id)):
                found[result.case.id] = f"is listed, and is {result.verdict} ({file}:{entry.line})"
        return found

    def __bool__(self) -> bool:
        """So that `assert qref.check(...)` can fail."""
        return self.ok

    def __repr__(self) -> str:
        return f"<Report {self.headline}>"

    def __str__(self) -> str:
        lines = [self.headline, *self._unsupported(), *self._outdated()]
        numbered = list(enumerate(self.findings, 1))
        for place, finding in numbered[:_TOLD_IN_FULL]:
            lines += ["", f"{place}. {finding.title}", "", *told_in_full(finding)]
        if rest := numbered[_TOLD_IN_FULL:]:
            lines += ["", *(f"{place}. {f.title}; see {f.lead.case.id}" for place, f in rest)]
        return "\n".join(map(printable, lines))

    def save(self, folder: str | PathLike[str]) -> list[Path]:
        """Write a reproducer of each finding into `folder`, and return their subfolders."""
        from qref.conformance.reports.reproducers import save_reproducers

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
            "known_failures": self.known and {"excused": self.excused, "outdated": self.outdated},
        }

    @property
    def outcome(self) -> str:
        if self.ok:
            return "ok"
        return "FAIL" if self.findings or self.outdated else "NOTHING JUDGED"

    @property
    def headline(self) -> str:
        tally = ", ".join(f"{count:,} {verdict}" for verdict, count in self.counts.items() if count)
        tally += f"; {counted(len(self.excused), 'known failure')}" if self.known else ""
        return f"{self.name}: {self.outcome} ({counted(len(self.results), 'case')}: {tally})"

    def _outdated(self) -> list[str]:
        lines = [printable(f"{name} {what}") for name, what in self.outdated.items()]
        if len(lines) > _OUTDATED_TOLD:
            lines[_OUTDATED_TOLD:] = [f"and {len(lines) - _OUTDATED_TOLD:,} more"]
        return labelled("Outdated", "\n".join(lines)) if lines else []

    def _unsupported(self) -> list[str]:
        reasons = Counter(
            result.message for result in self.results if result.verdict == Verdict.UNSUPPORTED
        )
        told = [f"{reason} ({counted(count, 'case')})" for reason, count in reasons.most_common()]
        return labelled("Unsupported", printable(listed(told, limit=4))) if told else []


def told_in_full(finding: Finding) -> list[str]:
    lines = []
    for label, text in finding.remarks:
        if label in ("Case", "Also fails"):  # each starts a paragraph
            lines.append("")
        lines += labelled(label, text)
    return lines


def labelled(label: str, text: str) -> list[str]:
    wrapper = textwrap.TextWrapper(
        _LINE_WIDTH - _LABEL_WIDTH, break_long_words=False, break_on_hyphens=False
    )
    lines = [line for paragraph in text.split("\n") for line in wrapper.wrap(paragraph)]
    labels = [f"  {label}", *[""] * (len(lines) - 1)]
    return [f"{left:{_LABEL_WIDTH}}{line}" for left, line in zip(labels, lines, strict=True)]
