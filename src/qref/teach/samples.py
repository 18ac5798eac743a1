"""The fixed bytes behind each worked example, in the spec and in `qref explain`."""

import math
from contextlib import suppress

import numpy as np

from qref.conformance.generator import Generator
from qref.conformance.inputs import layer_weights
from qref.conformance.inputs.row_weights import as_blocks, as_tensor, ordinary_blocks, scales_of
from qref.errors import QrefError
from qref.formats import CacheFormat, Format, LayerFormat, PlainFormat, QTensor, RowFormat
from qref.formats.parts import Part
from qref.numerics import Array
from qref.ops.quantize import quantize

_EXAMPLE_SHAPE = (64, 512)
_LARGEST_EXAMPLE = 2**24  # bytes


def example_tensor(format: Format) -> QTensor:
    """A block or a small matrix. A block holds weights like a model's, if they encode quickly."""
    if isinstance(format, LayerFormat):
        size = sum(part.nbytes for part in format.parts(*format.fitted(*_EXAMPLE_SHAPE)))
        if size > _LARGEST_EXAMPLE:
            raise QrefError(
                f"an example of {format} takes {size:,} bytes, past the limit of 16 MiB"
            )
        return sample_layer(format, _EXAMPLE_SHAPE, shuffled=True)
    if isinstance(format, CacheFormat):
        return quantize(_bell_shaped(format.block_size), format)
    assert isinstance(format, RowFormat)
    if not format.codebook:  # which an encoder would have to search
        with suppress(QrefError):  # not every format has an encoder
            return quantize(_bell_shaped(format.block_size), format)
    return as_tensor(format, sample_block(format)[None])


def _bell_shaped(count: int) -> Array:
    """float32 [1, count]"""
    sums = Generator("example").integers(-1000, 1001, 4, 1, count).sum(axis=0)
    return np.asarray(sums / 20_000, np.float32)


def sample_block(format: RowFormat) -> Array:
    """uint8 [header and block]: random codes, under scales such as weights have."""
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
    """A matrix of at least `shape`, of random codes under scales such as weights have.

    Unless `shuffled`, any permutation that it stores is the identity.
    """
    generator = (Generator if shuffled else _InOrder)(f"example of {format}")
    return layer_weights.layer_tensor(format, generator, shape, _plausible)


def _plausible(part: Part, generator: Generator) -> Array:
    if not (part.is_scale and layer_weights.is_float(part) and part.word_bits > 8):
        return layer_weights.ordinary(part, generator)
    sizes = generator.integers(5, 30, math.prod(part.shape)) / 1000
    return layer_weights.holding(part, sizes.astype(part.dtype))
