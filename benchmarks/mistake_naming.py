"""Does each catalogued mistake fail the suite, and is it named first? See docs/suite-strength.md.

python benchmarks/mistake_naming.py [MISTAKE...]
"""

import random
import sys
import time
from collections import Counter, defaultdict

from qref.conformance import Verdict
from qref.conformance.catalogue import all_cases, all_mistakes
from qref.conformance.running.suite import run_cases

QUICK = 1.0  # CPU seconds. After a diagnosis that took longer, an operation gets no second one.


def variants(mistake, operation):
    """The cases of each subject and variant: the one with the most, then the others at random."""
    grouped = defaultdict(list)
    for case in all_cases():
        if case.operation.name == operation and case.subject in mistake.subjects:
            grouped[case.group, case.variant].append(case)
    groups = list(grouped.values())
    random.Random(mistake.name).shuffle(groups)
    fullest = max(groups, key=lambda group: (group[0].variant[:2] != "sm", len(group)))
    return [fullest, *(group for group in groups if group is not fullest)]


def diagnoses(mistake, operation):
    """Up to two reports with a failure. The large cases are run only if the small ones pass."""
    found = 0
    for group in variants(mistake, operation):
        start, report = time.process_time(), None
        for large in (False, True):
            cases = [case for case in group if case.large == large]
            if cases and not (report is not None and report.findings) and not (large and found):
                report = run_cases(mistake.kernels[operation], cases, "", mistake.is_rounding)
        if report is not None and report.findings:
            yield report
            found += 1
        if found == 2 or (found and time.process_time() - start > QUICK):
            return


def main():
    counts = Counter()
    for mistake in all_mistakes():
        if sys.argv[1:] and mistake.name not in sys.argv[1:]:
            continue
        counts["mistakes"] += 1
        reports = [report for name in mistake.kernels for report in diagnoses(mistake, name)]
        counts["mistakes that fail"] += bool(reports)
        if not reports:
            print(f"{mistake.name}: NOT CAUGHT", flush=True)
        for report in reports:
            first = report.findings[0]
            failures = [result for result in report.results if result.verdict == Verdict.FAIL]
            own = [each for each in report.findings if each.lead.mistake is mistake]
            named = sum(len(finding.failures) for finding in own)
            counts["diagnoses"] += 1
            counts["diagnoses that name it first"] += first.lead.mistake is mistake
            counts["failing cases"] += len(failures)
            counts["failing cases put down to it"] += named
            mark = "" if first.lead.mistake is mistake else f"; FIRST IS {first.title}"
            where = f"{first.lead.case.group}/{first.lead.case.variant}"
            print(f"{mistake.name}: {where}: {named} of {len(failures)}{mark}", flush=True)
    print(*(f"{count:6} {key}" for key, count in counts.items()), sep="\n")


if __name__ == "__main__":
    main()
