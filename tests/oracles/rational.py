"""The arithmetics once more, slowly: one scalar at a time, in fractions and with C's `fmaf`."""

import ctypes
import ctypes.util
import math
from fractions import Fraction

import ml_dtypes
import numpy as np

fmaf = ctypes.CDLL(ctypes.util.find_library("m")).fmaf
fmaf.argtypes, fmaf.restype = [ctypes.c_float] * 3, ctypes.c_float

TWO = Fraction(2)


def exponent(value, dtype):
    """floor(log2 |value|) of a nonzero number, but no less than `dtype`'s least normal exponent."""
    size = abs(Fraction(value))
    guess = size.numerator.bit_length() - size.denominator.bit_length()
    return max(guess - (size < TWO**guess), ml_dtypes.finfo(dtype).minexp)


def rounded(value, dtype, to_integer=round, fraction_bits=None):
    """An exact number rounded to `dtype`, as a Python float. `round` sends ties to even."""
    if value == 0 or (isinstance(value, float) and not math.isfinite(value)):
        return float(value)
    info = ml_dtypes.finfo(dtype)
    unit = TWO ** (exponent(value, dtype) - (fraction_bits or info.nmant))
    size = to_integer(abs(Fraction(value)) / unit) * unit
    return math.copysign(math.inf if size >= 2**info.maxexp else size, -1 if value < 0 else 1)


def add(left, right):
    return fmaf(left, 1, right)


def fma_chain(a, b):
    chain = 0.0
    for left, right in zip(a, b, strict=True):
        chain = fmaf(float(left), float(right), chain)
    return chain


def tensor_core_chain(a, b, model, chain=0.0):
    for start in range(0, len(a), model.step):
        step = slice(start, start + model.step)
        pairs = [(float(left), float(right)) for left, right in zip(a[step], b[step], strict=True)]
        special = chain + sum(left * right for left, right in pairs)
        if not math.isfinite(special):
            chain = special
            continue
        terms = [
            (Fraction(left) * Fraction(right), exponent(left, a.dtype) + exponent(right, b.dtype))
            for left, right in pairs
            if left and right
        ]
        if chain:
            terms.append((Fraction(chain), exponent(chain, np.float32)))
        top = max([model.lowest_exponent, *(power for _, power in terms)])
        unit = TWO ** (top - model.fraction_bits)
        total = sum(math.trunc(term / unit) for term, _ in terms) * unit
        chain = rounded(total, np.float32, math.trunc, model.result_bits)
    return chain


def quantize_32(block):
    """The codes and the scale of 32 activations."""
    values = [float(value) for value in block]
    if not all(map(math.isfinite, values)):
        return [0] * len(values), math.nan
    scale = rounded(Fraction(max(map(abs, values))) / 127, np.float32)
    if scale == 0:
        return [0] * len(values), 0.0
    quotients = (rounded(Fraction(value) / Fraction(scale), np.float32) for value in values)
    return [max(-127, min(127, round(quotient))) for quotient in quotients], scale


def int8_chain(x, codes, scales, offsets, group_size):
    """One row of each: `scales` and `offsets` (or None) have an entry for each weight."""
    chain, length = 0.0, min(group_size, 32)
    for first in range(0, len(x), 32):
        x_codes, x_scale = quantize_32(x[first : first + 32])
        groups = [(first + at, x_codes[at : at + length]) for at in range(0, 32, length)]
        term = -0.0  # fma(a, b, -0) is the rounded product, zeros included
        for at, own in groups:
            dot = sum(int(codes[at + index]) * code for index, code in enumerate(own))
            term = fmaf(float(scales[at]), dot, term)
        for at, own in groups if offsets is not None else ():
            term = fmaf(float(offsets[at]), sum(own), term)
        chain = fmaf(x_scale, term, chain)
    return chain


def as_array(values, dtype=np.float32):
    """Python floats that `dtype` holds exactly, with every NaN positive and without payload."""
    values = np.array(values, np.float64)
    return np.where(np.isnan(values), np.nan, values).astype(dtype)


def edge_values(dtype, shape, seed, non_finite=0.0):
    """Rows of full significands, each row around its own magnitude, from subnormal to huge."""
    rng, info = np.random.default_rng(seed), ml_dtypes.finfo(dtype)
    least, most = info.minexp, info.maxexp
    levels = np.resize([0, least // 2 - 4, most // 2, least - 2, most - 2, 1], (shape[0], 1))
    values = np.ldexp(rng.uniform(-2, 2, shape), levels + rng.integers(-5, 2, shape))
    values = np.clip(values, float(info.min), float(info.max))
    values[rng.random(shape) < 0.15] *= 0
    special = rng.random(shape) < non_finite
    values[special] = rng.choice([np.inf, -np.inf, np.inf, -np.inf, np.nan], special.sum())
    return values.astype(dtype)
