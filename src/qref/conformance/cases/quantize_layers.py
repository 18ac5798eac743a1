"""Cases for `quantize` into formats of several parts. The variant is the rule."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from qref.conformance.case import Alternative, Call, Case, Index, Kernel, Operation, Outputs, Remark
from qref.conformance.cases.quantize import place_in_parts
from qref.conformance.generator import Generator
from qref.conformance.inputs import numbers
from qref.conformance.inputs.recipes import Shape
from qref.conformance.kernels.calling import on_the_host
from qref.encoders.layers import rules_of
from qref.formats import LayerFormat, find_format, layer_formats
from qref.formats.awq import Awq
from qref.formats.bitnet import BitNet
from qref.formats.bnb import Bnb, BnbInt8
from qref.formats.hqq import Hqq
from qref.formats.matmulnbits import MatMulNBits
from qref.formats.mlx import Mlx
from qref.formats.mx import Mx
from qref.integers import ceil_div
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32, Array, bits_of, cast
from qref.ops.quantize import quantize

_Draw = Callable[[Generator, Shape], Array]
_TALLER = (16, 256)


def part_bytes(x: Array, format: str, rule: str | None = None) -> Array:
    """uint8: the parts end to end, in the spec's order. A kernel may return a `QTensor` instead."""
    return on_the_host(quantize(x, format, rule=rule))


def _format(call: Call) -> LayerFormat:
    format = find_format(call.inputs["format"])
    assert isinstance(format, LayerFormat)
    return format


def _explain(call: Call, at: Index, kernel: Kernel | None) -> list[Remark]:
    shape = call.inputs["x"].shape
    parts = _format(call).checked_parts(shape)
    stored = {part.name: (np.dtype(part.dtype), (*shape[:-2], *part.shape)) for part in parts}
    return place_in_parts(at[0], stored)


def _other_rules(call: Call) -> Iterator[Alternative]:
    for rule in rules_of(_format(call)):
        if rule != call.options.get("rule", rule):
            yield Alternative(f"the rule {rule!r}", Call(call.inputs, {"rule": rule}))


def _settle_padding(call: Call, expected: Outputs, actual: Outputs) -> Outputs:
    """`actual`, with the reference's bits wherever a stream holds no number."""
    shape, masks = call.inputs["x"].shape, []
    for part in _format(call).checked_parts(shape):
        used = np.full(part.nbytes, 0xFF, np.uint8)
        if part.bits:
            ones = np.full(part.numbers_shape, 2**part.bits - 1)
            used = replace(part, padding=0).pack(ones).reshape(-1).view(np.uint8)
        masks.append(np.tile(used, math.prod(shape[:-2])))
    mask = np.concatenate(masks)
    return (actual[0] & mask | expected[0] & ~mask,)


QUANTIZE = Operation(
    "quantize", part_bytes, explain=_explain, alternatives=_other_rules, settle=_settle_padding
)


def _ordinary(generator: Generator, shape: Shape) -> Array:
    return numbers.ordinary(generator, FLOAT32, *shape) / 64


def _narrowed(dtype: object, generator: Generator, shape: Shape) -> Array:
    return cast(_ordinary(generator, shape), dtype)


def _zeros(generator: Generator, shape: Shape) -> Array:
    x = _ordinary(generator, shape)
    x[0], x[1], x[2] = 0, -0.0, x[2] * 0
    x[3:] *= generator.integers(0, 2, len(x) - 3, shape[1])
    return x


def _ties(generator: Generator, shape: Shape) -> Array:
    """Sixteenths, with each row's extreme in every 16 and in both signs."""
    tops = np.resize([6, 7.5, 8, 1.75, 3.5, 7, 15, 4], shape[0])[:, None]
    x: Array = (generator.integers(0, 2**20, *shape) % (32 * tops + 1) / 16 - tops).astype(FLOAT32)
    x[:, 3::16], x[:, 9::16] = tops, -tops
    return x


def _scale_edges(generator: Generator, shape: Shape) -> Array:
    """Each 32 have an extreme that is 0 to 2 float32 steps from where some rule changes scale."""
    edges = np.array([1, 1.5, 1.75, 1.875, 1.9375], np.float32)
    blocks = (shape[0], ceil_div(shape[1], 32))
    near = bits_of(edges[generator.integers(0, 5, *blocks)]) + generator.integers(-2, 3, *blocks)
    peaks = np.ldexp(numbers.from_bits(near, FLOAT32), generator.integers(-8, 3, *blocks))
    fractions = generator.integers(-256, 256, *shape).astype(FLOAT32) / 256
    fractions[:, ::32] = 1
    return np.asarray(fractions * peaks.repeat(32, axis=1)[:, : shape[1]])


def _uneven(generator: Generator, shape: Shape) -> Array:
    x: Array = np.ldexp(_ordinary(generator, shape), generator.integers(-14, 6, shape[0], 1))
    x[0, 5] = -1000
    return x


RECIPES: dict[str, tuple[str, _Draw]] = {
    "ordinary": ("Values of ordinary size.", _ordinary),
    "bfloat16": ("Values of 8 bits, which often tie.", partial(_narrowed, BFLOAT16)),
    "float16": ("Values of 11 bits.", partial(_narrowed, FLOAT16)),
    "zeros": ("Rows and single zeros, of both signs.", _zeros),
    "ties": ("Values midway between codes.", _ties),
    "scale-edges": ("Extremes on either side of where the scale changes.", _scale_edges),
    "uneven": ("Rows of very different sizes, and an outlier.", _uneven),
}


def _one_sided(generator: Generator, shape: Shape) -> Array:
    """Two rows in four are constant, and two in four are negative."""
    x = np.abs(numbers.ordinary(generator, FLOAT32, *shape))
    x[::2] = x[::2, :1]
    return np.where(np.arange(len(x))[:, None] % 4 < 2, x, -x)


def _tiny(generator: Generator, shape: Shape) -> Array:
    exponents = -8 - 2 * np.arange(shape[0])[:, None]
    return np.asarray(np.ldexp(numbers.ordinary(generator, FLOAT32, *shape), exponents))


def _tiny_float16(generator: Generator, shape: Shape) -> Array:
    return cast(_tiny(generator, shape), FLOAT16)


def _least_normal(generator: Generator, shape: Shape) -> Array:
    """float16 blocks of 32 whose extremes go from half to one and a half times 2^-14."""
    peaks = np.resize(np.arange(16, 48) / 32, (shape[0], shape[1] // 32)).repeat(32, axis=1)
    fractions = generator.integers(-16, 16, *shape) / 16
    fractions[:, ::32] = 1
    return cast(np.ldexp(fractions * peaks, -14), FLOAT16)


def _midpoints(format: LayerFormat, generator: Generator, shape: Shape) -> Array:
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


def _call(draw: _Draw, shape: Shape, format: LayerFormat, rule: str, generator: Generator) -> Call:
    x = draw(generator, (*shape[:-2], *format.fitted(*shape[-2:])))
    # These two take a mean, and their producers leave its order open.
    if isinstance(format, BitNet):
        x = _summable(x, x.size)
    elif isinstance(format, Bnb) and format.nested:
        x = _summable(x, x.size // format.group_size + 1)
    return Call({"x": x, "format": format.name}, {"rule": rule})


def _recipes(format: LayerFormat) -> Iterator[tuple[str, str, _Draw, Shape]]:
    for name, (purpose, draw) in RECIPES.items():
        yield name, purpose, draw, (8, 256)
    if isinstance(format, Awq | BitNet | Bnb | BnbInt8 | Hqq | MatMulNBits | Mlx):
        yield "one-sided", "Groups that do not reach zero, and constant ones.", _one_sided, _TALLER
        yield "tiny", "Ranges on both sides of the least that the producer allows.", _tiny, _TALLER
        if not isinstance(format, Awq | BitNet):
            purpose = "Values midway between codes, and a step to each side."
            yield "midpoints", purpose, partial(_midpoints, format), _TALLER
    if isinstance(format, Mx):
        purpose = "float16 blocks whose scales that type cannot hold."
        yield "tiny-float16", purpose, _tiny_float16, _TALLER
        purpose = "float16 blocks whose extremes are on both sides of that type's least normal."
        yield "least-normal", purpose, _least_normal, (4, 256)
    yield "ragged", "Sizes that fill no tile.", _ordinary, (133, 333)
    yield "three-axes", "A stack, in which each matrix has its own scales.", _ordinary, (2, 8, 128)


def cases(formats: Sequence[LayerFormat] = layer_formats()) -> Iterator[Case]:
    for format in formats:
        for rule in rules_of(format):
            # Version 1 of GPTQ cannot store every zero of an asymmetric grid.
            if rule != "autogptq-asymmetric" or getattr(format, "version", "") != "v1":
                for name, purpose, draw, shape in _recipes(format):
                    make = partial(_call, draw, shape, format, rule)
                    yield Case(QUANTIZE, format.name, rule, name, purpose, make)
