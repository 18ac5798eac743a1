"""Steps that the producers' encoders share. Arrays are float32 unless they say otherwise."""

import math
from collections.abc import Callable

import numpy as np

from qref.errors import QrefError
from qref.formats.minifloats import ELEMENTS
from qref.numerics import FLOAT32, Array, bits_of, cast
from qref.numerics.dtypes import DType, float_info


def rounding_to(dtype: object) -> Callable[[Array], Array]:
    """What torch does after each step in a 16-bit type: it computes in float32, and rounds."""
    return lambda values: cast(cast(values, dtype), FLOAT32)


def extremes(values: Array, tile: tuple[int, int]) -> tuple[Array, Array]:
    """[N, K] -> the least and the greatest of each tile. The last tiles may be short."""
    low, high = values, values
    for axis in (1, 0):
        starts = np.arange(0, values.shape[axis], tile[axis])
        low, high = np.minimum.reduceat(low, starts, axis), np.maximum.reduceat(high, starts, axis)
    return low, high


def first_extremes(groups: Array, axis: int = -1) -> tuple[Array, Array]:
    """The least and the largest of each group, with `axis` kept. Of two zeros, the first wins."""
    least, largest = (find(groups, axis, keepdims=True) for find in (np.argmin, np.argmax))
    return np.take_along_axis(groups, least, axis), np.take_along_axis(groups, largest, axis)


def largest(values: Array, tile: tuple[int, int]) -> Array:
    """[N, K] -> the largest magnitude in each tile."""
    return extremes(np.abs(values), tile)[1]


def spread(numbers: Array, tile: tuple[int, int], shape: tuple[int, ...]) -> Array:
    """A number for each tile -> that of each element of `shape`."""
    return numbers[np.arange(shape[0]) // tile[0]].take(np.arange(shape[1]) // tile[1], axis=1)


def in_groups(values: Array, size: int) -> Array:
    """[..., count] -> [..., groups, size]. Zeros fill the last group."""
    padding = np.zeros((*values.shape[:-1], -values.shape[-1] % size), values.dtype)
    return np.concatenate([values, padding], axis=-1).reshape(*values.shape[:-1], -1, size)


def epsilon_for_zero(scales: Array, dtype: DType) -> Array:
    """How compressed-tensors avoids dividing by a scale of 0."""
    return np.where(scales == 0, np.float32(float_info(dtype).eps), scales)


def top(element: str) -> np.float32:
    """The largest value of an element such as "e2m1"."""
    return np.float32(float_info(np.dtype(ELEMENTS[element])).max)


def top_exponent(element: str) -> int:
    """floor(log2) of `top`."""
    return math.frexp(top(element))[1] - 1


def nearest(values: Array, element: str) -> Array:
    """Saturate, and round to nearest even. FP8 comes back as itself, and FP4 and FP6 as codes."""
    rounded = np.clip(refusing_nan(values), -top(element), top(element)).astype(ELEMENTS[element])
    return rounded if ELEMENTS[element].startswith("float8") else bits_of(rounded)


def refusing_nan(scaled: Array) -> Array:
    """`scaled` itself, unless a scale of 0 or infinity has put a NaN in it."""
    if np.isnan(scaled).any():
        at = np.argwhere(np.isnan(scaled))[0].tolist()
        raise QrefError(f"the scale at {at} of a matrix vanishes or overflows, which gives NaN")
    return scaled


def exponent_of(values: Array) -> Array:
    """int32: floor(log2) of normal magnitudes, from their bits. Anything smaller gives -127."""
    return (bits_of(values) >> 23).astype(np.int32) - 127


def exponent_when_rounded(values: Array, mantissa_bits: int) -> Array:
    """`exponent_of` magnitudes that are first rounded to `mantissa_bits`, halves upwards."""
    return exponent_of((bits_of(values) + 2 ** (22 - mantissa_bits)).view(np.float32))


def ceil_log2(values: Array) -> Array:
    """int32: ceil(log2(values)) as float32 gives it, and at least -127.

    Just above a power of two, the logarithm rounds to a whole number and is not raised. That
    close, log2(1 + d) is d * log2(e).
    """
    fraction, exponent = np.frexp(np.maximum(values, np.float32(2.0**-127)).astype(np.float64))
    logarithm = cast(exponent - 1 + (2 * fraction - 1) * 1.4426950408889634, FLOAT32)
    return np.asarray(exponent - 1 + (logarithm > exponent - 1), np.int32)


def power_of_two(exponents: Array) -> Array:
    return np.asarray(np.ldexp(np.float32(1), exponents))


def e8m0(exponents: Array) -> Array:
    """uint8: the stored form of the scales 2^exponents."""
    return (exponents + 127).astype(np.uint8)
