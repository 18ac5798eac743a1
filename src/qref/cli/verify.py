"""`qref verify`: a real checkpoint through the reference and the backends."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Annotated

import typer

from qref.backend import load_backend, runnable_backends
from qref.checkpoint import load
from qref.cli import terminal
from qref.conformance.judge import Verdict
from qref.conformance.running import verify as verification
from qref.wording import counted


def verify(
    model: terminal.ModelArgument,
    backend: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="May be repeated. Default: all that can run here."),
    ] = None,
    dtype: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="float32, float16 or bfloat16. Default: every dtype."),
    ] = None,
    jobs: terminal.JobsOption = 1,
    json: terminal.JsonOption = False,
) -> None:
    """Check that the backends decode every tensor of a model to the reference's bytes."""
    checkpoint = load(model)
    not_run: dict[str, str] = {}
    if backend:
        backends = {name: load_backend(name) for name in backend}
    else:
        backends, not_run = runnable_backends()
    for name, reason in not_run.items():
        terminal.note(f"{name} cannot run: {reason}")
    with terminal.progress(verification.total_values(checkpoint)) as advance:
        report = verification.verify(checkpoint, backends, dtype, advance, jobs)
    if json:
        terminal.say_json({**report.to_json(), "not_run": not_run})
    else:
        terminal.say("\n".join(_report_lines(report)))
    terminal.finish(report.ok)


def _report_lines(report: verification.Verification) -> Iterator[str]:
    compared = sum(report.formats.values())
    if compared:
        yield f"Compared {counted(compared, 'tensor')}, {counted(report.values, 'value')}"
        yield _row("Formats", _tally(report.formats))
        yield _row("Dtypes", ", ".join(report.dtypes))
    for name, cause in report.refused.items():
        yield f"Refused tensor {name!r}: {cause}"
    for name, result in report.backends.items():
        yield f"{name} on {result.device}: {result.exact_tensors} of {compared} exact"
        for verdict in (Verdict.FAIL, Verdict.UNSUPPORTED):
            if findings := [finding for finding in result.findings if finding.verdict == verdict]:
                first = findings[0]
                yield _row(verdict.title(), _tally(Counter(f.format for f in findings)))
                yield _row("Tensor", f"{first.tensor!r}, {first.format} to {first.dtype}")
                for label, text in first.remarks.items():
                    yield _row(label, text)
    yield "Verified." if report.ok else "NOT VERIFIED."


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{format} ({count})" for format, count in counts.items())


def _row(label: str, text: str) -> str:
    return f"  {label:12}" + text.replace("\n", "\n" + 14 * " ")
