"""The conformance suite. `spec/conformance.md` is the normative text.

A family of operations is one module in `cases/` and one in `mistakes/`, built from `case.py`.
`catalogue.py` finds them. A case then goes through these, and `running/` drives it:

    inputs/      its arguments             kernels/      the call of someone's kernel
    bounds/      how far a result may be   judge.py      the verdict
    diagnosis/   the cause of a failure, by way of `mistakes/`, `alternatives/` and `provenance/`
    reports/     what the user is told

`directory/` is the same as files, `runtimes/` adapts other projects, and `replay/` is `qref trace`.
"""

from qref.conformance.catalogue import select_cases
from qref.conformance.judge import Verdict
from qref.conformance.reports.report import Report
from qref.conformance.running.suite import check

__all__ = ["Report", "Verdict", "check", "select_cases"]
