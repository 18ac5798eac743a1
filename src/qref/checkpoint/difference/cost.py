"""How much error a format should cost, found by encoding the rows in question."""

from functools import cached_property

import numpy as np

from qref.checkpoint.difference.view import View, dots, lengths, spread
from qref.encoders.ggml import ENCODERS
from qref.errors import QrefError
from qref.formats import Format, LayerFormat, PlainFormat
from qref.formats.selection import select
from qref.numerics import FLOAT32, Array
from qref.ops.dequantize import dequantize
from qref.ops.quantize import quantize

# An importance matrix or a Hessian buys accuracy where it counts with error where it does not.
SLACK = 4
STRIP = 32  # columns are judged in runs of this many
_SAMPLED_VALUES = 2**13
_LEAST_SAMPLED_ROWS = 4


def row_passes(errors: Array, costs: Array, sizes: Array, slopes: Array) -> Array:
    """For rows of length `sizes`, which plain rounding moves by `costs`.

    A row that is wholly wrong is off by √2 times its length, and at one or two bits the slack
    reaches that far. So past halfway a row must still point the way of its original.
    """
    halfway = np.maximum((costs + np.sqrt(2) * sizes) / 2, 1.25 * costs)
    is_near = np.isfinite(errors) & (errors <= SLACK * costs)
    return np.asarray(is_near & ((errors <= halfway) | (slopes >= 0.5)))


def strip_passes(errors: Array, costs: Array, sizes: Array) -> Array:
    """Calibration heaps error on a few columns, so these may have more while they are not lost."""
    return np.asarray(errors <= np.clip(0.85 * sizes, SLACK * costs, SLACK**2 * costs))


def strip_sums(squares: Array) -> Array:
    """[rows, width] -> [rows, strips]."""
    return np.add.reduceat(squares, np.arange(0, squares.shape[1], STRIP), axis=1)


class Cost:
    """What it costs to store the values of `expected` as the two sides do.

    relative: the error of a typical row, as a share of its length.
    slope: what such a row comes back multiplied by. Coarse formats shrink or stretch it.
    shares: [strips], how the squared error divides among the columns.
    """

    def __init__(self, expected: View, actual: View) -> None:
        self._expected = expected
        self._formats = [view.format for view in (expected, actual) if is_lossy(view)]
        count = max(_SAMPLED_VALUES // expected.shape[2], _LEAST_SAMPLED_ROWS)
        sample = _finite(expected.read(spread(np.arange(expected.rows), count)))
        if not (sample := sample[lengths(sample) > 0]).size:  # all zeros, so any others will do
            sample = np.cos(np.arange(expected.shape[2], dtype=np.float32))[None]
        errors = self._errors(sample)
        sizes, squares = lengths(sample), self._squares(sample, errors)
        self.relative = float(np.median(np.sqrt(squares.sum(axis=1)) / sizes))
        self.slope = 1 + float(np.median(sum(dots(sample, e) for e in errors) / sizes**2))
        self.shares = strip_sums(squares / squares.sum(axis=1, keepdims=True)).mean(axis=0)

    def of_rows(self, values: Array) -> Array:
        """[rows]: the length of the error in each of these very rows."""
        values = _finite(values)
        return np.asarray(np.sqrt(self._squares(values, self._errors(values)).sum(axis=1)))

    def _squares(self, values: Array, errors: list[Array]) -> Array:
        """No format of b bits is expected to beat 2^-b, the least for normally distributed values.

        Where qref has no encoder, twice that stands in: about what plain rounding costs.
        """
        mean_squares = (lengths(values) ** 2 / values.shape[1])[:, None]
        total = np.zeros(values.shape)
        for format, error in zip(self._formats, errors, strict=True):
            least = mean_squares * 4.0 ** -min(format.bits_per_weight, 12)
            squares = np.square(error, dtype=np.float64) if error.any() else 4 * least
            total += np.where(squares.mean(axis=1, keepdims=True) < least, least, squares)
        return total

    def _errors(self, values: Array) -> list[Array]:
        values = values.astype(np.float32)
        if is_lossy(self._expected):  # values on a format's own grid would cost it nothing
            values *= np.random.default_rng(0).uniform(0.75, 1.25, values.shape)
        return [self._error(values, format) for format in self._formats]

    def _error(self, values: Array, format: Format) -> Array:
        """Zeros, if qref cannot encode these values in the format."""
        peak_row = self._peak_row if isinstance(format, LayerFormat) else None
        ones = np.ones(values.shape[1], np.float32)
        importance = ones if importance_of(format) == "required" else None
        try:
            return encoding_errors(values, format, peak_row, importance)
        except QrefError:
            return np.zeros_like(values)

    @cached_property
    def _peak_row(self) -> Array:
        """[1, width]: the row with the largest magnitude in it."""
        peak = np.zeros((1, self._expected.shape[2]), np.float32)
        for rows in self._expected.chunks():
            values = np.concatenate([peak, _finite(self._expected.read(rows))])
            peak = values[[np.abs(values).max(axis=1).argmax()]].astype(np.float32)
        return peak


def encoding_errors(
    values: Array, format: Format, peak_row: Array | None, importance: Array | None
) -> Array:
    """What encoding adds to float32 [rows, width], which are some rows of a matrix.

    One scale may serve a whole layer, so `peak_row` [1, width] brings the matrix's largest value.
    """
    rows = values
    if isinstance(format, LayerFormat):
        rows = values if peak_row is None else np.concatenate([values, peak_row])
        rows = np.resize(rows, (format.fitted(*rows.shape)[0], rows.shape[1]))
    stored = quantize(rows, format, importance)
    return np.asarray(dequantize(select(stored, slice(len(values))), FLOAT32) - values)


def importance_of(format: Format) -> str:
    """What its encoder makes of an importance matrix: "ignored", "optional" or "required"."""
    return ENCODERS[format.name].importance if format.name in ENCODERS else "ignored"


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0)


def is_lossy(view: View) -> bool:
    return not isinstance(view.format, PlainFormat)
