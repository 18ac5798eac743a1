"""`qref inspect`: what a checkpoint holds, and what in it may trip a runtime."""

from qref.checkpoint.inspection.report import Inspection, inspect

__all__ = ["Inspection", "inspect"]
