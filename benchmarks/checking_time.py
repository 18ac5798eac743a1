"""The CPU time that the suite itself takes to check the decoder of each format, slowest first.

The kernel hands back the right answer and costs nothing. Starting Python is not counted.
"""

import time

from qref.conformance.catalogue import select_cases
from qref.conformance.diagnosis.trial import Trial
from qref.conformance.selection import by_group


def seconds(cases):
    start = time.process_time()
    for trial in map(Trial.of, cases):
        trial.run(lambda w, dtype, answer=trial.expected[0]: answer, False, [])
    return time.process_time() - start


def main():
    rows = []
    for cases in by_group(select_cases("dequantize")):
        small, large = (seconds([c for c in cases if c.large == tier]) for tier in (False, True))
        rows.append((small + large, small, cases[0].subject))
    for whole, small, name in sorted(rows, reverse=True):
        print(f"{whole:5.1f} s, {small:4.1f} s with --small: {name}")


if __name__ == "__main__":
    main()
