"""The conformance suite. `spec/conformance.md` is the normative text.

A family of operations is one module in `cases/` and one in `mistakes/`, built from `case.py`.
"""

from qref.conformance.catalogue import select_cases
from qref.conformance.judge import Verdict
from qref.conformance.report import Report
from qref.conformance.suite import check

__all__ = ["Report", "Verdict", "check", "select_cases"]
