"""`qref export`: write cases as files, for an adapter in any language."""

from pathlib import Path
from typing import Annotated

import typer

from qref.cli import terminal
from qref.conformance.catalogue import select_cases
from qref.conformance.directory import export as exporting
from qref.conformance.directory.tiers import Tier
from qref.wording import counted


def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="New, empty, or an export.")],
    patterns: terminal.PatternsArgument = None,
    tier: Annotated[
        Tier | None,
        typer.Option(
            help="core: the lightest cases, and the default without a pattern. full: every small "
            "case, and the default with one. huge: the large cases too."
        ),
    ] = None,
    with_expected: Annotated[
        bool, typer.Option("--with-expected", help="Add answers and bounds, to test without qref.")
    ] = False,
    jobs: terminal.JobsOption = 1,
    json: terminal.JsonOption = False,
) -> None:
    """Write cases as files, for an adapter in any language."""
    patterns = patterns or []
    tier = tier or (Tier.FULL if patterns else Tier.CORE)
    with terminal.progress(len(select_cases(*patterns))) as advance:
        header = exporting.export(
            folder, patterns, tier, with_expected, jobs, lambda case: advance(case.group, 1)
        )
    size = exporting.size_of(folder)
    if json:
        terminal.say_json(header | {"bytes": size})
        return
    written = f"{counted(header['cases'], 'case')} of the {tier} tier, {size / 1e6:.1f} MB"
    terminal.say(terminal.printable(f"{folder}: {written}"))
    for name, count in header["left_out"].items():
        if count:
            terminal.say(f"  left out: {counted(count, 'case')}, which --tier {name} adds")
