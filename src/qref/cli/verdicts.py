"""What `conform` and `judge` share: their options, and the forms that their result takes."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from qref.cli import terminal
from qref.conformance.reports.known_failures import first_list
from qref.conformance.reports.report import FORMAT_VERSION, Report
from qref.errors import QrefError


def _file(flag: str, help: str) -> Any:
    return typer.Option(flag, metavar="FILE", help=help)


ShardOption = Annotated[str, typer.Option(metavar="I/N", help="Take the Ith of N equal shares.")]
ReproducersOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Save a reproducer of each finding.")
]
KnownOption = Annotated[
    Path | None, _file("--known-failures", "The cases that must fail, and the only ones that may.")
]
FirstListOption = Annotated[
    Path | None, _file("--write-known-failures", "List this run's failures in a new file.")
]
JunitOption = Annotated[Path | None, _file("--junit", "Write JUnit XML.")]
HtmlOption = Annotated[Path | None, _file("--html", "Write a self-contained page.")]


@dataclass(frozen=True)
class Destinations:
    """Where the result of a run goes."""

    json: bool
    junit: Path | None
    html: Path | None
    first_list: Path | None
    reproducers: Path | None

    def open(self, known: Path | None) -> None:
        """Find a bad path before the run, and leave no earlier run's report standing."""
        paths = [path for path in (known, self.junit, self.html, self.first_list) if path]
        if len({os.path.realpath(path) for path in paths}) < len(paths):
            raise QrefError("one file is named for two purposes")
        if self.first_list and known:
            raise QrefError("--write-known-failures starts a list: leave out --known-failures")
        if self.first_list and os.path.lexists(self.first_list):
            raise QrefError(f"{self.first_list} exists, and its reasons would be lost")
        for path in filter(None, (self.junit, self.html)):
            terminal.write_file(path, "")

    def say(self, text: str) -> None:
        """Print a result, unless stdout is kept for the JSON."""
        if not self.json:
            terminal.say(text)

    def tell(self, report: Report, subfolder: str = "") -> None:
        """Print a report and save its reproducers, without waiting for any other."""
        self.say(str(report))
        if self.reproducers:
            for folder in report.save(self.reproducers / subfolder):
                terminal.note(f"Reproducer: {folder}")

    def finish(
        self,
        reports: Sequence[Report],
        reference: Mapping[str, Any] | None = None,
        not_run: Mapping[str, str] | None = None,
        ids: Iterable[str] = (),
    ) -> None:
        """Write the files and the JSON, and exit. `ids` are those that a first list may match."""
        if self.junit:  # these two are imported only if asked for, to keep a short run short
            from qref.conformance.reports.junit import junit

            terminal.write_file(self.junit, junit(reports))
        if self.html:
            from qref.conformance.reports.page import page

            terminal.write_file(self.html, page(reports))
        if self.first_list:
            terminal.write_file(self.first_list, first_list(reports[0].findings, ids))
        ok = all(reports) and (reference is None or reference["ok"])
        if self.json:
            outcome = {"reference": reference, "reports": [report.to_json() for report in reports]}
            terminal.say_json(
                {"format_version": FORMAT_VERSION, "ok": ok, **outcome, "not_run": not_run or {}}
            )
        terminal.finish(ok)
