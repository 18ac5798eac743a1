"""The verdict on each tensor of either checkpoint."""

import math
from dataclasses import dataclass, replace

import numpy as np

from qref.checkpoint.conversion.names import why_beside
from qref.checkpoint.conversion.transforms import FoldedOffset, NegativeExponential
from qref.checkpoint.conversion.weights import Slot
from qref.checkpoint.difference.consequences import finding
from qref.checkpoint.difference.diagnosis import Diagnosis
from qref.checkpoint.difference.folding import TOLERANCE, Folding
from qref.checkpoint.difference.measure import Measure
from qref.checkpoint.difference.sides import EMBEDDING, Side, Sides, is_known_role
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


Judgement = tuple[TensorResult, Finding | None]


class Judge:
    def __init__(self, sides: Sides) -> None:
        self.sides = sides
        self._folding: Folding | None = None  # of the layer at hand

    @np.errstate(all="ignore")  # a damaged tensor may hold any bit pattern
    def compare(self, slot: Slot) -> Judgement:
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

    def _paired(self, slot: Slot, result: TensorResult) -> Judgement:
        expected, actual = self.sides.views(slot)
        result = replace(result, formats=(expected.format.name, actual.format.name))
        if expected.shape != actual.shape:
            name = "transposed" if expected.shape[1:] == actual.shape[:0:-1] else "shape"
            message = f"it is {_shape(actual)}, and the source's is {_shape(expected)}"
            return result, finding(name, message)

        measure = Measure(expected, actual, _tolerance(expected))
        folding = None if measure.ok else self._folding_that_touches(slot)
        if folding:
            # A bias is held to scales that were measured through its matrix's quantization.
            tolerance = TOLERANCE * (4 if slot.role.endswith("_bias") else 1)
            measure = Measure(*folding.views(slot.role), tolerance)
        is_quantized = measure.is_lossy and bool(measure.differing)
        cost = _if_finite(measure.cost.relative) if is_quantized else None
        result = replace(result, error=_if_finite(measure.error), cost=cost)
        if not measure.ok:
            return self._diagnosed(slot, measure, result)
        if folding and (fold := folding.folds.get(slot.role)) and fold.forgotten:
            moved = f"{listed(fold.divided)}, not {listed(fold.forgotten)}"
            return result, finding("scale-not-folded", f"its scales were moved into {moved}")

        if slot == EMBEDDING and (dropped := self.sides.source.view(slot).rows - actual.rows):
            result = replace(result, remark=f"without the last {dropped} rows, which pad it")
        if _is_tied(result):
            status = "tied"
        elif folding:
            status = "rescaled"
        elif is_quantized:
            status = "quantized"
        else:
            status = "rounded" if measure.differing else "exact"
        return replace(result, status=status), None

    def _folding_that_touches(self, slot: Slot) -> Folding | None:
        """The scales that were moved within the tensor's layer, if any was moved to or from it."""
        if slot.layer is None or not is_known_role(slot.role):
            return None
        if self._folding is None or self._folding.layer != slot.layer:
            self._folding = Folding(self.sides, slot.layer)
        return self._folding if self._folding.touches(slot.role) else None

    def _diagnosed(self, slot: Slot, measure: Measure, result: TensorResult) -> Judgement:
        name, message = Diagnosis(self.sides, slot, measure).mistake()
        if _is_tied(result) and name in ("unexplained", "tensors-swapped"):
            name, message = "output-not-tied", "only one side has it, and it is no embedding"
        found = finding(name, message)
        if found.is_error:
            return replace(result, remark=measure.where()), found
        return replace(result, status="rounded"), found

    def _alone(self, slot: Slot, result: TensorResult) -> Judgement:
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
        if own.weights and other.weights and slot.layer is not None and is_known_role(slot.role):
            is_past_the_layers = slot.layer >= max(own.weights.layers, other.weights.layers)
            is_left_out_whole = all(each.layer != slot.layer for each in other.sources)
            if own.weights.has_prediction_blocks and is_past_the_layers and is_left_out_whole:
                return "a prediction block"
        # RoPE's factors are settings in a Hugging Face model, but another GGUF file needs them.
        is_excusable = self.sides.converts or not name.startswith("rope_")
        if not is_known_role(slot.role) and is_excusable and (reason := why_beside(name)):
            return reason
        if name.endswith(".bias"):
            view = own.view(slot)
            if not any(view.read(rows).any() for rows in view.chunks()):
                return "a bias of zeros"
        return None


def _is_tied(result: TensorResult) -> bool:
    """Of a pair: one side has no output matrix, so its embedding stands in."""
    return result.source is None or result.target is None


def _if_finite(share: float) -> float | None:
    return share if math.isfinite(share) else None


def _tolerance(expected: View) -> float:
    """The converter works in float32, but leaves float16 as it is. Libraries' `exp`s differ."""
    computed = [t for t in expected.transforms if isinstance(t, FoldedOffset | NegativeExponential)]
    if computed and expected.format.name == "f16":
        return 2**-10
    return 2**-21 if NegativeExponential() in computed else 0


def _shape(view: View) -> list[int]:
    """As it is stored: a matrix has no axis of experts, and a vector no axis of columns."""
    matrices, height, width = view.shape
    return [matrices] * (matrices > 1) + [height] + [width] * (width > 1)
