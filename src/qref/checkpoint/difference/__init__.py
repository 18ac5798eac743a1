"""`qref diff`: whether two checkpoints hold one model. `docs/checkpoints.md` has the rules.

`sides` pairs the tensors, and `view` reads each pair in one convention. `measure` finds the rows
that are further apart than their formats should `cost`, if need be after `folding` in AWQ's scales.
For those rows `diagnosis` tries the `suspects`. `judge` takes a tensor through all of that.
"""

from qref.checkpoint.difference.report import Difference, diff

__all__ = ["Difference", "diff"]
