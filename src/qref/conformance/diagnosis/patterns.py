"""What can be said of a wrong output when no catalogued mistake reproduces it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qref.conformance.result import Pattern
from qref.conformance.wording import number
from qref.numerics import FLOATS, Array, bits_of, cast
from qref.numerics.dtypes import float_info
from qref.wording import listed, runs, span

# Fewer distinct values than this could share a ratio or a difference by chance.
_ENOUGH = 4

WHOLLY_UNWRITTEN = "The whole output holds"


@dataclass(frozen=True)
class Evidence:
    """Both outputs and the mask of wrong elements, as [rows, columns], in blocks of `period`."""

    actual: Array
    expected: Array
    wrong: Array
    period: int

    @cached_property
    def got(self) -> Array:
        """The wrong elements, as float64."""
        return np.asarray(self.actual[self.wrong], np.float64)

    @cached_property
    def wanted(self) -> Array:
        """What they should have been."""
        return np.asarray(self.expected[self.wrong], np.float64)

    @cached_property
    def varied(self) -> bool:
        return len(np.unique(self.wanted[:4096])) >= _ENOUGH

    @cached_property
    def elements(self) -> range:
        """From the first wrong element to the last, counting through all the rows."""
        return _extent(self.wrong.reshape(-1))

    @cached_property
    def columns(self) -> range:
        return _extent(np.asarray(self.wrong.any(axis=0)))

    @property
    def is_float(self) -> bool:
        return self.expected.dtype.kind not in "iub"

    def blocks(self, values: Array) -> Array:
        return values.reshape(-1, self.period)


def _nan_bits_and_zero_signs(seen: Evidence) -> str | None:
    nans = np.isnan(seen.got) & np.isnan(seen.wanted)
    if not (nans | (seen.got == 0) & (seen.wanted == 0)).all():
        return None
    kinds = ["the bits of NaNs"] * bool(nans.any()) + ["the signs of zeros"] * (not nans.all())
    return f"Only {listed(kinds)} differ, which fails in strict mode alone."


def _non_finite(seen: Evidence) -> str | None:
    if np.isfinite(seen.wanted).any():
        return None
    if np.isinf(seen.wanted).all() and np.isfinite(seen.got).all():
        return "Only infinities are wrong, and they come out finite. Does a conversion saturate?"
    return "Only elements that should be infinite or NaN are wrong."


def _flushed(seen: Evidence) -> str | None:
    if not seen.is_float or seen.got.any():
        return None
    if (np.abs(seen.wanted) < float(float_info(seen.expected.dtype).tiny)).all():
        return "Only subnormal results are wrong, and they are zero: flush-to-zero is on."
    return None


def _narrowed(seen: Evidence) -> str | None:
    wanted = seen.expected[seen.wrong]
    for narrow in FLOATS:
        rounded = np.asarray(cast(wanted, narrow), np.float64)
        if narrow != wanted.dtype and seen.got.any() and np.array_equal(rounded, seen.got):
            return f"Every wrong value is the right one rounded to {narrow} on the way."
    return None


def _last_bit(seen: Evidence) -> str | None:
    if not seen.is_float:
        return None
    got, wanted = bits_of(seen.actual[seen.wrong]), bits_of(seen.expected[seen.wrong])
    if not (np.maximum(got, wanted) - np.minimum(got, wanted) == 1).all():
        return None
    if len(got) > _ENOUGH and (got < wanted).all():
        return "Only the last bit is wrong, always towards zero. Does a cast truncate?"
    return (
        "Only the last bit is wrong: something is rounded twice, at another step, or with "
        "another rule for ties."
    )


def _unwritten(seen: Evidence) -> str | None:
    fill = seen.actual[seen.wrong][0]
    filled = bits_of(seen.actual) == bits_of(np.asarray(fill))
    if not seen.varied or not filled[seen.wrong].all():
        return None
    elements, columns = seen.elements, seen.columns
    if filled.all():
        region = WHOLLY_UNWRITTEN
    elif filled.reshape(-1)[elements.start : elements.stop].all():
        region = f"Elements {span(elements)} of {filled.size:,} all hold"
    elif filled[:, columns.start : columns.stop].all():
        region = f"Columns {span(columns)} of every row all hold"
    else:
        return None
    return f"{region} {number(fill)}, as memory that was never written would."


def _misplaced(seen: Evidence) -> str | None:
    # Adding zero makes the two zeros one.
    got, wanted = (seen.blocks(np.asarray(x, np.float64) + 0) for x in (seen.actual, seen.expected))
    if not np.array_equal(np.sort(seen.got), np.sort(seen.wanted), equal_nan=True):
        return None
    if not np.array_equal(np.sort(got), np.sort(wanted), equal_nan=True):
        return "The right values are in the wrong places. Check the strides and the row order."
    text = "Each block holds the right values in the wrong places."
    # Seen down all the blocks at once, each position has a signature of its own.
    origins = {column.tobytes(): position for position, column in enumerate(wanted.T)}
    order = [origins.get(column.tobytes()) for column in got.T]
    if len(origins) < seen.period or None in order:
        return text
    first = next(position for position, origin in enumerate(order) if origin != position)
    start = first - first % 2
    shown = ", ".join(map(str, order[start : start + 8]))
    return f"{text} From position {start} on, it has the values that belong at {shown}..."


def _offset(seen: Evidence) -> str | None:
    offsets = seen.got - seen.wanted
    if not seen.varied or not np.isfinite(offsets[0]) or not offsets[0]:
        return None
    if (offsets != offsets[0]).any():
        return None
    return f"Every wrong value is off by {offsets[0]:+g}. Check the zero point or the minimum."


def _factor(seen: Evidence) -> str | None:
    if not seen.is_float or not seen.varied:
        return None
    ratios = seen.got / seen.wanted
    factor = np.median(ratios)
    # Both sides of a ratio have been rounded. This describes a failure, and excuses none.
    slack = 2 * float(float_info(seen.expected.dtype).eps)
    if not abs(factor - 1) > 4 * slack or not (np.abs(ratios / factor - 1) <= slack).all():
        return None
    return f"Every wrong value is {factor:.6g} times the right one: a constant factor."


def _tail(seen: Evidence) -> str | None:
    rows, width = seen.wrong.shape
    column, first = seen.columns.start, seen.elements.start
    advice = "Check the last, partial tile and the size of the grid."
    if rows > 1 and column >= max(seen.period, width / 2) and _dense(seen.wrong[:, column:]):
        return f"Only the tail of each row is wrong, from column {column} of {width}. {advice}"
    if first >= max(seen.period, rows * width / 2) and _dense(seen.wrong.reshape(-1)[first:]):
        where = f"row {first // width:,} of {rows:,}, column {first % width}"
        return f"Only the tail of the output is wrong, from {where}. {advice}"
    return None


def _same_positions(seen: Evidence) -> str | None:
    blocks = seen.blocks(seen.wrong)
    positions = blocks.any(axis=0)
    # With many failures at each of these positions, it is no accident that the rest have none.
    if positions.all() or blocks.sum() < 2 * _ENOUGH * positions.sum():
        return None
    spans = [span(run) for run in runs(np.flatnonzero(positions).tolist())]
    return f"Within each block of {seen.period}, errors are confined to positions {listed(spans)}."


def _extent(mask: Array) -> range:
    """From the first true element to the last."""
    return range(int(mask.argmax()), len(mask) - int(mask[::-1].argmax()))


def _dense(mask: Array) -> bool:
    """Not all: a wrong kernel is often right by chance, as when a code is zero."""
    return bool(mask.size >= 2 and 2 * mask.sum() >= mask.size)


_Finder = Callable[[Evidence], str | None]

# In each table the first that fits is the most specific.
OF_SPECIAL_VALUES: dict[str, _Finder] = {
    "nan-bits-or-zero-signs": _nan_bits_and_zero_signs,
    "non-finite": _non_finite,
    "flushed": _flushed,
}
_OF_VALUES: dict[str, _Finder] = {
    **OF_SPECIAL_VALUES,
    "narrowed": _narrowed,
    "last-bit": _last_bit,
    "misplaced": _misplaced,
    "unwritten": _unwritten,
    "factor": _factor,
    "offset": _offset,
}
_OF_PLACES: dict[str, _Finder] = {"tail": _tail, "same-positions": _same_positions}

# Where all but one field is held still, most mistakes would look like one of these.
_MISLEADING_IN_ISOLATION = ("unwritten", "factor", "tail")


def find_patterns(
    actual: Array, expected: Array, wrong: Array, period: int = 1, isolated: bool = False
) -> tuple[Pattern, ...]:
    """At most one pattern in what the wrong elements hold, then one in where they are."""
    width = expected.shape[-1] if expected.ndim else 1
    actual, expected, wrong = (array.reshape(-1, width) for array in (actual, expected, wrong))
    seen = Evidence(actual, expected, wrong, period)
    found = []
    with np.errstate(all="ignore"):
        for finders in (_OF_VALUES, _OF_PLACES):
            for name, finder in finders.items():
                if not (isolated and name in _MISLEADING_IN_ISOLATION) and (text := finder(seen)):
                    found.append(Pattern(name, text))
                    break
    return tuple(found)
