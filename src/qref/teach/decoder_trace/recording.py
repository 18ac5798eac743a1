"""Watching a decoder do its arithmetic, so that no explanation has to repeat it.

The decoder is given arrays that note each float operation they take part in. It runs on the real
bytes and on random *probes*, so every number it handles is a column with one entry for each run.
Two equal columns are the same number, which links an operand to the operation that made it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from qref.numerics import Array

_SYMBOLS = {np.add: "+", np.subtract: "−", np.multiply: "×", np.divide: "/", np.negative: "−"}


class Operation(NamedTuple):
    """The operands are in the result's dtype and shape, whose first axis is the runs."""

    symbol: str
    operands: tuple[Array, ...]
    result: Array


class Place(NamedTuple):
    """One number in a recording: of an operand, or with `operation` None, of the values."""

    operation: int | None
    operand: int
    column: int


def watched(array: Array, log: list[Operation]) -> Array:
    """A view that appends to `log` what is computed from it, and from the results in turn."""

    class Watched(np.ndarray):
        __array_priority__ = 1  # so that stacking keeps the class

        def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
            plain = [np.asarray(each) if isinstance(each, Watched) else each for each in inputs]
            before = plain
            if "out" in options:
                options["out"] = tuple(map(np.asarray, options["out"]))
                before = [np.copy(each) for each in plain]
            result = getattr(ufunc, method)(*plain, **options)
            if isinstance(result, tuple):
                return result
            result = np.asarray(result)
            if method == "__call__" and ufunc in _SYMBOLS and result.dtype.kind == "f":
                operands = (
                    np.broadcast_to(np.array(x, result.dtype), result.shape) for x in before
                )
                log.append(Operation(_SYMBOLS[ufunc], tuple(operands), result.copy()))
            return result.view(Watched)

    return np.asarray(array).view(Watched)


@dataclass(frozen=True)
class Recording:
    """Run 0 is on the real bytes. `values` and each of the named `terms` are [runs, elements]."""

    operations: Sequence[Operation]
    values: Array
    terms: dict[str, Array] = field(default_factory=dict)

    def at(self, place: Place) -> Array:
        """The number in each run: [runs], or with an array for `column`, [runs, columns]."""
        if place.operation is None:
            return self.values[:, place.column]
        operand = self.operations[place.operation].operands[place.operand]
        index: Any = np.unravel_index(place.column, operand.shape[1:])
        return np.asarray(operand[:, *index])


def joined(runs: Sequence[Recording]) -> Recording:
    """Recordings of the same operations, as one."""
    operations = [
        Operation(
            same[0].symbol,
            tuple(map(np.concatenate, zip(*(each.operands for each in same), strict=True))),
            np.concatenate([each.result for each in same]),
        )
        for same in zip(*(run.operations for run in runs), strict=True)
    ]
    terms = {name: np.concatenate([run.terms[name] for run in runs]) for name in runs[0].terms}
    return Recording(operations, np.concatenate([run.values for run in runs]), terms)


@np.errstate(invalid="ignore")
def identities(numbers: Array) -> list[bytes]:
    """[runs, ...] -> a key for each column, whatever its dtype, its NaNs and the signs of zeros."""
    columns = numbers.reshape(len(numbers), -1).T.astype(np.float64, order="C") + 0.0
    columns[np.isnan(columns)] = np.nan
    keys: list[bytes] = columns.view(f"V{columns[0].nbytes}").ravel().tolist()
    return keys


def varies(number: Array) -> bool:
    """Whether a number, [runs], differs between runs."""
    return len(set(identities(number[None]))) > 1
