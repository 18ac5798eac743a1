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


class _Pool:
    """Sums over the rows that pass. Each is taken at length 1, so that all count equally.

    errors, values: [strips], squared. costs: of whole rows, squared.
    """

    def __init__(self, strips: int) -> None:
        self.errors, self.values = np.zeros((2, strips))
        self.rows, self.costs, self.slopes = 0, 0.0, 0.0

    def add(self, values: Array, sizes: Array, errors: Array, costs: Array, slopes: Array) -> None:
        """values [rows, width], squared errors [rows, strips], and the rest [rows]."""
        weights = sizes**-2
        self.errors += weights @ errors
        self.values += weights @ strip_sums(np.square(values))
        self.costs += weights @ costs**2
        self.slopes += slopes.sum()
        self.rows += len(values)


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
        compare = self._compare_quantized if self.is_lossy else self._compare_plain
        for matrix in range(actual.shape[0]):
            compare(matrix)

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
            f"{noun}{'s' if mask.sum() > 1 else ''} {spans(np.flatnonzero(mask).tolist())}"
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
        count = int(np.count_nonzero(differs))
        self.differing += count
        return expected, actual, differs if count else None

    def _compare_plain(self, matrix: int) -> None:
        format = self.actual.format
        assert isinstance(format, PlainFormat)
        for rows in self.actual.chunks(matrix):
            expected, actual, bad = self._read(rows)
            if bad is None:
                continue
            error = actual - expected
            self._error += dots(error, error).sum()
            if format.dtype in FLOATS:  # rounding is in order, but overflowing is not
                rounded = cast(expected, format.dtype).astype(actual.dtype)
                bad &= (rounded != actual) | np.isinf(actual)
            if self.expected.format.name == "f16":  # even a copy of bfloat16 loses such bits
                bad &= ~(np.abs(error) <= _LEAST_FLOAT16 / 2)
            if self.tolerance:
                bad &= ~(np.abs(error) <= self.tolerance * np.abs(expected) + _LEAST_FLOAT16)
            self.bad_rows[rows] = bad.any(axis=1)
            self.bad_columns |= bad.any(axis=0)

    def _compare_quantized(self, matrix: int) -> None:
        """Each row on its own. If all pass, what is wrong with a little of each may still show."""
        _, height, width = self.actual.shape
        widths = np.diff([*range(0, width, STRIP), width]) / width  # each strip's share of a row
        pool = _Pool(len(widths))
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
            pool.add(expected[good], sizes[good], squares[good], costs[good], slopes[good])

        own = self.bad_rows[matrix * height : (matrix + 1) * height]
        if pool.rows * width < _LEAST_FOR_A_SLOPE or own.any():
            return
        shares = np.max([self.cost.shares, pool.values / pool.rows, widths], axis=0)
        bad_strips = ~strip_passes(*np.sqrt([pool.errors, pool.costs * shares, pool.values]))
        slope = pool.slopes / pool.rows
        drift = abs(self.cost.slope - 1) + self.cost.relative / 2 + self.tolerance
        if bad_strips.any():
            own[:] = True
            self._mark_strips(bad_strips)
        elif abs(slope - 1) > drift:
            own[:] = True
            self.factors.append(slope / self.cost.slope)

    def _mark_strips(self, strips: Array) -> None:
        self.bad_columns |= strips.repeat(STRIP)[: len(self.bad_columns)]

    def _costs(self, expected: Array, errors: Array, sizes: Array, slopes: Array) -> Array:
        """A row costs what a typical one does. One that would fail so is encoded, to be sure."""
        costs = max(self.cost.relative, self.tolerance / SLACK) * sizes
        failing, count = np.flatnonzero(~row_passes(errors, costs, sizes, slopes)), 4
        failing = failing[np.argsort(errors[failing] / costs[failing])]  # the nearest miss first
        while len(failing):
            batch, failing, count = failing[:count], failing[count:], 2 * count
            costs[batch] = np.maximum(costs[batch], self.cost.of_rows(expected[batch]))
            if not row_passes(errors, costs, sizes, slopes)[batch].any():
                break  # the rest look worse still, and encoding is slow
        return costs
