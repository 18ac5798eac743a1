"""Running cases against a kernel, a backend or a runtime."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from qref.conformance.arrays import Arrays, name_of, taking
from qref.conformance.case import Case, Kernel, Mistake
from qref.conformance.catalogue import mistakes_for, select_cases
from qref.conformance.findings import find_causes
from qref.conformance.judge import Verdict
from qref.conformance.known import KnownFailures
from qref.conformance.report import Report
from qref.conformance.result import Result
from qref.conformance.trial import Trial
from qref.errors import QrefError
from qref.wording import listed

# In each variant of a subject, this many failures are held against every mistake in vain.
_FRUITLESS_SEARCHES = 4


def check(
    kernel: object,
    *patterns: str,
    arrays: Arrays = "numpy",
    strict: bool = False,
    large: bool = True,
) -> Report:
    """Run the cases that match `patterns`, such as "dequantize/q4_k", and diagnose any failure.

    `kernel` is a function with the operation's signature, or a module with a function named for
    each operation. It declines a case by raising `UnsupportedError` or `NotImplementedError`.
    `arrays` says what it takes: "numpy", "torch", "torch:cuda", or a function that converts a
    NumPy array. It may return any library's arrays.
    `strict` demands the reference's very bits, NaN and zeros included. `large=False` leaves out
    the cases of millions of elements.
    """
    cases = select_cases(*patterns, large=large)
    return run_cases(taking(kernel, arrays), cases, name_of(kernel), strict)


def run_cases(
    implementation: object,
    cases: Sequence[Case],
    name: str,
    strict: bool = False,
    on_case: Callable[[Case], None] = lambda case: None,
) -> Report:
    """`check`, for cases already chosen. `on_case` is told of each before it runs."""
    kernels = kernels_of(implementation, cases)
    return report_of(results_of(kernels, cases, strict, on_case), kernels, name, strict)


def results_of(
    kernels: dict[str, Kernel],
    cases: Sequence[Case],
    strict: bool,
    on_case: Callable[[Case], None] = lambda case: None,
) -> list[Result]:
    results, search = [], Search()
    for case in cases:
        on_case(case)
        kernel = kernels.get(case.operation.name)
        if kernel is None:
            message = f"no function called {case.operation.name}"
            results.append(Result(case, Verdict.UNSUPPORTED, message=message))
        else:
            results.append(search.run(Trial.of(case), kernel, strict))
    return results


def report_of(
    results: Sequence[Result],
    kernels: dict[str, Kernel],
    name: str,
    strict: bool,
    known: KnownFailures | None = None,
) -> Report:
    """Known failures are not diagnosed, so that a new one stands alone."""
    listed_ids = known.listed if known else {}
    news = [result for result in results if result.case.id not in listed_ids]
    return Report(name, strict, tuple(results), find_causes(news, kernels), known)


class Search:
    """Bounds the work of diagnosis: trying a mistake costs as much as the case itself."""

    def __init__(self) -> None:
        self._named: set[str] = set()
        self._first: dict[tuple[str, str], Case] = {}
        self._unexplained: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def run(self, trial: Trial, kernel: Kernel, strict: bool) -> Result:
        result = trial.run(kernel, strict, self.suspects(trial.case), self.goes_on(trial.case))
        self.record(result)
        return self.lightened(result)

    def lightened(self, result: Result) -> Result:
        """A failure keeps its outputs only if a finding may be told through it."""
        if not result.actual:
            return result
        case = result.case
        cause = result.mistake.name if result.mistake else result.convention or case.subject
        first = self._first.setdefault((cause, result.problem), case)
        may_lead = case is first or (
            (case.group, case.variant) == (first.group, first.variant) and not case.large
        )
        # Copies, because a kernel may write its next output to the same buffer.
        return replace(result, actual=tuple(each.copy() for each in result.actual if may_lead))

    def goes_on(self, case: Case) -> bool:
        """A large case is not looked into once a small one has failed for no known reason."""
        return not (case.large and self._unexplained[case.group])

    def suspects(self, case: Case) -> Iterator[Mistake]:
        """The mistakes already named, and then the others for as long as that pays.

        A generator, so that a run without failures never imports the catalogue.
        """
        known = mistakes_for(case) if self.goes_on(case) else []
        if self._unexplained[case.group][case.variant] >= _FRUITLESS_SEARCHES:
            known = [each for each in known if each.name in self._named]
        yield from sorted(known, key=lambda each: each.name not in self._named)

    def record(self, result: Result) -> None:
        if result.mistake:
            self._named.add(result.mistake.name)
        elif result.difference:
            self._unexplained[result.case.group][result.case.variant] += 1


def kernels_of(implementation: object, cases: Sequence[Case]) -> dict[str, Kernel]:
    """The function that `implementation` offers for each operation among `cases`."""
    operations = list(dict.fromkeys(case.operation.name for case in cases))
    if callable(implementation):
        if len(operations) > 1:
            raise QrefError(
                f"one function cannot do {listed(operations)}: name its operation in a pattern, "
                f"such as {cases[0].group}"
            )
        return dict.fromkeys(operations, implementation)
    if isinstance(implementation, str) or implementation is None:
        raise QrefError(f"a kernel is a function or a module, not {implementation!r}")
    offered = [operation for operation in operations if hasattr(implementation, operation)]
    return {operation: getattr(implementation, operation) for operation in offered}
