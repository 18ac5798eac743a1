"""Test data for any `LayerFormat`, built from its declared parts."""

import math
from collections.abc import Callable

import numpy as np

from qref.conformance.generator import Generator
from qref.conformance.inputs import numbers
from qref.formats import LayerFormat, QTensor
from qref.formats.parts import Part
from qref.integers import ceil_div
from qref.numerics import Array, bits_of

# Makes the stored array of one part of one matrix.
Filler = Callable[[Part, Generator], Array]


def layer_tensor(
    format: LayerFormat, generator: Generator, shape: tuple[int, ...], fill: Filler | None = None
) -> QTensor:
    """A tensor of at least `shape`, with ordinary parts unless `fill` is given."""
    *stack, outputs, inputs = shape
    matrix, parts = format.fitted(outputs, inputs), {}
    for part in format.parts(*matrix):
        each = [(fill or ordinary)(part, generator) for _ in range(math.prod(stack))]
        parts[part.name] = np.stack(each).reshape((*stack, *part.shape))
    return QTensor(format, (*stack, *matrix), parts)


def any_bits(part: Part, generator: Generator) -> Array:
    """Whatever is valid, so floats may be infinite or NaN. Padding is random too."""
    if part.example:
        return part.pack(part.example(generator))
    return generator.bytes(part.nbytes).view(part.dtype).reshape(part.shape)


def ordinary(part: Part, generator: Generator) -> Array:
    """Random codes, and floats that neither overflow nor vanish."""
    if not is_float(part):
        return any_bits(part, generator)
    dtype = np.dtype(part.dtype)
    if dtype.itemsize > 1:
        return holding(part, numbers.ordinary(generator, dtype, math.prod(part.shape)))
    near_one = bits_of(_one(part)) + generator.integers(-8, 4, math.prod(part.shape))
    signs = 0 if part.is_scale else generator.integers(0, 2, len(near_one)) << 7
    return holding(part, numbers.from_bits(near_one | signs, dtype))


def wide(part: Part, generator: Generator) -> Array:
    """Random codes under scales of every finite size. A scale of one byte may be any."""
    if is_float(part) and part.word_bits > 8:
        return holding(part, numbers.finite(generator, np.dtype(part.dtype), math.prod(part.shape)))
    return any_bits(part, generator) if part.is_scale else ordinary(part, generator)


def dyadic(part: Part, generator: Generator, exponent: int = -4) -> Array:
    """Random codes under scales of 2^exponent or twice that. A scale of one byte is 1."""
    if not (part.is_scale and is_float(part)):
        return ordinary(part, generator)
    if part.word_bits == 8:
        return holding(part, _one(part))
    powers = np.ldexp(1.0, exponent + generator.integers(0, 2, math.prod(part.shape)))
    return holding(part, (powers * part.neutral).astype(part.dtype))


def still(part: Part) -> Array:
    """Floats of 1, codes with every bit set and other integers with none: alike in any layout."""
    if part.example:
        return any_bits(part, Generator("still"))
    if is_float(part):
        return holding(part, _one(part))
    byte = 0xFF if part.holds == "codes" else 0
    return np.full(part.nbytes, byte, np.uint8).view(part.dtype).reshape(part.shape)


def holding(part: Part, values: Array) -> Array:
    """The part, filled with `values` over and over."""
    count = math.prod(part.shape)
    return np.tile(values.ravel(), ceil_div(count, max(values.size, 1)))[:count].reshape(part.shape)


def is_float(part: Part) -> bool:
    """Whether it holds floats that may take any value."""
    return not part.example and (part.is_scale or np.dtype(part.dtype).kind not in "iu")


def _one(part: Part) -> Array:
    """A scale that is stored as a plain byte is an exponent plus 127."""
    return np.full(1, 127 if part.dtype == "uint8" else 1, part.dtype)
