"""Naming the mistakes that leave no answer to compare, by which cases fail and which pass."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from qref.conformance.case import Lapse
from qref.conformance.catalogue import mistakes_for
from qref.conformance.diagnosis.patterns import WHOLLY_UNWRITTEN
from qref.conformance.result import Result

_MEMORY = "shared memory"

# An output could be all one value for another reason, but hardly this many of a subject's.
_ENOUGH_UNWRITTEN = 3


def with_lapses(results: Sequence[Result]) -> list[Result]:
    """The same results, with a `mistake` in the failures that a `Lapse` accounts for."""
    groups, named = defaultdict(list), {}
    for result in results:
        groups[result.case.group].append(result)
    for group in groups.values():
        if not any(_raised(result) or _is_unwritten(result) for result in group):
            continue
        for mistake in mistakes_for(group[0].case):
            kernel = mistake.kernels[group[0].case.operation.name]
            if isinstance(kernel, Lapse):
                for result in _accounted_for(kernel, group):
                    named[result.case.id] = replace(result, mistake=mistake, convention="")
    return [named.get(result.case.id, result) for result in results]


def _raised(result: Result) -> bool:
    return result.problem == "raised"


def _is_unwritten(result: Result) -> bool:
    return any(pattern.text.startswith(WHOLLY_UNWRITTEN) for pattern in result.patterns)


def _accounted_for(lapse: Lapse, group: Sequence[Result]) -> list[Result]:
    """The group's failures, if the lapse would spoil each of them and no case that passed."""
    passing = [result for result in group if result.passes]
    if lapse.says is None:
        failures = [result for result in group if result.difference]
        is_telling = sum(map(_is_unwritten, failures)) >= _ENOUGH_UNWRITTEN
    else:
        failures = list(filter(_raised, group))
        # A launch that is refused says why. Any other refusal needs a case that passes beside it.
        says_why = all(_MEMORY in result.message.lower() for result in failures)
        is_telling = says_why if _MEMORY in lapse.says else bool(passing)

    def spoils(result: Result) -> bool:
        return lapse.when(result.case.build())

    if not (failures and is_telling and all(map(spoils, failures))):
        return []
    return [] if any(map(spoils, passing)) else failures
