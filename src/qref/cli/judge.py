"""`qref judge`: give the verdicts on what an adapter wrote."""

from pathlib import Path
from typing import Annotated

import typer

from qref.cli import terminal, verdicts
from qref.conformance.ids import Ids
from qref.conformance.reports.known_failures import read_known_failures
from qref.conformance.running.exports import Export
from qref.conformance.selection import Shard
from qref.errors import QrefError


def judge(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="An export, with its outputs.")],
    patterns: terminal.PatternsArgument = None,
    name: Annotated[str | None, typer.Option(help="What to call the runtime in reports.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Demand the very bits.")] = False,
    known_failures: verdicts.KnownOption = None,
    first_list: verdicts.FirstListOption = None,
    shard: verdicts.ShardOption = "1/1",
    jobs: terminal.JobsOption = 1,
    json: terminal.JsonOption = False,
    junit: verdicts.JunitOption = None,
    html: verdicts.HtmlOption = None,
    reproducers: verdicts.ReproducersOption = None,
) -> None:
    """Judge the outputs that an adapter left in an export, and diagnose what fails."""
    destinations = verdicts.Destinations(json, junit, html, first_list, reproducers)
    destinations.open(known_failures)
    export = Export(folder)
    ids = Shard.parse(shard).of(_matching(export, patterns) if patterns else export.ids)
    known = read_known_failures(known_failures, export.ids) if known_failures else None
    with terminal.progress(len(ids)) as advance:
        report = export.judge(
            ids, name or str(folder), strict, jobs, known, lambda case: advance(case.group, 1)
        )
    destinations.tell(report)
    destinations.finish([report], ids=export.ids)


def _matching(export: Export, patterns: list[str]) -> list[str]:
    tree, chosen = Ids(export.ids), set()
    for pattern in patterns:
        if not (found := tree.matching(pattern)):
            raise QrefError(f"no case in {export.folder} matches {pattern!r}")
        chosen.update(found)
    return [id for id in export.ids if id in chosen]
