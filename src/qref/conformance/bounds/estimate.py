"""Float64 values that carry how far a float32 computation of them may have strayed.

A formula written with `Estimate`s derives its own bound. `spec/bounds.md` states the rules.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from qref.conformance.case import Bound
from qref.numerics import FLOAT32, Array
from qref.numerics.dtypes import DType, float_info

ROUNDOFF = 2.0**-24  # the relative error of a float32 operation
LEAST_NORMAL = 2.0**-126

# What a kernel's mathematics library may cost, in units in the last place of float32.
QUOTIENT_ULPS = 2  # division and square root, which GPUs approximate by default
FUNCTION_ULPS = 5  # exp, log, tanh, erf, sin and cos

Operand: TypeAlias = "Estimate | float"


@dataclass(frozen=True)
class Estimate:
    """Every right computation lies within `radius` of `value`, unless it has overflowed."""

    value: Array
    radius: Array

    @property
    def size(self) -> Array:
        """The largest magnitude in reach."""
        return np.asarray(np.abs(self.value) + self.radius)

    def __getitem__(self, index: Any) -> "Estimate":
        return Estimate(self.value[index], self.radius[index])

    def reshape(self, *shape: int) -> "Estimate":
        return Estimate(self.value.reshape(shape), self.radius.reshape(shape))

    def widened(self, error: Array | float) -> "Estimate":
        return Estimate(self.value, self.radius + error)

    def rounded(self, dtype: DType) -> "Estimate":
        """After a cast of a float32. A kernel that skips the cast stays inside too."""
        return self if dtype == FLOAT32 else self._nearest(dtype)

    def _nearest(self, dtype: DType = FLOAT32) -> "Estimate":
        info = float_info(dtype)
        error = np.maximum(self.size, float(info.tiny)) * (float(info.eps) / 2)
        unchanged = (self.radius == 0) & (self.value.astype(dtype) == self.value)
        return self.widened(np.where(unchanged, 0, np.minimum(error, self.size)))

    def within_ulps(self, ulps: float) -> "Estimate":
        return self.widened(2 * ulps * ROUNDOFF * np.maximum(self.size, LEAST_NORMAL))

    def through(self, function: Callable[[Array], Array], ulps: float = 0) -> "Estimate":
        """A monotonic function, which takes its extremes at the ends of the range."""
        value, reach = function(self.value), np.where(np.isinf(self.value), 0, self.radius)
        low, high = function(self.value - reach), function(self.value + reach)
        return Estimate(value, np.maximum(abs(low - value), abs(high - value))).within_ulps(ulps)

    def __neg__(self) -> "Estimate":
        return Estimate(-self.value, self.radius)

    def __add__(self, other: Operand) -> "Estimate":
        other = _estimate(other)
        return Estimate(self.value + other.value, self.radius + other.radius)._nearest()

    def __sub__(self, other: Operand) -> "Estimate":
        return self + -other

    def __mul__(self, other: Operand) -> "Estimate":
        other = _estimate(other)
        radius = self.radius * other.size + np.abs(self.value) * other.radius
        return Estimate(self.value * other.value, radius)._nearest()

    def __truediv__(self, other: Operand) -> "Estimate":
        other = _estimate(other)
        value, least = self.value / other.value, np.maximum(abs(other.value) - other.radius, 0)
        radius = (self.radius + np.abs(value) * other.radius) / least
        return Estimate(value, radius).within_ulps(QUOTIENT_ULPS)

    def clamped(self, low: float, high: float) -> "Estimate":
        return self.through(lambda values: np.clip(values, low, high))

    def sqrt(self) -> "Estimate":
        return self.through(lambda values: np.sqrt(np.maximum(values, 0)), QUOTIENT_ULPS)

    def log(self) -> "Estimate":
        return self.through(np.log, FUNCTION_ULPS)

    def exp(self) -> "Estimate":
        return self._in_base_two().through(np.exp, FUNCTION_ULPS)

    def sigmoid(self) -> "Estimate":
        """An exponential, a sum and a quotient. Where the first overflows, the result is 0."""
        ulps = FUNCTION_ULPS + 0.5 + QUOTIENT_ULPS
        return self._in_base_two().through(lambda x: 1 / (1 + np.exp(-x)), ulps).or_flushed()

    def or_flushed(self) -> "Estimate":
        """A positive result that may be 0 where it is subnormal."""
        return self.widened(np.where(self.value < LEAST_NORMAL, self.value, 0))

    def _in_base_two(self) -> "Estimate":
        """GPUs take e^x as 2^(x · log2 e), which rounds a constant and a product."""
        return self.within_ulps(1)

    def total(self) -> "Estimate":
        """[..., n] -> [..., 1], in any order. Whole numbers that stay below 2^24 add exactly."""
        value, radius, size = (
            side.sum(axis=-1, keepdims=True) for side in (self.value, self.radius, self.size)
        )
        whole = (self.value == np.rint(self.value)).all(axis=-1, keepdims=True)
        error = np.where(whole & (radius == 0) & (size <= 2**24), 0, self._growth() * size)
        return Estimate(value, radius + error)

    def mean(self) -> "Estimate":
        """[..., n] -> [..., 1]. It may be kept as a running mean, so it is never taken as exact."""
        value, radius, size = (
            side.mean(axis=-1, keepdims=True) for side in (self.value, self.radius, self.size)
        )
        return Estimate(value, radius + self._growth() * size).within_ulps(QUOTIENT_ULPS)

    def _growth(self) -> float:
        return math.expm1(self.value.shape[-1] * math.log1p(ROUNDOFF))

    def variance_may_overflow(self) -> Array:
        """[..., n] -> bool [..., 1]. Where it does, each way to a variance ends differently."""
        squares = np.square(self.size).sum(axis=-1, keepdims=True)
        return np.asarray(np.isfinite(squares) & (squares > float(float_info(FLOAT32).max)))

    def bound(self, dtype: DType, undefined: Array | bool = False) -> Bound:
        """As a result of `dtype`. Any result is right where it is `undefined`."""
        result = self.rounded(dtype)
        # An infinite radius would accept anything. NaN accepts only what the reference gives.
        radius = np.where(np.isinf(result.radius), np.nan, result.radius)
        return Bound(result.value, np.where(undefined, np.inf, radius))


def exact(values: object) -> Estimate:
    value = np.asarray(values).astype(np.float64)
    return Estimate(value, np.zeros_like(value))


def constant(values: object) -> Estimate:
    """Real numbers, which a kernel holds as float32."""
    return exact(values)._nearest()


def _estimate(operand: Operand) -> Estimate:
    return operand if isinstance(operand, Estimate) else constant(operand)


def where(condition: Array, chosen: Estimate, other: Estimate) -> Estimate:
    value = np.where(condition, chosen.value, other.value)
    return Estimate(value, np.where(condition, chosen.radius, other.radius))
