"""Cases for `quantize` into the formats of one producer, which have their own `encode`."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from qref.conformance import numbers
from qref.conformance.case import Call, Case, Outputs
from qref.conformance.cases import quantize_layers
from qref.conformance.generator import Generator
from qref.formats import LayerFormat, find_format, layer_formats
from qref.formats.bitnet import BitNet
from qref.formats.bnb import Bnb
from qref.numerics import FLOAT32, Array, bits_of, cast

_Draw = Callable[[Generator, tuple[int, ...]], Array]
_SHAPE = (16, 256)


def _one_sided(generator: Generator, shape: tuple[int, ...]) -> Array:
    """Two rows in four are constant, and two in four are negative."""
    x = np.abs(numbers.ordinary(generator, FLOAT32, *shape))
    x[::2] = x[::2, :1]
    return np.where(np.arange(len(x))[:, None] % 4 < 2, x, -x)


def _tiny(generator: Generator, shape: tuple[int, ...]) -> Array:
    exponents = -8 - 2 * np.arange(shape[0])[:, None]
    return np.asarray(np.ldexp(numbers.ordinary(generator, FLOAT32, *shape), exponents))


def _midpoints(format: LayerFormat, generator: Generator, shape: tuple[int, ...]) -> Array:
    """Every 8 values hold the extremes that make the scale 1."""
    if isinstance(format, Bnb):
        grid = np.unique(format.table)
    else:
        bits = getattr(format, "bits", None)
        grid = np.arange(2**bits) - 2 ** (bits - 1) if bits else np.arange(-127, 128)
    middles = ((grid[:-1] + grid[1:]) / 2).astype(FLOAT32)
    chosen = bits_of(middles[generator.integers(0, len(middles), *shape)])
    x = numbers.from_bits(chosen + generator.integers(-1, 2, *shape), FLOAT32)
    x[:, 0::8], x[:, 1::8] = grid[0], grid[-1]
    return x


def _summable(x: Array, count: int) -> Array:
    """`x` on a grid so coarse that `count` of its magnitudes add up exactly, in any order."""
    step = np.frexp(np.abs(x).max().astype(FLOAT32))[1] + count.bit_length() - 24
    return cast(np.ldexp(np.rint(np.ldexp(cast(x, FLOAT32), -step)), step), x.dtype)


def _call(draw: _Draw, shape: tuple[int, ...], format: LayerFormat, generator: Generator) -> Call:
    x = draw(generator, (*shape[:-2], *format.fitted(*shape[-2:])))
    # These two take a mean, and their producers leave its order open.
    if isinstance(format, BitNet):
        x = _summable(x, x.size)
    elif isinstance(format, Bnb) and format.nested:
        x = _summable(x, x.size // format.group_size + 1)
    return Call({"x": x, "format": format.name}, {"rule": "nearest"})


def _settle_padding(call: Call, expected: Outputs, actual: Outputs) -> Outputs:
    """`actual`, with the reference's bits wherever a stream holds no number."""
    format, shape = find_format(call.inputs["format"]), call.inputs["x"].shape
    assert isinstance(format, LayerFormat)
    masks = []
    for part in format.checked_parts(shape):
        used = np.full(part.nbytes, 0xFF, np.uint8)
        if part.bits:
            ones = np.full(part.numbers_shape, 2**part.bits - 1)
            used = replace(part, padding=0).pack(ones).reshape(-1).view(np.uint8)
        masks.append(np.tile(used, math.prod(shape[:-2])))
    mask = np.concatenate(masks)
    return (actual[0] & mask | expected[0] & ~mask,)


QUANTIZE = replace(quantize_layers.QUANTIZE, settle=_settle_padding)


def _recipes(format: LayerFormat) -> Iterator[tuple[str, str, _Draw, tuple[int, ...]]]:
    for name, (purpose, draw) in quantize_layers.RECIPES.items():
        yield name, purpose, draw, _SHAPE
    yield "one-sided", "Groups that do not reach zero, and constant ones.", _one_sided, _SHAPE
    yield "tiny", "Ranges on both sides of the least that the producer allows.", _tiny, _SHAPE
    if not isinstance(format, BitNet):
        purpose = "Values midway between codes, and a step to each side."
        yield "midpoints", purpose, partial(_midpoints, format), _SHAPE
    _, ordinary = quantize_layers.RECIPES["ordinary"]
    yield "ragged", "Sizes that fill no tile, and a short last group.", ordinary, (133, 333)
    yield "three-axes", "A stack of matrices.", ordinary, (2, 8, 128)


def cases() -> Iterator[Case]:
    for format in layer_formats():
        for name, purpose, draw, shape in _recipes(format) if format.has_encoder else ():
            call = partial(_call, draw, shape, format)
            yield Case(QUANTIZE, format.name, "nearest", name, purpose, call)
