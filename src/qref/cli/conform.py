"""`qref conform`: run the conformance suite."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Annotated, Any, NamedTuple

import typer

from qref import launch
from qref.backend import load_backend, runnable_backends
from qref.cli import terminal
from qref.cli.kernels import load_kernel
from qref.conformance import manifest
from qref.conformance.case import Case
from qref.conformance.catalogue import select_cases
from qref.conformance.report import FORMAT_VERSION
from qref.conformance.runtimes import load_runtime
from qref.conformance.suite import run_cases
from qref.conformance.wording import counted
from qref.errors import QrefError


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
            entrants += [_Entrant(name, load_kernel(name), strict) for name in kernels or ()]

        reference = None if chosen else _check_reference(cases, say)
        reports = []
        for entrant in entrants:
            with _running(entrant.name, cases) as on_case:
                name, implementation, exact = entrant
                reports.append(run_cases(implementation, cases, name, exact, on_case))
            say(str(reports[-1]))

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
    with _running("reference", covered) as on_case:
        mismatches = manifest.mismatches(covered, on_case)
    if mismatches:
        say("reference: FAIL (this installation does not give the recorded bytes)")
        say("\n".join(f"  {key} {what}" for key, what in mismatches.items()))
    else:
        say(f"reference: ok ({counted(len(covered), 'case')} with their recorded digests)")
    return {"ok": not mismatches, "cases": len(covered), "mismatches": mismatches}
