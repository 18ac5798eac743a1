"""Ordinary and awkward numbers of each type, made from their bits and never by rounding."""

import numpy as np

from qref.conformance.generator import Generator
from qref.numerics import FLOATS, Array, bits_of
from qref.numerics.dtypes import DType, float_info


def from_bits(bits: object, dtype: DType) -> Array:
    return np.asarray(bits, np.uint64).astype(f"u{dtype.itemsize}").view(dtype)


def _widths(dtype: DType) -> tuple[int, int]:
    """The bits in the exponent and in the fraction."""
    info = float_info(dtype)
    return int(info.nexp), int(info.nmant)


def _either_sign(magnitudes: Array) -> Array:
    sign = 1 << (8 * magnitudes.itemsize - 1)
    return from_bits([bits_of(magnitudes), bits_of(magnitudes) | sign], magnitudes.dtype).T.ravel()


def _floats(generator: Generator, dtype: DType, exponents: range, *shape: int) -> Array:
    """Any sign and fraction, with one of these biased exponents."""
    exponent_width, fraction_width = _widths(dtype)
    sign_and_fraction = 2 ** (exponent_width + fraction_width) + 2**fraction_width - 1
    unsigned = f"u{dtype.itemsize}"
    exponent = generator.integers(exponents.start, exponents.stop, *shape).astype(unsigned)
    kept = generator.words(*shape).astype(unsigned) & sign_and_fraction
    return np.asarray(kept | exponent << fraction_width).view(dtype)


def ordinary(generator: Generator, dtype: DType, *shape: int) -> Array:
    """Floats of either sign from 1/64 up to 2, or integers of every length."""
    if dtype.kind == "i":
        shifts = generator.integers(0, 8 * dtype.itemsize - 4, *shape).astype(dtype)
        integers: Array = from_bits(generator.words(*shape), dtype) >> shifts
        return integers
    bias = 2 ** (_widths(dtype)[0] - 1) - 1
    return _floats(generator, dtype, range(bias - 6, bias + 1), *shape)


def finite(generator: Generator, dtype: DType, *shape: int) -> Array:
    """Floats of every finite size, subnormals included."""
    return _floats(generator, dtype, range(2 ** _widths(dtype)[0] - 1), *shape)


def every_value(dtype: DType) -> Array:
    """Each bit pattern of a type of one or two bytes."""
    return from_bits(np.arange(256**dtype.itemsize), dtype)


def edges(dtype: DType) -> Array:
    """The zeros, the ends of the subnormal and normal ranges, and the neighbours of 1."""
    exponent_width, fraction_width = _widths(dtype)
    normal = 1 << fraction_width
    one, infinity = (2 ** (exponent_width - 1) - 1) * normal, (2**exponent_width - 1) * normal
    magnitudes = [0, 1, normal // 4, normal - 1, normal, infinity - 1, one - 1, one + 1, one]
    return _either_sign(from_bits(magnitudes, dtype))


def non_finite(dtype: DType) -> Array:
    """The infinities, and quiet and signalling NaNs with small and large payloads."""
    exponent_width, fraction_width = _widths(dtype)
    infinity, quiet = (2**exponent_width - 1) << fraction_width, 1 << (fraction_width - 1)
    payloads = [0, 1, quiet - 1, quiet, quiet + 1, 2 * quiet - 1]
    return _either_sign(from_bits([infinity | payload for payload in payloads], dtype))


def near_ties(dtype: DType) -> Array:
    """Values midway between two float32, float16 or bfloat16 values, and one step to each side.

    The ties catch a wrong rule. The steps beside them catch rounding twice, which first moves
    them onto the tie. The largest tie of each type is where it overflows.
    """
    ties = [tie for target in FLOATS for tie in _ties(target)]
    if dtype.kind == "i":
        limits = np.iinfo(dtype)
        whole = [int(tie) for tie in ties if tie.is_integer() and tie < limits.max]
        near = [sign * (tie + step) for tie in whole for step in (-1, 0, 1) for sign in (1, -1)]
        return np.array([limits.min, limits.max, *near, 0, -1, 1], dtype)
    with np.errstate(over="ignore", under="ignore"):
        stored = np.array(ties).astype(dtype)
    exact = bits_of(stored[stored == np.array(ties)])
    return _either_sign(np.stack([exact - 1, exact, exact + 1], axis=1).ravel().view(dtype))


def _ties(target: DType) -> list[float]:
    """For each exponent, the ties above an even, an odd and the last significand."""
    exponent_width, fraction_width = _widths(target)
    bias, normal = 2 ** (exponent_width - 1) - 1, 1 << fraction_width
    return [
        (fraction + (normal if exponent else 0) + 0.5)
        * 2.0 ** (max(exponent, 1) - bias - fraction_width)
        for exponent in range(2**exponent_width - 1)
        for fraction in (0, 1, normal - 1)
    ]
