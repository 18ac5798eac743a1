"""From a tensor that differs to the mistake that reproduces it, on a few of its bad rows."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from qref.checkpoint.conversion.weights import Slot
from qref.checkpoint.difference.cost import row_passes
from qref.checkpoint.difference.measure import Measure
from qref.checkpoint.difference.sides import Sides
from qref.checkpoint.difference.suspects import Suspect, suspects, transposed
from qref.checkpoint.difference.view import dots, lengths, spread
from qref.errors import QrefError
from qref.formats import PlainFormat
from qref.numerics import BFLOAT16, FLOAT16, FLOATS, Array, bits_of, cast
from qref.wording import counted

_PROBED_ROWS = 16
_ROUNDING = 2**-7  # what a faulty converter's own 16-bit arithmetic may add
_LEAST_TO_FIT = 8  # values; with fewer, a fitted factor or a search proves nothing
_MOST_SHIFT = 64  # values


def _given(values: Array, rows: Array) -> Array:
    """The reader of a suspect whose probed rows are at hand already."""
    return values


class Diagnosis:
    """`rows` are the probed ones. `expected` and `actual` are their values: [rows, width]."""

    def __init__(self, sides: Sides, slot: Slot, measure: Measure) -> None:
        self.sides, self.slot, self.measure = sides, slot, measure
        self.rows = spread(np.flatnonzero(measure.bad_rows), _PROBED_ROWS)
        self.expected = measure.expected.read(self.rows)
        self.actual = measure.actual.read(self.rows)

    def mistake(self) -> tuple[str, str]:
        """A name, and what was done."""
        measure = self.measure
        if measure.factors:
            return "constant-factor", self._times(measure.factors[0])
        if not self.actual.any():
            return "zeros", "the values are all zero"
        if found := self._same_numbers():
            return found
        for suspect in self._suspects():
            try:
                actual = suspect.actual(self.rows) if suspect.actual else self.actual
                if self._matches(suspect.expected(self.rows), actual):
                    return suspect.name, suspect.message
            except QrefError:  # the shapes or the values rule it out
                continue
        if not np.isfinite(self.actual).all():
            return "not-finite", "there are infinities or NaNs in place of numbers"
        if self.actual.size >= _LEAST_TO_FIT and not np.ptp(self.actual):
            return "constant", f"the values are all {self.actual.flat[0]:.7g}"
        if self._is_more_precise():
            return "more-precise", f"it has bits that the source's {measure.expected.format} lacks"
        if measure.is_lossy:
            return "unexplained", f"the error is more than {measure.actual.format} should cost"
        return "unexplained", "the values differ, and rounding does not account for it"

    def _same_numbers(self) -> tuple[str, str] | None:
        """Slips that keep a plain tensor's bits, so that equality proves them."""
        format = self.measure.actual.format
        if not isinstance(format, PlainFormat) or format.dtype not in FLOATS:
            return None
        if self.actual.size < _LEAST_TO_FIT:
            return None

        def is_actual(values: Array) -> bool:
            return np.array_equal(values.astype(np.float32), self.actual, equal_nan=True)

        stored = cast(self.expected, format.dtype)
        if is_actual(bits_of(stored).byteswap().view(format.dtype)):
            return "bytes-swapped", "the bytes of each number are in big-endian order"
        for dtype in (FLOAT16, BFLOAT16) if format.dtype.itemsize == 2 else ():
            if is_actual(cast(self.expected, dtype).view(format.dtype)):
                return "type-mislabelled", f"the bits are {dtype}, and are labelled {format.dtype}"
        return None

    def _matches(self, expected: Array, actual: Array) -> bool:
        """Nearly every probed row must now pass, and be clearly nearer than it was."""
        errors, sizes = lengths(actual - expected), lengths(expected)
        if self.measure.is_lossy:
            slopes = dots(expected, actual) / sizes**2
            passes = row_passes(errors, self.measure.cost.relative * sizes, sizes, slopes)
        elif expected.shape[1] == 1:  # a norm's sum with 1 is rounded as 1 is
            passes = errors <= _ROUNDING * np.maximum(sizes, lengths(self.expected))
        else:
            passes = errors <= _ROUNDING * sizes
        # Negated, so that any error counts as nearer than one of NaN.
        is_nearer = ~(errors >= 0.8 * lengths(self.actual - self.expected))
        return bool(np.mean(passes & is_nearer) >= 0.8)

    def _suspects(self) -> Iterator[Suspect]:
        expected, actual = self.measure.expected, self.measure.actual
        if self.slot in self.sides.source.sources:
            yield from suspects(self.sides, self.slot, expected, actual)
        if self.actual.size < _LEAST_TO_FIT:
            return
        yield from self._narrowed()
        factor = dots(self.expected, self.actual).sum() / dots(self.expected, self.expected).sum()
        if self.measure.is_lossy:
            factor /= self.measure.cost.slope
        yield Suspect("constant-factor", self._times(factor), lambda rows: self.expected * factor)
        if expected.shape[2] >= _LEAST_TO_FIT:
            message = "the matrix is stored transposed"
            yield Suspect("transposed", message, partial(transposed, expected))
            yield from self._shifted()
            yield self._moved_rows()
            yield from self._moved_columns()

    def _times(self, factor: float) -> str:
        shown = f"about {factor:.3g}" if self.measure.is_lossy else f"{factor:.5g}"
        return f"the values are {shown} times the source's"

    def _narrowed(self) -> Iterator[Suspect]:
        for dtype in () if self.measure.is_lossy else (FLOAT16, BFLOAT16):
            rounded = cast(self.expected, dtype).astype(np.float32)
            if np.array_equal(rounded, self.actual) and np.isfinite(rounded).all():
                message = f"the values were rounded to {dtype} on the way"
                yield Suspect("rounded-on-the-way", message, lambda rows: self.actual)

    def _shifted(self) -> Iterator[Suspect]:
        """A writer that pads wrongly moves the whole tensor by less than the alignment."""
        view, width = self.measure.expected, self.actual.shape[1]
        around = np.hstack([view.read((self.rows + step) % view.rows) for step in (-1, 0, 1)])
        for distance in range(1, min(_MOST_SHIFT + 1, width)):
            for start, way in ((width - distance, "later"), (width + distance, "earlier")):
                message = f"every value lies {counted(distance, 'place')} {way} than it should"
                yield Suspect("shifted", message, partial(_given, around[:, start : start + width]))

    def _moved_columns(self) -> Iterator[Suspect]:
        """Only equality will do: sorted, any two rows of normally distributed values are near."""
        format = self.measure.actual.format
        if isinstance(format, PlainFormat) and format.dtype in FLOATS:
            stored = cast(self.expected, format.dtype).astype(np.float32)
            if np.array_equal(np.sort(stored), np.sort(self.actual)):
                message = "each row holds its own values, in another order"
                yield Suspect("columns-reordered", message, partial(_given, self.actual))

    def _moved_rows(self) -> Suspect:
        """Look through the whole source for the row that each probed row is nearest to."""
        view = self.measure.expected
        nearest, best = self.rows.copy(), np.full(len(self.rows), np.inf)
        for rows in view.chunks():
            values = view.read(rows)
            distances = np.nan_to_num(dots(values, values) - 2 * self.actual @ values.T, nan=np.inf)
            is_better = distances.min(axis=1) < best
            nearest[is_better] = rows[distances.argmin(axis=1)][is_better]
            best[is_better] = distances.min(axis=1)[is_better]
        expert, row = np.divmod(self.rows, view.shape[1])
        its_expert, its_row = np.divmod(nearest, view.shape[1])
        if np.array_equal(row, its_row):
            name, message = "experts-swapped", f"expert {expert[0]} holds expert {its_expert[0]}"
        else:
            name, message = "rows-reordered", f"row {row[0]} holds row {its_row[0]}"
        return Suspect(name, message, lambda rows: view.read(nearest))

    def _is_more_precise(self) -> bool:
        """Whether the source is the rounded copy, throughout and not just in a few values."""
        measure, format = self.measure, self.measure.expected.format
        matrices, height, width = measure.actual.shape
        if measure.is_lossy or 2 * measure.differing < matrices * height * width:
            return False
        assert isinstance(format, PlainFormat)
        # Half a unit in the last place, and what a second rounding to float16 may add to it.
        step = {"bf16": 2**-8 + 2**-11, "f16": 2**-11, "f32": 2**-24}.get(format.name, 0)
        # Where the converter has added 1, it is the weight before that which was rounded.
        unfolded = -1 if measure.expected.transforms and width == 1 else 0
        for rows in measure.actual.chunks():
            expected, actual = measure.expected.read(rows), measure.actual.read(rows)
            sizes = np.maximum(np.abs(expected), np.abs(expected + unfolded))
            if not (np.abs(actual - expected) <= step * sizes + 2**-24).all():
                return False
        return True
