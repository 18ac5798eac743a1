"""`qref conform`: run the conformance suite."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from qref import launch
from qref.backend import load_backend, runnable_backends
from qref.cli import terminal
from qref.cli.kernels import load_kernel
from qref.conformance import manifest
from qref.conformance.case import Case
from qref.conformance.catalogue import is_listed, select_cases
from qref.conformance.report import FORMAT_VERSION
from qref.conformance.runtimes import load_runtime
from qref.conformance.suite import run_cases
from qref.conformance.wording import counted
from qref.errors import QrefError

_MANY_CASES = 2000


class _Entrant(NamedTuple):
    name: str
    implementation: object
    strict: bool


def _repeatable(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{help} May be repeated.")


def conform(
    patterns: terminal.PatternsArgument = None,
    backends: Annotated[
        list[str] | None, _repeatable("--backend", "NAME", "A backend, which must be exact.")
    ] = None,
    runtimes: Annotated[
        list[str] | None, _repeatable("--runtime", "NAME", "Another project's code: gguf.")
    ] = None,
    kernels: Annotated[
        list[str] | None,
        _repeatable("--kernel", "TARGET", "Your own, as file.py:function or module:function."),
    ] = None,
    arrays: Annotated[
        str,
        typer.Option(
            metavar="KIND", help="What kernels take: numpy, torch, torch:cuda or module:converter."
        ),
    ] = "numpy",
    reproducers: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save a reproducer of each finding.")
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Demand the very bits of kernels and runtimes too.")
    ] = False,
    small: Annotated[bool, typer.Option("--small", help="Leave out the large cases.")] = False,
    arch: Annotated[
        str | None, typer.Option(metavar="sm_75", help="Make backends run an older GPU's code.")
    ] = None,
    grid_limit: Annotated[
        int | None, typer.Option(metavar="N", help="Make backends launch at most N blocks an axis.")
    ] = None,
    json: terminal.JsonOption = False,
) -> None:
    """Run the conformance suite, and diagnose what fails.

    With no backend, runtime or kernel named, check the reference against its recorded digests
    and run every backend that can run here.
    """
    cases = select_cases(*patterns or (), large=not small)
    chosen = bool(backends or runtimes or kernels)
    if chosen and not backends and (arch is not None or grid_limit is not None):
        raise QrefError("--arch and --grid-limit apply to backends: add --backend NAME")
    say = (lambda text: None) if json else terminal.say

    with launch.restrict(arch, grid_limit):
        ready, not_run = ({}, {}) if chosen else runnable_backends()
        ready |= {name: load_backend(name) for name in backends or ()}
        entrants = [
            _Entrant(f"{name} ({backend.device().name})", backend, strict=True)
            for name, backend in ready.items()
        ]
        entrants += [_runtime(name, strict) for name in runtimes or ()]
        with redirect_stdout(sys.stderr):
            entrants += [_Entrant(k, load_kernel(k, arrays), strict) for k in kernels or ()]

        recorded = [] if chosen else [case for case in cases if is_listed(case)]
        if not recorded and not entrants:
            raise QrefError(f"{cases[0].subject} has no recorded digests: name a --kernel to check")
        reference = _check_reference(recorded, say) if recorded else None
        reports = []
        for entrant in entrants:
            with _running(entrant.name, cases) as on_case:
                name, implementation, exact = entrant
                reports.append(run_cases(implementation, cases, name, exact, on_case))
            say(str(reports[-1]))
            if reproducers:
                apart = str(len(reports)) if len(entrants) > 1 else ""
                for folder in reports[-1].save(reproducers / apart):
                    terminal.note(f"Reproducer: {folder}")

    for name, reason in not_run.items():
        say(terminal.printable(f"{name}: not run ({reason})"))
    ok = all(reports) and (reference is None or reference["ok"])
    if json:
        outcome = {"reference": reference, "reports": [report.to_json() for report in reports]}
        terminal.say_json(
            {"format_version": FORMAT_VERSION, "ok": ok, **outcome, "not_run": not_run}
        )
    terminal.finish(ok)


def _runtime(name: str, strict: bool) -> _Entrant:
    adapter = load_runtime(name)
    return _Entrant(f"{name} {adapter.version()}", adapter, strict)


@contextmanager
def _running(name: str, cases: Sequence[Case]) -> Iterator[Callable[[Case], None]]:
    """Show progress, and keep what a kernel prints out of the result."""
    with terminal.progress(len(cases)) as advance, redirect_stdout(sys.stderr):
        yield lambda case: advance(f"{name}: {case.group}", 1)


def _check_reference(cases: Sequence[Case], say: Callable[[str], None]) -> dict[str, Any]:
    covered = manifest.covering(cases)
    if len(covered) > _MANY_CASES:
        terminal.note(
            f"Checking the reference against its digests in {len(covered):,} cases, which takes "
            "minutes. A pattern such as dequantize/q4_k takes seconds."
        )
    with _running("reference", covered) as on_case:
        mismatches = manifest.mismatches(covered, on_case)
    if mismatches:
        say("reference: FAIL (this installation does not give the recorded bytes)")
        say("\n".join(f"  {key} {what}" for key, what in mismatches.items()))
    else:
        say(f"reference: ok ({counted(len(covered), 'case')} with their recorded digests)")
    return {"ok": not mismatches, "cases": len(covered), "mismatches": mismatches}
