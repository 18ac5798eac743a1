"""Holding a kernel to the reference: on the suite's cases, on drawn ones, and on saved ones."""

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path

from qref.conformance.case import Case
from qref.conformance.catalogue import select_cases
from qref.conformance.diagnosis.findings import find_causes
from qref.conformance.judge import Verdict
from qref.conformance.kernels.arrays import Arrays, as_numpy_kernel
from qref.conformance.reports.known_failures import KnownFailures, read_known_failures
from qref.conformance.reports.report import Report
from qref.conformance.reports.reproducers import read_reproducer
from qref.conformance.result import Result
from qref.conformance.running.suite import kernels_of, name_of, run_cases, undiagnosed
from qref.conformance.selection import by_group
from qref.errors import QrefError
from qref.wording import printable


def assert_conforms(
    kernel: object, case: Case, *, arrays: Arrays = "numpy", strict: bool = False
) -> None:
    """Raise `AssertionError` with the diagnosis, unless the kernel passes. Declining is no pass."""
    __tracebackhide__ = True
    if not isinstance(case, Case):
        raise QrefError(f"a case comes from strategies.calls or load_reproducer, and not {case!r}")
    report = run_cases(as_numpy_kernel(kernel, arrays), [case], name_of(kernel), strict)
    if not report.ok:
        raise AssertionError(str(report))


def load_reproducer(folder: str | PathLike[str]) -> Case:
    """The case in one of the folders that `Report.save` wrote, with its saved inputs."""
    return read_reproducer(Path(folder))


def conformance_test(
    kernel: object,
    *patterns: str,
    arrays: Arrays = "numpy",
    strict: bool = False,
    large: bool = True,
    per: str = "case",
    known_failures: str | PathLike[str] | None = None,
    reproducers: str | PathLike[str] | None = None,
) -> Callable[..., None]:
    """`qref.check` as a pytest test, with a parameter for each case: `test_x = conformance_test()`.

    With `per="group"` there is one for each operation and subject, and its failures are diagnosed
    together. A declined case is a skip, and a known failure is an xfail that must fail. One more
    parameter, "anything-judged", fails if every case is declined.
    """
    import pytest

    if per not in ("case", "group"):
        raise QrefError(f"per is 'case' or 'group', not {per!r}")
    cases, implementation = select_cases(*patterns, large=large), as_numpy_kernel(kernel, arrays)
    kernels = kernels_of(implementation, cases)
    known = _known_failures(Path(known_failures), cases) if known_failures else None
    batches: dict[str, list[Case] | None] = (
        {case.id: [case] for case in cases}
        if per == "case"
        else {group[0].group: group for group in by_group(cases)}
    )

    @pytest.mark.parametrize("batch", [*batches.values(), None], ids=[*batches, "anything-judged"])
    def test(batch: list[Case] | None) -> None:
        if batch is None:
            verdicts = (undiagnosed(kernels, case, strict).verdict for case in cases)
            if all(verdict == Verdict.UNSUPPORTED for verdict in verdicts):
                pytest.fail("The kernel declines every case, so nothing is proved.", pytrace=False)
            return
        report = run_cases(implementation, batch, name_of(kernel), strict, known)
        if report.findings or report.outdated:
            saved = report.save(reproducers) if reproducers else []
            lines = (printable(f"Reproducer: {folder}") for folder in saved)
            pytest.fail("\n\n".join([str(report), *lines]), pytrace=False)
        if reasons := list(report.excused.values()):
            pytest.xfail(printable(reasons[0]))
        if not report.ok:
            pytest.skip(printable(report.results[0].message))

    return test


def _known_failures(path: Path, cases: Sequence[Case]) -> KnownFailures:
    known = read_known_failures(path, (case.id for case in cases))
    if known.idle:
        raise QrefError(f"{path}:{known.idle[0].line}: {known.idle[0].pattern} matches no case")
    return known


def fuzz(
    kernel: object,
    *patterns: str,
    arrays: Arrays = "numpy",
    strict: bool = False,
    examples: int = 200,
    seed: int = 0,
) -> Report:
    """`qref.check` on random calls. A failure is shrunk, and the report tells of that one alone."""
    from qref.testing.strategies import calls, search

    if examples < 1:
        raise QrefError(f"examples must be 1 or more, not {examples}")
    implementation, name = as_numpy_kernel(kernel, arrays), name_of(kernel)
    kernels = kernels_of(implementation, select_cases(*patterns, large=False))
    passes: list[Result] = []
    last_failure: list[Result] = []

    def fails(case: Case) -> bool:
        result = undiagnosed(kernels, case, strict)
        if result.verdict == Verdict.FAIL:
            last_failure[:] = [result]
        elif not last_failure:
            passes.append(result)
        return result.verdict == Verdict.FAIL

    search(calls(*patterns), fails, examples, seed)
    if not last_failure:
        return Report(name, strict, tuple(passes), ())
    report = run_cases(implementation, [last_failure[0].case], name, strict)
    if report.findings:
        return report
    # A kernel that fails only now and then has still failed.
    return Report(name, strict, tuple(last_failure), find_causes(last_failure, kernels))
