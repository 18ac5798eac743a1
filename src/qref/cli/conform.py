"""`qref conform`: run the conformance suite."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import cache, partial
from typing import Annotated, Any

import typer

from qref import launch
from qref.cli import terminal, verdicts
from qref.cli.kernels import load_kernel
from qref.conformance import manifest
from qref.conformance.case import Case
from qref.conformance.catalogue import is_listed, select_cases
from qref.conformance.reports.known_failures import read_known_failures
from qref.conformance.running.runner import Entrant, run_entrant
from qref.conformance.runtimes import load_runtime, runtime_names
from qref.conformance.selection import Shard, by_group, cases_called
from qref.errors import QrefError
from qref.parallel import ordered_map
from qref.wording import counted

_MANY_CASES = 2000


def _repeatable(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{help} May be repeated.")


def conform(
    patterns: terminal.PatternsArgument = None,
    backends: Annotated[
        list[str] | None, _repeatable("--backend", "NAME", "A backend, which must be exact.")
    ] = None,
    runtimes: Annotated[
        list[str] | None,
        _repeatable("--runtime", "NAME", f"Another project's code: {', '.join(runtime_names())}."),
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
    reproducers: verdicts.ReproducersOption = None,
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
    known_failures: verdicts.KnownOption = None,
    first_list: verdicts.FirstListOption = None,
    shard: verdicts.ShardOption = "1/1",
    jobs: terminal.JobsOption = 1,
    json: terminal.JsonOption = False,
    junit: verdicts.JunitOption = None,
    html: verdicts.HtmlOption = None,
) -> None:
    """Run the conformance suite, and diagnose what fails.

    With no backend, runtime or kernel named, check the reference against its recorded digests
    and run every backend that can run here.
    """
    selected, share = select_cases(*patterns or (), large=not small), Shard.parse(shard)
    cases = share.of(selected)
    chosen = sum(len(names or ()) for names in (backends, runtimes, kernels))
    if chosen and not backends and (arch is not None or grid_limit is not None):
        raise QrefError("--arch and --grid-limit apply to backends: add --backend NAME")
    if chosen != 1 and (known_failures or first_list):
        raise QrefError("known failures are those of one --backend, --runtime or --kernel")
    if not chosen and (junit or html):
        raise QrefError("--junit and --html report on a --backend, --runtime or --kernel: name one")
    destinations = verdicts.Destinations(json, junit, html, first_list, reproducers)
    destinations.open(known_failures)
    known = read_known_failures(known_failures, (c.id for c in cases)) if known_failures else None

    with launch.restrict(arch, grid_limit), redirect_stdout(sys.stderr):
        entrants: list[Entrant] = []
        not_run: dict[str, str] = {}
        if backends or not chosen:
            entrants, not_run = _backend_entrants(backends or (), arch, grid_limit)
        entrants += [_runtime_entrant(name, strict) for name in runtimes or ()]
        _loaded_kernel.cache_clear()  # a file may have changed since an earlier command
        entrants += [_kernel_entrant(target, arrays, strict) for target in kernels or ()]

    recorded = [] if chosen else [case for case in selected if is_listed(case)]
    if not recorded and not entrants:
        raise QrefError(f"{cases[0].subject} has no recorded digests: name a --kernel to check")
    reference = _check_reference(recorded, share, jobs, destinations.say) if recorded else None
    reports = []
    for place, entrant in enumerate(entrants, 1):
        with _progress(entrant.name, cases) as on_case:
            reports.append(run_entrant(entrant, cases, jobs, known, on_case))
        destinations.tell(reports[-1], subfolder=str(place) if len(entrants) > 1 else "")
    for name, reason in not_run.items():
        destinations.say(terminal.printable(f"{name}: not run ({reason})"))
    destinations.finish(reports, reference, not_run, [case.id for case in selected])


def _backend_entrants(
    names: Sequence[str], arch: str | None, grid_limit: int | None
) -> tuple[list[Entrant], dict[str, str]]:
    """Those named, or else all that can run here, and the reason for each that cannot."""
    # Imported here, so that checking a kernel does not wait for the machinery of entry points.
    from qref.backend import load_backend, runnable_backends

    ready, not_run = ({n: load_backend(n) for n in names}, {}) if names else runnable_backends()
    entrants = [
        Entrant(f"{name} ({backend.device().name})", load_backend, name, True, arch, grid_limit)
        for name, backend in ready.items()
    ]
    return entrants, not_run


def _runtime_entrant(name: str, strict: bool) -> Entrant:
    return Entrant(f"{name} {load_runtime(name).version()}", load_runtime, name, strict)


def _kernel_entrant(target: str, arrays: str, strict: bool) -> Entrant:
    load = partial(_loaded_kernel, arrays=arrays)
    load(target)  # a bad one is refused before any run
    return Entrant(target, load, target, strict)


@cache
def _loaded_kernel(target: str, arrays: str) -> object:
    """So that a kernel's file runs once in each process."""
    return load_kernel(target, arrays)


@contextmanager
def _progress(name: str, cases: Sequence[Case]) -> Iterator[Callable[[Case], None]]:
    with terminal.progress(len(cases)) as advance:
        yield lambda case: advance(f"{name}: {case.group}", 1)


def _check_reference(
    cases: Sequence[Case], shard: Shard, jobs: int, say: Callable[[str], None]
) -> dict[str, Any]:
    """A digest covers a group of cases, so shards and workers take whole groups."""
    groups = by_group(manifest.covering(cases))[shard.number - 1 :: shard.total]
    covered = [case for group in groups for case in group]
    if len(covered) > _MANY_CASES:
        terminal.note(
            f"Checking the reference against its digests in {len(covered):,} cases, which takes "
            "minutes. A pattern such as dequantize/q4_k takes seconds."
        )
    mismatches: dict[str, str] = {}
    with terminal.progress(len(covered)) as advance:
        ids = ([case.id for case in group] for group in groups)
        for group, found in zip(groups, ordered_map(_mismatches, ids, jobs), strict=True):
            mismatches |= found
            advance(f"reference: {group[0].group}", len(group))
    if mismatches:
        say("reference: FAIL (this installation does not give the recorded bytes)")
        say("\n".join(f"  {key} {what}" for key, what in mismatches.items()))
    else:
        say(f"reference: ok ({counted(len(covered), 'case')} with their recorded digests)")
    return {"ok": not mismatches, "cases": len(covered), "mismatches": mismatches}


def _mismatches(ids: Sequence[str]) -> dict[str, str]:
    return manifest.mismatches(cases_called(ids))
