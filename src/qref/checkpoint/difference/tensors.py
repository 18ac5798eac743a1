"""The verdict on each tensor of either checkpoint."""

import math
from dataclasses import dataclass, replace

import numpy as np

from qref.checkpoint.conversion.names import why_beside
from qref.checkpoint.conversion.transforms import FoldedOffset, NegativeExponential
from qref.checkpoint.conversion.weights import Slot
from qref.checkpoint.difference import folding
from qref.checkpoint.difference.consequences import finding
from qref.checkpoint.difference.diagnosis import Diagnosis
from qref.checkpoint.difference.measure import Measure
from qref.checkpoint.difference.sides import EMBEDDING, Side, Sides
from qref.checkpoint.difference.view import View
from qref.checkpoint.finding import Finding
from qref.errors import QrefError
from qref.wording import listed


@dataclass(frozen=True)
class TensorResult:
    """`docs/checkpoints.md` lists the statuses. `error` and `cost` are shares of its length."""

    source: str | None
    target: str | None
    status: str
    remark: str = ""
    formats: tuple[str, ...] = ()
    error: float | None = None
    cost: float | None = None
    mistake: str | None = None


Verdict = tuple[TensorResult, Finding | None]


class Judge:
    def __init__(self, sides: Sides) -> None:
        self.sides = sides
        self._folding: folding.Folding | None = None  # of the layer at hand

    @np.errstate(all="ignore")  # a damaged tensor may hold any bit pattern
    def verdict(self, slot: Slot) -> Verdict:
        source, target = (
            side.name(slot) if slot in side.sources else None
            for side in (self.sides.source, self.sides.target)
        )
        result = TensorResult(source, target, "differs")
        try:
            judge = self._paired if self.sides.is_paired(slot) else self._alone
            result, found = judge(slot, result)
        except QrefError as error:
            found = finding("unreadable", str(error))
        if found is None:
            return result, None
        name = f"{target or source}: {result.remark}" if result.remark else str(target or source)
        return replace(result, mistake=found.name), replace(found, tensors=(name,))

    def _paired(self, slot: Slot, result: TensorResult) -> Verdict:
        expected, actual = self.sides.views(slot)
        result = replace(result, formats=(expected.format.name, actual.format.name))
        if expected.shape != actual.shape:
            name = "transposed" if expected.shape[1:] == actual.shape[:0:-1] else "shape"
            message = f"it is {_shape(actual)}, and the source's is {_shape(expected)}"
            return result, finding(name, message)
        measure, status = Measure(expected, actual, _tolerance(expected)), None
        if not measure.ok and slot.layer is not None and not slot.role.startswith("/"):
            if self._folding is None or self._folding.layer != slot.layer:
                self._folding = folding.Folding(self.sides, slot.layer)
            if self._folding.touches(slot.role):
                measure = Measure(*self._folding.views(slot.role), self._folded_tolerance(slot))
                status = "rescaled"

        is_tied = None in (result.source, result.target)
        is_quantized = measure.is_lossy and bool(measure.differing)
        shares = measure.error, measure.cost.relative if is_quantized else math.nan
        error, cost = (share if math.isfinite(share) else None for share in shares)
        result = replace(result, error=error, cost=cost)
        if not measure.ok:
            name, message = Diagnosis(self.sides, slot, measure).mistake()
            if is_tied and name in ("unexplained", "tensors-swapped"):
                name, message = "output-not-tied", "only one side has it, and it is no embedding"
            found = finding(name, message)
            status = "differs" if found.is_error else "rounded"
            return replace(result, status=status, remark=measure.where() * found.is_error), found
        if (
            status
            and self._folding
            and (fold := self._folding.folds.get(slot.role))
            and fold.forgotten
        ):
            message = (
                f"its scales were moved into {listed(fold.divided)}, not {listed(fold.forgotten)}"
            )
            return result, finding("scale-not-folded", message)
        usual = "quantized" if is_quantized else "rounded" if measure.differing else "exact"
        if slot == EMBEDDING and (dropped := self.sides.source.view(slot).rows - actual.rows):
            result = replace(result, remark=f"without the last {dropped} rows, which pad it")
        return replace(result, status="tied" if is_tied else status or usual), None

    def _folded_tolerance(self, slot: Slot) -> float:
        """A bias is held to scales that were measured through its matrix's quantization."""
        return folding.TOLERANCE * (4 if slot.role.endswith("_bias") else 1)

    def _alone(self, slot: Slot, result: TensorResult) -> Verdict:
        own, other = self.sides.source, self.sides.target
        own, other = (own, other) if result.source else (other, own)
        if reason := self._excuse(slot, own, other):
            return replace(result, status="dropped", remark=reason), None
        status = "missing" if result.source else "extra"
        message = f"{own.label} has it, and {other.label} does not"
        return replace(result, status=status), finding(status, message)

    def _excuse(self, slot: Slot, own: Side, other: Side) -> str | None:
        """Why the other side can do without a tensor, if it can."""
        name = own.sources[slot].names[0]
        if own.weights and other.weights and slot.layer is not None and slot.role[0] != "/":
            is_past_the_layers = slot.layer >= max(own.weights.layers, other.weights.layers)
            predicts = any(s.role == "prediction_input" for s in own.sources)
            if (
                is_past_the_layers
                and predicts
                and all(s.layer != slot.layer for s in other.sources)
            ):
                return "a prediction block"
        is_excusable = self.sides.converts or not name.startswith("rope_")
        if slot.role[0] == "/" and is_excusable and (reason := why_beside(name)):
            return reason
        if name.endswith(".bias"):
            view = own.view(slot)
            if not any(view.read(rows).any() for rows in view.chunks()):
                return "a bias of zeros"
        return None


def _tolerance(expected: View) -> float:
    """The converter works in float32, but leaves float16 as it is. Libraries' `exp`s differ."""
    computed = [t for t in expected.transforms if isinstance(t, FoldedOffset | NegativeExponential)]
    if computed and expected.format.name == "f16":
        return 2**-10
    return 2**-21 if NegativeExponential() in computed else 0


def _shape(view: View) -> list[int]:
    matrices, height, width = view.shape
    return [matrices] * (matrices > 1) + [height] + [width] * (width > 1)
