"""The fixed bytes behind each worked example: random codes, under scales such as weights have."""

import math

import numpy as np

from qref.conformance import layer_inputs
from qref.conformance.blocks import as_blocks, ordinary_blocks, scales_of
from qref.conformance.generator import Generator
from qref.formats import LayerFormat, PlainFormat, QTensor, RowFormat
from qref.formats.parts import Part
from qref.numerics import Array


def sample_block(format: RowFormat) -> Array:
    """uint8 [header and block]"""
    if isinstance(format, PlainFormat):
        value = -100 if format.dtype.kind == "i" else -0.3
        return np.asarray(as_blocks(np.array([value]).astype(format.dtype))[0])
    blocks = ordinary_blocks(format, Generator(f"example of {format}"), 1)
    for scale, size in zip(scales_of(format), (0.001, 0.007), strict=False):
        if not scale.is_byte:
            scale.write(blocks, np.array(size, scale.dtype))
    return np.asarray(blocks[0])


class _InOrder(Generator):
    def permutations(self, *shape: int) -> Array:
        return np.asarray(np.indices(shape)[0])


def sample_layer(format: LayerFormat, shape: tuple[int, int], *, shuffled: bool) -> QTensor:
    """At least `shape`. Unless `shuffled`, any permutation that it stores is the identity."""
    generator = (Generator if shuffled else _InOrder)(f"example of {format}")
    return layer_inputs.layer_tensor(format, generator, shape, _plausible)


def _plausible(part: Part, generator: Generator) -> Array:
    if not (part.is_scale and layer_inputs.is_float(part) and part.word_bits > 8):
        return layer_inputs.ordinary(part, generator)
    sizes = generator.integers(5, 30, math.prod(part.shape)) / 1000
    return layer_inputs.holding(part, sizes.astype(part.dtype))
