"""`qref diff`: whether two checkpoints hold one model. `docs/checkpoints.md` has the rules."""

from qref.checkpoint.difference.report import Difference, diff

__all__ = ["Difference", "diff"]
