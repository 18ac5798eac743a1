"""Watching for values that float16 cannot hold, and for the first that is not finite."""

from dataclasses import dataclass, field

import numpy as np

from qref.conformance.case import Remark
from qref.conformance.replay.outcome import Finding, by_role
from qref.model import Step
from qref.numerics import FLOAT32, Array, cast
from qref.ops.rows import row_slices

_LIMIT = 65504
_NEAR = _LIMIT / 2  # another prompt, or the noise of quantizing, may well double a value

# What each quantity is, and what follows if a runtime keeps it in float16.
_CONSEQUENCES = {
    "values-near-float16-limit": (
        "A value",
        "In float16 it overflows, here or on another prompt, and the next norm turns its row into "
        "zeros and NaN. Keep these steps in float32 or bfloat16 (mlp-output-f16).",
    ),
    "squares-near-float16-limit": (
        "The sum of a row's squares",
        "A norm that sums in float16 returns zeros for that row (norm-squares-in-f16).",
    ),
    "scores-near-float16-limit": (
        "An unscaled q·k",
        "Attention that keeps it in float16 gives NaN (attention-scores-f16).",
    ),
}


@dataclass
class Ranges:
    peaks: dict[str, dict[str, float]] = field(default_factory=dict)  # by quantity, then by step
    non_finite: Finding | None = None

    def watch_output(self, name: str, values: Array, first_token: int) -> None:
        """`values` is [tokens, width]."""
        for rows in row_slices(*values.shape):
            part = cast(values[rows], FLOAT32)
            is_finite = np.isfinite(part)
            self._note("values-near-float16-limit", name, np.where(is_finite, part, 0))
            if not self.non_finite and not is_finite.all():
                row, column = np.argwhere(~is_finite)[0]
                token = first_token + rows.start + row
                self.non_finite = _non_finite(name, part[row, column], token, column, values)

    @np.errstate(all="ignore")
    def watch_inside(self, step: Step) -> None:
        """The quantities that a step never hands out."""
        given = step.arguments
        if step.operation == "norm":
            squares = np.square(given["x"].astype(np.float32)).sum(axis=-1)
            self._note("squares-near-float16-limit", step.name, squares)
        if step.operation == "attention":
            q, k = (given[name].astype(np.float32) for name in "qk")
            for token, queries in enumerate(q.reshape(len(q), k.shape[1], -1, k.shape[2])):
                products = queries @ k[: token + 1].transpose(1, 2, 0)
                self._note("scores-near-float16-limit", step.name, products)

    def findings(self) -> list[Finding]:
        return [self.non_finite] if self.non_finite else []

    def _note(self, quantity: str, name: str, values: Array) -> None:
        if (peak := float(np.abs(values).max())) >= _NEAR:
            own = self.peaks.setdefault(quantity, {})
            own[name] = max(own.get(name, 0), peak)

    def warnings(self) -> list[Finding]:
        found = []
        for quantity, peaks in self.peaks.items():
            what, consequence = _CONSEQUENCES[quantity]
            highest = max(peaks, key=peaks.__getitem__)
            text = f"{what} reaches {peaks[highest]:,.0f} in {highest}, of float16's {_LIMIT:,}."
            remarks = (
                Remark("Peak", text),
                Remark("Over half", by_role(list(peaks))),
                Remark("Consequence", consequence),
            )
            found.append(Finding("range", quantity, (next(iter(peaks)),), remarks))
        return found


def _non_finite(name: str, value: float, token: int, column: int, values: Array) -> Finding:
    text = f"The first value that is not finite is {value}, for token {token} in column {column}."
    consequence = "The next norm spoils that token's row, and attention every later token."
    if values.dtype == np.float16:
        consequence += " If the value is too large for float16, use bfloat16 or float32 here."
    remarks = Remark("Value", text), Remark("Consequence", consequence)
    return Finding("range", "non-finite", (name,), remarks)
