"""Running an implementation in this process or in several, with the same report either way."""

import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from qref import launch
from qref.conformance.case import Case
from qref.conformance.catalogue import mistakes_for
from qref.conformance.reports.known_failures import KnownFailures
from qref.conformance.reports.report import Report
from qref.conformance.result import Result
from qref.conformance.running.suite import kernels_of, report_of, results_of
from qref.conformance.selection import by_group, cases_called
from qref.parallel import ordered_map


@dataclass(frozen=True)
class Entrant:
    """An implementation that any process can load, as `load(target)`.

    For a runtime that is `Entrant("gguf 0.19", load_runtime, "gguf")`. `arch` and `grid_limit`
    are those of `launch.restrict`.
    """

    name: str
    load: Callable[[str], object]
    target: str
    strict: bool = False
    arch: str | None = None
    grid_limit: int | None = None


def run_entrant(
    entrant: Entrant,
    cases: Sequence[Case],
    jobs: int = 1,
    known: KnownFailures | None = None,
    on_case: Callable[[Case], None] = lambda case: None,
) -> Report:
    """What the implementation prints goes to stderr.

    Workers find each case by its id, so with several `jobs` the cases must be the suite's own.
    """
    with launch.restrict(entrant.arch, entrant.grid_limit), redirect_stdout(sys.stderr):
        kernels = kernels_of(entrant.load(entrant.target), cases)
        if jobs == 1:
            # Group by group, as workers go, so that the diagnosis does not depend on `jobs`.
            found = {
                result.case.id: result
                for group in by_group(cases)
                for result in results_of(kernels, group, entrant.strict, on_case)
            }
            results = [found[case.id] for case in cases]
        else:
            results = in_groups(partial(_in_a_worker, entrant), cases, jobs, on_case)
        return report_of(results, kernels, entrant.name, entrant.strict, known)


def _in_a_worker(entrant: Entrant, ids: Sequence[str]) -> list[Result]:
    cases = cases_called(ids)
    with launch.restrict(entrant.arch, entrant.grid_limit), redirect_stdout(sys.stderr):
        return results_of(kernels_of(_loaded_once(entrant), cases), cases, entrant.strict)


@cache
def _loaded_once(entrant: Entrant) -> object:
    return entrant.load(entrant.target)


def in_groups(
    work: Callable[[Sequence[Any]], list[Result]],
    cases: Sequence[Case],
    jobs: int,
    on_case: Callable[[Case], None],
    sent: Callable[[Case], Any] = lambda case: case.id,
) -> list[Result]:
    """The result of each case. `work` is given what is `sent` for the cases of one group."""
    groups, results = by_group(cases), {}
    batches = (list(map(sent, group)) for group in groups)
    outcomes = ordered_map(partial(_detached, work), batches, min(jobs, len(groups)))
    for group, outcome in zip(groups, outcomes, strict=True):
        for case, (fields, mistake_name) in zip(group, outcome, strict=True):
            on_case(case)
            result = Result(case=case, **fields)
            if mistake_name:
                named = (each for each in mistakes_for(case) if each.name == mistake_name)
                result = replace(result, mistake=next(named))
            results[case.id] = result
    return [results[case.id] for case in cases]


def _detached(
    work: Callable[[Sequence[Any]], list[Result]], batch: Sequence[Any]
) -> list[tuple[dict[str, Any], str | None]]:
    """Each result's fields and its mistake's name, since cases and mistakes cannot be pickled."""
    return [
        (
            {key: value for key, value in vars(result).items() if key not in ("case", "mistake")},
            result.mistake.name if result.mistake else None,
        )
        for result in work(batch)
    ]
