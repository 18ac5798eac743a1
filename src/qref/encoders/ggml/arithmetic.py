"""The float32 steps that ggml's encoders are made of.

A search works on many groups of values at once. The values of one group lie along the first axis,
as in [size, groups, blocks], so whatever belongs to a group broadcasts against them, and a sum in
element order is a few additions of long arrays. Nothing is fused: `a * b * c` rounds twice, left
product first, and the bytes depend on that order. `+ ZERO` turns -0 into +0.
"""

import numpy as np

from qref.encoders.declaration import Blocks
from qref.numerics import Array

ZERO = np.float32(0)

# A group whose values are all smaller than this counts as zeros.
NEGLIGIBLE = 1e-15


def grouped(values: Array, size: int) -> Array:
    """[blocks, block_size] -> [size, groups, blocks]."""
    return np.ascontiguousarray(values.reshape(len(values), -1, size).T)


def ungrouped(values: Array) -> Array:
    """[size, groups, blocks] or [groups, blocks] -> [blocks, count], undoing `grouped`."""
    return values.swapaxes(0, -2).reshape(-1, values.shape[-1]).T


def total(terms: Array) -> Array:
    """The sum along the first axis: from +0, one term after another."""
    if terms.flags.c_contiguous and terms[0].size > 1:
        # NumPy reorders a sum only along the axis that is fastest in memory, and this is not it.
        return np.asarray(np.add.reduce(terms, axis=0, initial=ZERO))
    running: Array = terms[0] + ZERO
    for term in terms[1:]:
        running += term
    return running


def row_totals(terms: Array, start: Array | np.float32 = ZERO) -> Array:
    """The same sum along each row, for long rows: [rows, width] -> [rows]. Overwrites `terms`."""
    terms[:, 0] += start
    return np.add.accumulate(terms, axis=1)[:, -1]


def _at(values: Array, places: Array) -> Array:
    """One value of each group: [size, ...] and the places [...] that argmin or argmax found."""
    chosen: Array = np.take_along_axis(values, places[None], axis=0)[0]
    return chosen


def least(values: Array) -> Array:
    """The least value of each group. Of two zeros, the first gives its sign."""
    return _at(values, values.argmin(axis=0))


def extreme(values: Array) -> Array:
    """The first value of the largest magnitude in each group, or +0."""
    largest, smallest = values.max(axis=0), values.min(axis=0)
    found: Array = np.where(largest > -smallest, largest, smallest)
    tied = largest == -smallest  # seldom, and only then does the order matter
    found[tied] = _at(values[:, tied], np.abs(values[:, tied]).argmax(axis=0)) + ZERO
    return found


def ratio(numerator: Array | float, denominator: Array) -> Array:
    """numerator / denominator, or 0 where that would divide by zero."""
    return np.where(denominator == 0, ZERO, numerator / denominator)


def nearest(values: Array) -> Array:
    """int32: the nearest integers, ties to even.

    Adding 1.5 * 2^23 leaves the integer in the fraction bits, which ggml then reads. Past ±2^22
    they hold something else: -2^22 for an infinity, 0 for NaN. Tiny blocks do get there.
    """
    integers: Array = (values + np.float32(3 << 22)).view(np.int32)
    integers &= 2**23 - 1
    integers -= 2**22
    return integers


def nearest_code(values: Array, low: int, high: int) -> Array:
    """`nearest`, held between `low` and `high`, as float32."""
    integers = nearest(values)
    return integers.clip(np.int32(low), np.int32(high), out=integers).astype(np.float32)


def multiples(step: float, first: int, last: int) -> Array:
    """The float32 products of `step` and each integer from `first` to `last`."""
    return np.arange(first, last + 1, dtype=np.float32) * np.float32(step)


def mean_squares(blocks: Blocks, times: int = 1) -> Array:
    """float32 [blocks]: `times` the mean square of each block."""
    means: Array = times * row_totals(np.square(blocks.values)) / blocks.values.shape[1]
    return means


def error_weights(blocks: Blocks, x: Array, floor: Array) -> Array:
    """What a squared error costs at each of the grouped values `x`.

    Large values count for more, and with an importance matrix `floor` keeps the small ones in play.
    """
    squares: Array = x * x
    if blocks.importance is None:
        return squares
    weights: Array = grouped(blocks.importance, len(x)) * np.sqrt(floor + squares)
    return weights
