"""Two views of one tensor, compared a chunk at a time: how far apart are they, and where?"""

from functools import cached_property

import numpy as np

from qref.checkpoint.difference.cost import (
    SLACK,
    STRIP,
    Cost,
    is_lossy,
    row_passes,
    strip_passes,
    strip_sums,
)
from qref.checkpoint.difference.view import View, dots, lengths
from qref.formats import PlainFormat
from qref.numerics import FLOATS, Array, cast
from qref.wording import spans

_LEAST_FOR_A_SLOPE = 256  # values; the slope of fewer is noise
_LEAST_FLOAT16 = 2.0**-24


class Measure:
    """Plain numbers must be equal once rounded to `actual`'s type, or else be within `tolerance`.

    Quantized ones are judged by row, by strip of columns and by slope, a matrix at a time.

    bad_rows, bad_columns: masks. factors: the slope of each matrix in which only that is wrong.
    """

    def __init__(self, expected: View, actual: View, tolerance: float = 0) -> None:
        self.expected, self.actual, self.tolerance = expected, actual, tolerance
        self.is_lossy = is_lossy(expected) or is_lossy(actual)
        self.bad_rows = np.zeros(actual.rows, bool)
        self.bad_columns = np.zeros(actual.shape[2], bool)
        self.factors: list[float] = []
        self.differing = 0  # values
        self._error = self._size = 0.0  # sums of squares
        for matrix in range(actual.shape[0]):
            self._quantized(matrix) if self.is_lossy else self._plain(matrix)

    @cached_property
    def cost(self) -> Cost:
        return Cost(self.expected, self.actual)

    @property
    def ok(self) -> bool:
        return not self.bad_rows.any()

    @property
    def error(self) -> float:
        """The length of the difference, as a share of the tensor's."""
        return float(np.sqrt(np.float64(self._error) / self._size)) if self.differing else 0.0

    def where(self) -> str:
        """As in "expert 3, rows 0-63", or nothing if the fault is all over the tensor."""
        matrices, height, width = self.actual.shape
        bad = self.bad_rows.reshape(matrices, height)
        masks = {
            "expert": bad.any(axis=1),
            "row" if width > 1 else "value": bad.any(axis=0),
            "column": self.bad_columns,
        }
        return ", ".join(
            f"{noun}{'s' * (int(mask.sum()) > 1)} {spans(np.flatnonzero(mask).tolist())}"
            for noun, mask in masks.items()
            if 0 < mask.mean() < 0.9
        )

    def _read(self, rows: Array) -> tuple[Array, Array, Array | None]:
        """Both sides, and the mask of values that differ if any do. A NaN equals a NaN."""
        expected, actual = self.expected.read(rows), self.actual.read(rows)
        self._size += dots(expected, expected).sum()
        differs = expected != actual
        if differs.any() and np.isnan(actual).any():
            differs &= ~(np.isnan(expected) & np.isnan(actual))
        self.differing += (count := int(np.count_nonzero(differs)))
        return expected, actual, differs if count else None

    def _plain(self, matrix: int) -> None:
        format = self.actual.format
        assert isinstance(format, PlainFormat)
        for rows in self.actual.chunks(matrix):
            expected, actual, bad = self._read(rows)
            if bad is None:
                continue
            error = actual - expected
            self._error += dots(error, error).sum()
            if format.dtype in FLOATS:  # rounding is in order, but overflowing is not
                bad &= (cast(expected, format.dtype).astype(actual.dtype) != actual) | np.isinf(
                    actual
                )
            if self.expected.format.name == "f16":  # even a copy of bfloat16 loses such bits
                bad &= ~(np.abs(error) <= _LEAST_FLOAT16 / 2)
            if self.tolerance:
                bad &= ~(np.abs(error) <= self.tolerance * np.abs(expected) + _LEAST_FLOAT16)
            self.bad_rows[rows] = bad.any(axis=1)
            self.bad_columns |= bad.any(axis=0)

    def _quantized(self, matrix: int) -> None:
        _, height, width = self.actual.shape
        widths = np.diff([*range(0, width, STRIP), width]) / width
        # Sums over the rows that pass, each of which counts equally.
        strip_errors, strip_values, strip_costs = np.zeros((3, len(widths)))
        slope, counted = 0.0, 0
        for rows in self.actual.chunks(matrix):
            expected, actual, differs = self._read(rows)
            if differs is None:
                continue
            squares = strip_sums(np.square(actual - expected)).astype(np.float64)
            sizes, errors = lengths(expected), np.sqrt(squares.sum(axis=1))
            slopes = dots(expected, actual) / sizes**2
            costs = self._costs(expected, errors, sizes, slopes)
            bad = self.bad_rows[rows] = ~row_passes(errors, costs, sizes, slopes)
            excess = ~(squares[bad] <= (SLACK * costs[bad, None]) ** 2 * widths)
            self._mark_strips(excess.sum(axis=0) > len(excess) / 2)
            self._error += squares.sum()

            good = ~bad & (costs < sizes)
            weights = sizes[good] ** -2
            strip_errors += weights @ squares[good]
            strip_values += weights @ strip_sums(np.square(expected))[good]
            strip_costs += weights @ costs[good] ** 2
            slope, counted = slope + slopes[good].sum(), counted + int(good.sum())

        own = self.bad_rows[matrix * height : (matrix + 1) * height]
        if counted * width < _LEAST_FOR_A_SLOPE or own.any():
            return
        strip_costs *= np.max([self.cost.shares, strip_values / counted, widths], axis=0)
        bad_strips = ~strip_passes(*np.sqrt([strip_errors, strip_costs, strip_values]))
        drift = abs(self.cost.slope - 1) + self.cost.relative / 2 + self.tolerance
        if bad_strips.any():
            own[:] = True
            self._mark_strips(bad_strips)
        elif abs(slope / counted - 1) > drift:
            own[:] = True
            self.factors.append(slope / counted / self.cost.slope)

    def _mark_strips(self, strips: Array) -> None:
        self.bad_columns |= strips.repeat(STRIP)[: len(self.bad_columns)]

    def _costs(self, expected: Array, errors: Array, sizes: Array, slopes: Array) -> Array:
        """A row costs what a typical one does. One that would fail so is encoded, to be sure."""
        costs = max(self.cost.relative, self.tolerance / SLACK) * sizes
        suspects, count = np.flatnonzero(~row_passes(errors, costs, sizes, slopes)), 4
        suspects = suspects[np.argsort(errors[suspects] / costs[suspects])]
        while len(suspects):
            batch, suspects, count = suspects[:count], suspects[count:], 2 * count
            costs[batch] = np.maximum(costs[batch], self.cost.of_rows(expected[batch]))
            if not row_passes(errors, costs, sizes, slopes)[batch].any():
                break  # the rest look worse still, and encoding is slow
        return costs
