"""The searches for evenly spaced codes, which the K-quants, Q4 and Q5 share.

Rounding with the factor that just fits a group's range is seldom best. Each search tries factors
near that one. All take values `x` and `weights` [size, ...], and give codes as float32.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qref.encoders.ggml.arithmetic import (
    NEGLIGIBLE,
    ZERO,
    extreme,
    least,
    multiples,
    nearest_code,
    total,
)
from qref.encoders.ggml.descent import as_byte, descend
from qref.encoders.ggml.fitting import BestFit, Fit, Sums
from qref.numerics import Array


class OffsetFit(NamedTuple):
    """x ≈ scale * codes + offset."""

    scale: Array
    codes: Array
    offset: Array


def search_signed(x: Array, weights: Array, reach: int) -> Fit:
    """Codes from -reach to reach - 1. The extreme value aims at -reach, give or take 0.9."""
    peak, weighted = extreme(x), weights * x

    def codes_at(factor: Array) -> Array:
        return nearest_code(factor * x, -reach, reach - 1)

    chosen = -reach / peak
    best = BestFit.starting_at(Sums.values_first(weighted, weights, codes_at(chosen)))
    for nudge in _nudges(9):
        factor = -(reach + nudge) / peak
        better = best.consider(Sums.values_first(weighted, weights, codes_at(factor)))
        chosen = np.where(better, factor, chosen)
    return _unless_negligible(np.abs(peak), Fit(best.scale, codes_at(chosen)), code=-reach)


def descend_signed(x: Array, weights: Array, reach: int) -> Fit:
    """The same codes from one factor only, and then improved one at a time."""
    peak = extreme(x)
    codes = nearest_code(-reach / peak * x, -reach, reach - 1)
    sums = Sums.values_first(weights * x, weights, codes)
    fit = descend(x, weights, codes, sums, low=-reach, high=reach - 1)
    return _unless_negligible(np.abs(peak), fit, code=-reach)


def search_unsigned(x: Array, weights: Array, top: int) -> Fit:
    """Codes from 0 to `top`: the factor of least error among nine, then one code at a time.

    It is meant for positive values. A negative one gets a negative code, which counts as such
    when it is proposed, and wraps around in the byte that keeps it.
    """
    peak = x.max(axis=0)

    def rounded(values: Array) -> Array:
        return nearest_code(values, -(2**22), top)

    def error(factor: Array, codes: Array) -> Array:
        difference = x - 1 / factor * codes
        return total(weights * difference * difference)

    chosen = top / peak
    least_error = error(chosen, as_byte(rounded(chosen * x)))
    for nudge in _nudges(4):
        factor = (top + nudge) / peak
        tried = error(factor, rounded(factor * x))
        chosen, least_error = np.where(tried < least_error, (factor, tried), (chosen, least_error))
    codes = rounded(chosen * x)
    sums = Sums.values_first(weights * x, weights, codes)
    fit = descend(x, weights, as_byte(codes), sums, low=None, high=top)
    return _unless_negligible(peak, fit, code=0)


def _nudges(count: int) -> Array:
    """`count` tenths to each side of 0, in rising order."""
    tenths = multiples(0.1, -count, count)
    return np.asarray(tenths[tenths != 0])


def _unless_negligible(size: Array, fit: Fit, code: int) -> Fit:
    """`fit`, in which a group of negligible `size` gets the scale 0 and `code` throughout."""
    negligible = size < NEGLIGIBLE
    fit.scale[negligible], fit.codes[:, negligible] = 0, code
    return fit


@dataclass(frozen=True)
class OffsetSearch:
    """Codes from 0 to `top`, with an offset that is never positive.

    The range is spread over top + first + n * step codes, for n from 0 to `steps`. Each spread
    gives codes, and the codes a line by regression. The next range starts at the best offset yet,
    which can make a quotient huge: a search that `saturates` holds it in range before rounding.
    """

    first: float
    step: float
    steps: int
    penalty: Callable[[Array], Array] = np.square
    saturates: bool = False

    def __call__(self, x: Array, weights: Array, top: int) -> OffsetFit:
        def error(fit: OffsetFit) -> Array:
            return total(weights * self.penalty(fit.scale * fit.codes + fit.offset - x))

        def codes_at(spread: Array, start: Array) -> Array:
            quotients = spread / (high - start) * (x - start)
            if self.saturates:
                quotients = quotients.clip(ZERO, np.float32(top))
            return nearest_code(quotients, 0, top)

        high, low = x.max(axis=0), least(x)
        low = np.where(low > 0, ZERO, low)
        # The factor of a flat group is +infinity, which makes its scale and its codes 0.
        factor = top / (high - low + ZERO)
        plain = OffsetFit(1 / factor, nearest_code(factor * (x - low), 0, top), low)

        # The best so far: its error and line, and the spread and start that gave its codes.
        best = np.stack([error(plain), plain.scale, low, np.zeros_like(low), low])
        regress = _Regression(x, weights)
        for spread in np.float32(self.first) + multiples(self.step, 0, self.steps) + top:
            least_error, _, start, *_ = best  # the next range starts at the best offset
            fit, solvable = regress(codes_at(spread, start))
            tried = np.broadcast_arrays(error(fit), fit.scale, fit.offset, spread, start)
            best = np.where(solvable & (tried[0] < least_error), tried, best)
        _, scale, offset, spread, start = best
        return OffsetFit(scale, np.where(spread > 0, codes_at(spread, start), plain.codes), offset)


class _Regression:
    """The weighted least-squares line from codes to `x`."""

    def __init__(self, x: Array, weights: Array) -> None:
        self.x, self.weights = x, weights
        self.sum_w, self.sum_wx = total(weights), total(weights * x)

    def __call__(self, codes: Array) -> tuple[OffsetFit, Array]:
        """The line, and the mask of the groups that have one."""
        weighted = self.weights * codes
        sum_wq = total(weighted)
        sum_wqq, sum_wqx = total(weighted * codes), total(weighted * self.x)
        determinant = self.sum_w * sum_wqq - sum_wq * sum_wq
        scale = (self.sum_w * sum_wqx - self.sum_wx * sum_wq) / determinant
        offset = (sum_wqq * self.sum_wx - sum_wq * sum_wqx) / determinant
        # A positive offset cannot be stored, and the best line is then one through the origin.
        scale = np.where(offset > 0, sum_wqx / sum_wqq, scale)
        return OffsetFit(scale, codes, np.where(offset > 0, ZERO, offset)), determinant > 0


# The search of every type with offsets, once there is an importance matrix.
search_with_importance = OffsetSearch(first=-0.9, step=0.05, steps=36, saturates=True)
