"""Running cases against a kernel, a backend or a runtime."""

from collections.abc import Callable, Sequence

from qref.conformance.case import Case, Kernel
from qref.conformance.catalogue import all_mistakes, select_cases
from qref.conformance.findings import find_causes
from qref.conformance.judge import Verdict
from qref.conformance.report import Report
from qref.conformance.result import Result
from qref.conformance.trial import Trial
from qref.conformance.wording import listed
from qref.errors import QrefError


def check(kernel: object, *patterns: str, strict: bool = False, large: bool = True) -> Report:
    """Run the cases that match `patterns`, such as "dequantize/q4_k", and diagnose any failure.

    `kernel` is a function with the operation's signature, or a module with a function named for
    each operation. It declines a case by raising `UnsupportedError` or `NotImplementedError`.
    `strict` demands the reference's very bits, NaN and zeros included. `large=False` leaves out
    the cases of millions of elements.
    """
    name = getattr(kernel, "__name__", type(kernel).__name__)
    return run_cases(kernel, select_cases(*patterns, large=large), name, strict)


def run_cases(
    implementation: object,
    cases: Sequence[Case],
    name: str,
    strict: bool = False,
    on_case: Callable[[Case], None] = lambda case: None,
) -> Report:
    """`check`, for cases already chosen. `on_case` is told of each before it runs."""
    kernels = kernels_of(implementation, cases)
    results = []
    named: set[str] = set()
    unexplained: set[str] = set()
    for case in cases:
        on_case(case)
        kernel = kernels.get(case.operation.name)
        if kernel is None:
            message = f"no function called {case.operation.name}"
            results.append(Result(case, Verdict.UNSUPPORTED, message=message))
            continue

        # Diagnosis is slow on a large case. Try the likeliest mistake first, and do without
        # where a small case has already gone wrong in a way that no mistake explains.
        diagnose = not (case.large and case.group in unexplained)
        suspects = [mistake for mistake in all_mistakes() if diagnose and mistake.applies_to(case)]
        suspects.sort(key=lambda mistake: mistake.name not in named)
        result = Trial.of(case).run(kernel, strict, suspects, patterns=diagnose)
        if result.mistake:
            named.add(result.mistake.name)
        elif result.difference:
            unexplained.add(case.group)
        results.append(result)
    return Report(name, strict, tuple(results), find_causes(results, kernels))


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
