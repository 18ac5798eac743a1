"""Running cases against a kernel, a backend or a runtime."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from qref.conformance.case import Case, Kernel, Mistake, Outputs
from qref.conformance.catalogue import mistakes_for, select_cases
from qref.conformance.diagnosis.findings import find_causes
from qref.conformance.diagnosis.trial import Trial
from qref.conformance.judge import Verdict
from qref.conformance.kernels.arrays import Arrays, as_numpy_kernel
from qref.conformance.reports.known_failures import KnownFailures
from qref.conformance.reports.report import Report
from qref.conformance.result import Result
from qref.errors import QrefError
from qref.wording import listed

# Once this many failures in one variant of a subject have matched no mistake, its other failures
# are held only against the mistakes that the run has already found.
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
    return run_cases(as_numpy_kernel(kernel, arrays), cases, name_of(kernel), strict)


def name_of(implementation: object) -> str:
    return str(getattr(implementation, "__name__", type(implementation).__name__))


def run_cases(
    implementation: object,
    cases: Sequence[Case],
    name: str,
    strict: bool = False,
    known: KnownFailures | None = None,
) -> Report:
    """`check`, for cases already chosen."""
    kernels = kernels_of(implementation, cases)
    return report_of(results_of(kernels, cases, strict), kernels, name, strict, known)


def results_of(
    kernels: dict[str, Kernel],
    cases: Sequence[Case],
    strict: bool,
    on_case: Callable[[Case], None] = lambda case: None,
) -> list[Result]:
    """`on_case` is told of each case before it runs."""
    results, search = [], Search()
    for case in cases:
        on_case(case)
        kernel = kernels.get(case.operation.name)
        result = (
            _not_offered(case) if kernel is None else search.run(Trial.of(case), kernel, strict)
        )
        results.append(result)
    return results


def undiagnosed(kernels: dict[str, Kernel], case: Case, strict: bool) -> Result:
    """The verdict alone, since a diagnosis costs more than the call does."""
    if (kernel := kernels.get(case.operation.name)) is None:
        return _not_offered(case)
    return Trial.of(case).run(kernel, strict, suspects=(), patterns=False)


def _not_offered(case: Case) -> Result:
    return Result(case, Verdict.UNSUPPORTED, message=f"no function called {case.operation.name}")


def report_of(
    results: Sequence[Result],
    kernels: dict[str, Kernel],
    name: str,
    strict: bool,
    known: KnownFailures | None = None,
) -> Report:
    """Known failures are not diagnosed, so that a new one stands alone."""
    listed_ids = known.listed if known else {}
    unlisted = [result for result in results if result.case.id not in listed_ids]
    return Report(name, strict, tuple(results), find_causes(unlisted, kernels), known)


class Search:
    """Runs trials, and limits their diagnosis: trying one mistake costs as much as the case."""

    def __init__(self) -> None:
        self._found_mistakes: set[str] = set()
        # How many failures matched no mistake, by group and then by variant.
        self._unexplained: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._first_of_cause: dict[tuple[str, str], Case] = {}

    def run(self, trial: Trial, kernel: Kernel, strict: bool) -> Result:
        case = trial.case
        # A large case is not looked into once a small one has failed for no known reason.
        looks_into = not (case.large and self._unexplained[case.group])
        result = trial.run(kernel, strict, self._suspects(case) if looks_into else (), looks_into)
        if result.mistake:
            self._found_mistakes.add(result.mistake.name)
        elif result.difference:
            self._unexplained[case.group][case.variant] += 1
        return replace(result, actual=self._outputs_to_keep(result))

    def _suspects(self, case: Case) -> Iterator[Mistake]:
        """The mistakes already found, and then the others for as long as that pays.

        A generator, so that a run without failures never imports the mistakes.
        """
        mistakes, found = mistakes_for(case), self._found_mistakes
        yield from (each for each in mistakes if each.name in found)
        if self._unexplained[case.group][case.variant] < _FRUITLESS_SEARCHES:
            yield from (each for each in mistakes if each.name not in found)

    def _outputs_to_keep(self, result: Result) -> Outputs:
        """For a reproducer. To save memory, none unless the failure may become a finding's lead."""
        if not result.actual:
            return ()
        case = result.case
        cause = result.mistake.name if result.mistake else result.convention or case.subject
        first = self._first_of_cause.setdefault((cause, result.problem), case)
        is_beside_first = (case.group, case.variant) == (first.group, first.variant)
        if case is first or (is_beside_first and not case.large):
            # Copies, because a kernel may write its next output to the same buffer.
            return tuple(output.copy() for output in result.actual)
        return ()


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
