"""Cases for `quantize` into formats of several parts. The variant is the rule."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from qref.conformance.case import Alternative, Call, Case, Index, Kernel, Operation, Outputs, Remark
from qref.conformance.cases.quantize import place_in_parts, stepped, with_peaks
from qref.conformance.generator import Generator
from qref.conformance.inputs import numbers
from qref.conformance.inputs.recipes import Shape
from qref.conformance.kernels.calling import on_the_host
from qref.encoders.layers import rules_of
from qref.encoders.layers.arithmetic import top
from qref.formats import LayerFormat, find_format, layer_formats
from qref.formats.awq import Awq
from qref.formats.bitnet import BitNet
from qref.formats.bnb import Bnb, BnbInt8
from qref.formats.compressed_tensors import CtInt8, CtPacked
from qref.formats.fp8 import Fp8
from qref.formats.gptq import Gptq
from qref.formats.hqq import Hqq
from qref.formats.matmulnbits import MatMulNBits
from qref.formats.mlx import Mlx
from qref.formats.mx import Mx
from qref.formats.nvfp4 import CtNvfp4
from qref.formats.options import DTYPE_NAMES
from qref.integers import ceil_div
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32, Array, bits_of, cast
from qref.ops.quantize import quantize

_Draw = Callable[[Generator, Shape], Array]
_Recipe = tuple[str, str, _Draw, Shape]  # with its name and purpose first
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


_ONE_SIDED = "one-sided", "Groups that do not reach zero, and constant ones.", _one_sided, _TALLER
_TINY = "tiny", "Ranges on both sides of the least that the producer allows.", _tiny, _TALLER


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


def _zero_ties(format: CtPacked | CtInt8, generator: Generator, shape: Shape) -> Array:
    """Every 8 values hold the extremes that make the scale 1."""
    span = 2 ** getattr(format, "bits", 8) - 1
    halves = cast(np.arange(4) + 0.5, DTYPE_NAMES[format.scale_type])
    low = -np.resize(cast(stepped(halves, np.arange(-1, 2)), FLOAT32), (shape[0], 1))
    steps = generator.integers(0, span, *shape).astype(FLOAT32)
    steps[:, 0::8], steps[:, 1::8] = 0, span
    return np.asarray(low + steps)


def _least_range(generator: Generator, shape: Shape) -> Array:
    ranges = np.resize(stepped(np.array([1e-4], FLOAT32), np.arange(-1, 2)), (shape[0], 1))
    x = np.abs(with_peaks(ranges.repeat(shape[1] // 8, axis=1), 8, generator))
    x[:, 1::8] = 0
    return np.asarray(x)


def _tiny_mean(generator: Generator, shape: Shape) -> Array:
    return _ordinary(generator, shape) / 1024


def _unit_rows(generator: Generator, shape: Shape) -> Array:
    x = with_peaks(np.ones((shape[0], 1), FLOAT32), shape[1], generator)
    x[-2:] = 0
    return x


def _vanishing(generator: Generator, shape: Shape) -> Array:
    """A row for each binade, from float32's subnormals up."""
    return np.asarray(np.ldexp(_ordinary(generator, shape), np.arange(shape[0])[:, None] - 136))


def _above_powers(element: str, generator: Generator, shape: Shape) -> Array:
    """The larger an exponent is, the more steps above it have a logarithm that rounds to it."""
    exponents = np.resize([-100, -40, -20, -10, -5, 0, 5, 40], shape[0])
    peaks = stepped(np.ldexp(top(element), exponents), np.arange(shape[1] // 32))
    return with_peaks(peaks, 32, generator)


def _wide_float16(generator: Generator, shape: Shape) -> Array:
    exponents = generator.integers(-18, 14, *shape)
    return cast(np.ldexp(numbers.ordinary(generator, FLOAT32, *shape), exponents), FLOAT16)


def _many_peaks(generator: Generator, shape: Shape) -> Array:
    """Without the factors, every matrix would have its peak at the top of a binade."""
    factors = generator.integers(128, 256, shape[0], 1, 1).astype(FLOAT32) / 128
    return cast(_ordinary(generator, shape) * factors, BFLOAT16)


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


def _producers_edges(format: LayerFormat, rule: str) -> Iterator[_Recipe]:
    """The edges of one producer's arithmetic. No layout changes them, so few formats have them."""
    match format:
        case Gptq(version="v2"):  # which can store a zero of 0
            yield _ONE_SIDED
        case CtPacked(has_zeros=True) | CtInt8(has_zeros=True):
            yield from (_ONE_SIDED, _TINY)
            purpose = "Zero points midway between codes, and a step to each side."
            yield "zero-ties", purpose, partial(_zero_ties, format), (12, 128)
        case CtNvfp4(is_swizzled=False):
            purpose = "Many small matrices, whose scales are worked out in bfloat16."
            yield "stacked-bfloat16", purpose, _many_peaks, (16, 4, 64)
        case Hqq(axis=1):
            purpose = "Ranges of 1e-4, the largest that counts as none, and a step to each side."
            yield "least-range", purpose, _least_range, (6, 128)
        case BitNet():
            purpose = "A mean magnitude below the least that the producer allows."
            yield "tiny-mean", purpose, _tiny_mean, (8, 256)
        case Bnb(nested=False) | BnbInt8():
            purpose = "Rows whose extreme is 1, and then rows of zeros, as in a padded vocabulary."
            yield "unit-rows", purpose, _unit_rows, (8, 128)
        case Mx(element="e2m1", is_swizzled=False) | Fp8(scale_type="ue8m0"):
            purpose = "Blocks whose scales are at and around the least, 2^-127."
            yield "vanishing", purpose, _vanishing, (40, 64)
            if rule in ("torchao-rceil", "modelopt", "transformers"):
                purpose = "Scales just above powers of two, where a float32 logarithm rounds down."
                yield "logarithm-edges", purpose, partial(_above_powers, format.element), (8, 1280)
            if rule == "compressed-tensors":
                purpose = "Negative values whose quotient vanishes in float16, and loses its sign."
                yield "wide-float16", purpose, _wide_float16, (4, 256)


def _recipes(format: LayerFormat, rule: str) -> Iterator[_Recipe]:
    for name, (purpose, draw) in RECIPES.items():
        yield name, purpose, draw, (8, 256)
    if isinstance(format, Awq | BitNet | Bnb | BnbInt8 | Hqq | MatMulNBits | Mlx):
        yield from (_ONE_SIDED, _TINY)
        if not isinstance(format, Awq | BitNet):
            purpose = "Values midway between codes, and a step to each side."
            yield "midpoints", purpose, partial(_midpoints, format), _TALLER
    if isinstance(format, Mx):
        purpose = "float16 blocks whose scales that type cannot hold."
        yield "tiny-float16", purpose, _tiny_float16, _TALLER
        purpose = "float16 blocks whose extremes are on both sides of that type's least normal."
        yield "least-normal", purpose, _least_normal, (4, 256)
    yield from _producers_edges(format, rule)
    yield "ragged", "Sizes that fill no tile.", _ordinary, (133, 333)
    yield "three-axes", "A stack, in which each matrix has its own scales.", _ordinary, (2, 8, 128)


def cases(formats: Sequence[LayerFormat] = layer_formats()) -> Iterator[Case]:
    for format in formats:
        for rule in rules_of(format):
            # Version 1 of GPTQ cannot store every zero of an asymmetric grid.
            if rule != "autogptq-asymmetric" or getattr(format, "version", "") != "v1":
                for name, purpose, draw, shape in _recipes(format, rule):
                    make = partial(_call, draw, shape, format, rule)
                    yield Case(QUANTIZE, format.name, rule, name, purpose, make)
