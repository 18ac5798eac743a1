"""`qref diff`: whether two checkpoints hold one model."""

from collections import Counter
from pathlib import Path
from statistics import median
from typing import Annotated

import typer

from qref.checkpoint import difference
from qref.cli import checkpoint_findings, terminal
from qref.wording import counted


def diff(
    a: Annotated[Path, typer.Argument(help="A model's file, any of its shards, or its folder.")],
    b: Annotated[Path, typer.Argument(help="Its conversion, its quantized copy or its original.")],
    jobs: terminal.JobsOption = 1,
    json: terminal.JsonOption = False,
) -> None:
    """Compare two checkpoints tensor by tensor, and name what a conversion got wrong."""
    report = difference.diff(a, b, jobs=jobs, progress=terminal.progress)
    if json:
        terminal.say_json(report.to_json())
    else:
        for label, path in (("A", a), ("B", b)):
            taken = ", taken as the source" * (label == report.source)
            terminal.say(terminal.printable(f"{label}: {path}{taken}"))
        _say_tensors(report)
        checkpoint_findings.say(report.findings)
        errors = sum(finding.is_error for finding in report.findings)
        terminal.say(
            "\nThe same model." if report.ok else f"\nDIFFERENT: {counted(errors, 'error')}."
        )
    terminal.finish(report.ok)


def _say_tensors(report: difference.Difference) -> None:
    groups: dict[tuple[str, ...], list[tuple[float | None, float | None]]] = {}
    for tensor in report.tensors:
        if tensor.formats:
            groups.setdefault((tensor.status, *tensor.formats), []).append(
                (tensor.error, tensor.cost)
            )
    rows = [
        (len(pairs), *key, *map(_typical, zip(*pairs, strict=True)))
        for key, pairs in groups.items()
    ]
    terminal.say("")
    terminal.say_table(("Tensors", "Status", "Source", "Target", "Error", "Expected"), rows)
    dropped = Counter(tensor.remark for tensor in report.tensors if tensor.status == "dropped")
    for reason, count in dropped.items():
        terminal.say(f"{counted(count, 'tensor')} on one side only, by convention: {reason}")


def _typical(shares: tuple[float | None, ...]) -> str:
    known = [share for share in shares if share]
    return f"{100 * median(known):.3g}%" if known else ""
