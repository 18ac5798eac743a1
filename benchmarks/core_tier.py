"""Which catalogued mistakes does the default export catch? See docs/suite-strength.md."""

from functools import cache

from qref.conformance import Verdict
from qref.conformance.catalogue import all_cases, all_mistakes
from qref.conformance.diagnosis.trial import Trial
from qref.conformance.directory.tiers import Tier, call_in


@cache
def core_trial(case):
    call = call_in(Tier.CORE, case)
    return call and Trial.of(case, call)


def first_to_catch(mistake):
    """The first case of the tier that fails it under the third-party bounds, or None."""
    for case in filter(mistake.applies_to, all_cases()):
        kernel, trial = mistake.kernels[case.operation.name], core_trial(case)
        if trial and trial.run(kernel, mistake.is_rounding, [], False).verdict == Verdict.FAIL:
            return case
    return None


def main():
    caught = 0
    for mistake in all_mistakes():
        case = first_to_catch(mistake)
        caught += case is not None
        print(f"{mistake.name}: {case.id if case else 'NOT CAUGHT'}", flush=True)
    print(f"{caught} of {len(all_mistakes())} are caught")


if __name__ == "__main__":
    main()
