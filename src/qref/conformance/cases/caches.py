"""Cases for writing and reading KV caches. Every subject starts with "kv."."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from qref.conformance.case import Alternative, Call, Case, Index, Kernel, Operation, Remark
from qref.conformance.cases import quantize as in_files
from qref.conformance.generator import Generator
from qref.conformance.inputs import numbers, recipes
from qref.conformance.inputs.recipes import MANY, Draw, Shape
from qref.conformance.kernels.calling import on_the_host
from qref.conformance.wording import with_bits
from qref.encoders.ggml import CACHE_ENCODERS, CACHE_RULE
from qref.formats import CACHE_FORMATS, CacheFormat, QTensor, find_format
from qref.formats.caches import EXL2_CACHES, EXL2_STRIDES, EXL3_STRIDES
from qref.formats.selection import select
from qref.numerics import FLOAT16, FLOAT32, FLOATS, Array, cast
from qref.numerics.dtypes import DType
from qref.numerics.hadamard import butterflies
from qref.ops.dequantize import dequantize
from qref.ops.quantize import quantize

_SCALE = 0.0137  # no power of two, so that dividing by it differs from multiplying by its inverse
_SHAPE = (8, 4, 128)
# A compander changes only the levels, so a format that has one gets only these cases.
_OF_A_COMPANDER = (
    "one-block",
    "ragged",
    "zeros",
    "non-finite",
    "ties",
    "every-code",
    "awkward-scales",
)


def cache_bytes(x: Array, format: str, **options: Any) -> Array:
    """uint8: the parts end to end, codes first. A kernel may return a `QTensor` instead."""
    return on_the_host(quantize(x, format, **options))


def _explain_byte(call: Call, at: Index, kernel: Kernel | None) -> list[Remark]:
    format = find_format(call.inputs["format"])
    assert isinstance(format, CacheFormat)
    return in_files.place_in_parts(at[0], format.parts(call.inputs["x"].shape))


def _explain_value(call: Call, at: Index, kernel: Kernel | None) -> list[Remark]:
    w, size = call.inputs["w"], call.inputs["w"].format.block_size
    row, first = int(np.ravel_multi_index(at[:-1], w.shape[:-1])), at[-1] // size * size
    lines = [f"block {first // size} of row {row}"]
    for name, part in select(w, slice(row, row + 1), slice(first, first + size)).parts.items():
        if part.size <= 2:  # a rotated value depends on too many codes to show
            lines.append(f"{name} = {', '.join(map(with_bits, part.reshape(-1)))}")
    return [Remark("Fed by", "\n".join(lines))]


def _without_the_rule(call: Call) -> Iterator[Alternative]:
    yield Alternative("the search that llama-quantize runs for a file", Call(call.inputs))


ENCODE = Operation("quantize", cache_bytes, explain=_explain_byte)
ENCODE_AS_GGML = replace(in_files.QUANTIZE, reference=cache_bytes, alternatives=_without_the_rule)
DECODE = Operation(
    "dequantize", dequantize, lambda call: call.inputs["w"].format.block_size, _explain_value
)


def _layouts(format: CacheFormat) -> Iterator[tuple[str, str, Shape]]:
    step = 13 if format.block_size == 1 else format.block_size
    yield "one-block", "The least there is.", (1, step)
    yield "ordinary", "Tokens of four heads.", _SHAPE
    purpose = "36 heads of 64, which is no multiple of 512 (kv-width-not-block-multiple)."
    yield "width-2304", purpose, (3, 36, 64)
    yield "ragged", "Odd counts of rows and blocks, which fill no tile.", (7, 11 * step)
    yield "no-rows", "No tokens.", (0, 2, step)
    yield "many-rows", "More than 65,535 rows.", (MANY, step)


def _zeros(generator: Generator, dtype: DType, shape: Shape) -> Array:
    x = recipes.ordinary(generator, FLOAT32, shape)
    x[0], x[1], x[2] = 0, -0.0, x[2] * 0
    x[3], x[4] = x[3, :, :1], x[4] * (generator.integers(0, 32, *shape[1:]) == 0)
    return cast(x, dtype)


def _magnitudes(generator: Generator, dtype: DType, shape: Shape) -> Array:
    """Each token has its own size, from below float16's least value to past its largest."""
    exponents = np.arange(-27, 18)[:, None]
    x = recipes.ordinary(generator, FLOAT32, (len(exponents), shape[-1]))
    return cast(np.ldexp(x, exponents), dtype)


def _non_finite(generator: Generator, dtype: DType, shape: Shape) -> Array:
    x = recipes.awkward(generator, dtype, shape)
    x[0, 0], x[0, 1], x[0, 2, ::2] = np.nan, np.inf, np.nan
    return x


def _rotated_ties(format: CacheFormat, generator: Generator, dtype: DType, shape: Shape) -> Array:
    """Values whose rotation lies on half steps, and has its extreme in every 32."""
    reach = 2**format.bits
    rotated = generator.integers(-reach, reach + 1, *shape).astype(FLOAT32)
    rotated[..., 5::32] = reach
    strides = EXL2_STRIDES if format in EXL2_CACHES else EXL3_STRIDES
    return cast(butterflies(rotated, strides) / 32, dtype)


def _near_ties(generator: Generator, dtype: DType, shape: Shape) -> Array:
    """Every float32 with four bits of fraction from 2^-18 to 2^17, and a step to each side."""
    bits = np.arange(109 * 16, 144 * 16)[:, None] * 2**19 + [-1, 0, 1, 2**11, 2**31]
    return numbers.from_bits(bits, FLOAT32)


class _Recipe(NamedTuple):
    """A case of writing before its dtype is chosen."""

    name: str
    purpose: str
    draw: Draw
    shape: Shape = _SHAPE
    dtypes: tuple[DType, ...] = FLOATS
    scale: float | None = _SCALE  # for a format that takes one


def _recipes(format: CacheFormat) -> Iterator[_Recipe]:
    for name, purpose, shape in _layouts(format):
        dtypes = FLOATS if name == "ordinary" else (FLOAT16,)
        yield _Recipe(name, purpose, recipes.ordinary, shape, dtypes)
    yield _Recipe("strided", "Gaps between tokens.", recipes.strided, dtypes=(FLOAT16,))
    yield _Recipe("zeros", "Zeros of both signs, constant heads and lone values.", _zeros)
    yield _Recipe("magnitudes", "Values that vanish, overflow or saturate.", _magnitudes)
    yield _Recipe("non-finite", "Infinities and NaN, alone and in whole heads.", _non_finite)
    if format.block_size > 1:
        purpose = "Rotated values on the borders between codes."
        yield _Recipe("ties", purpose, partial(_rotated_ties, format), dtypes=(FLOAT16,))
        return
    every = _Recipe("every-value", "Every bit pattern.", _every_value, dtypes=(FLOAT16,))
    yield every
    purpose = "Ties and a step to each side, under the default scale."
    yield _Recipe("near-ties", purpose, _near_ties, dtypes=(FLOAT32,), scale=None)
    if format.shared:
        purpose = "Quotients that tie, and would not if x were multiplied by 1 / scale."
        yield every._replace(name="scaled-ties", purpose=purpose, scale=41 / 1024)


def _every_value(generator: Generator, dtype: DType, shape: Shape) -> Array:
    return numbers.every_value(dtype).reshape(-1, shape[-1])


def _encoding(format: CacheFormat, recipe: _Recipe, dtype: DType, generator: Generator) -> Call:
    options = {"scale": recipe.scale} if format.shared and recipe.scale else {}
    return Call({"x": recipe.draw(generator, dtype, recipe.shape), "format": format.name}, options)


def _stored(format: CacheFormat, shape: Shape, generator: Generator) -> QTensor:
    x = recipes.ordinary(generator, FLOAT16, shape)
    return quantize(x, format, scale=_SCALE if format.shared else None)


def _any_codes(format: CacheFormat, scales: Draw, generator: Generator) -> QTensor:
    """Each byte of a row's codes takes all 256 values."""
    parts, shape = {}, (256, 64)
    for name, (dtype, part_shape) in format.parts(shape).items():
        if name == "codes":
            every = generator.permutations(256, part_shape[1] * dtype.itemsize)
            parts[name] = every.astype(np.uint8, order="C").view(dtype)
        else:
            parts[name] = scales(generator, dtype, part_shape or (1,)).reshape(part_shape)
    return QTensor(format, shape, parts)


def _tensors(format: CacheFormat) -> Iterator[tuple[str, str, Callable[[Generator], QTensor]]]:
    def scaled(name: str, purpose: str, scales: Draw) -> tuple[str, str, Any]:
        return name, purpose, partial(_any_codes, format, scales)

    for name, purpose, shape in _layouts(format):
        yield name, purpose, partial(_stored, format, shape)
    yield scaled("every-code", "Each byte of codes takes all 256 values.", recipes.ordinary)
    if format.shared:
        for name, exponent in (("tiny-scale", -128), ("small-scale", -16), ("large-scale", 12)):
            purpose = "Results that are subnormal, vanish or overflow in some dtype."
            yield scaled(name, purpose, partial(recipes.ordinary, exponent=exponent))
    elif format.block_size > 1:
        purpose = "Scales of every size, so that results round, overflow and vanish."
        yield scaled("wide-scales", purpose, _finite)
        yield scaled("awkward-scales", "Zeros, extremes, infinities and NaN.", recipes.awkward)


def _finite(generator: Generator, dtype: DType, shape: Shape) -> Array:
    return numbers.finite(generator, dtype, *shape)


def _decoding(make: Callable[[Generator], QTensor], dtype: DType, generator: Generator) -> Call:
    return Call({"w": make(generator), "dtype": dtype})


def _with_the_rule(make: Callable[[Generator], Call], generator: Generator) -> Call:
    return make(generator).having(rule=CACHE_RULE)


def _vanishing(name: str, generator: Generator) -> Call:
    x = recipes.ordinary(generator, FLOAT32, (32, 64))
    return Call({"x": np.ldexp(x, np.arange(-146, -114)[:, None]), "format": name})


def _ggml_cases() -> Iterator[Case]:
    """The inputs of the same types in a file. The variant is the type."""
    for case in in_files.cases():
        if case.subject in CACHE_ENCODERS and case.variant == "unweighted":
            make = partial(_with_the_rule, case.make)
            yield replace(
                case, operation=ENCODE_AS_GGML, subject="kv.ggml", variant=case.subject, make=make
            )
    for name in CACHE_ENCODERS:
        purpose = "Blocks so small that the inverse of their scale is infinite."
        make = partial(_with_the_rule, partial(_vanishing, name))
        yield Case(ENCODE_AS_GGML, "kv.ggml", name, "vanishing", purpose, make)


def _format_cases(format: CacheFormat) -> Iterator[Case]:
    for dtype in FLOATS:
        ids = (format.name, dtype.name)
        for recipe in _recipes(format):
            if dtype in recipe.dtypes:
                make, large = partial(_encoding, format, recipe, dtype), recipe.name == "many-rows"
                yield Case(ENCODE, *ids, recipe.name, recipe.purpose, make, large)
        for name, purpose, tensor in _tensors(format):
            if dtype == FLOAT16 or name != "many-rows":
                make = partial(_decoding, tensor, dtype)
                yield Case(DECODE, *ids, name, purpose, make, large=name == "many-rows")


def cases(formats: Sequence[CacheFormat] = CACHE_FORMATS) -> Iterator[Case]:
    yield from _ggml_cases()
    for format in formats:
        for case in _format_cases(format):
            if not format.compander or case.name in _OF_A_COMPANDER:
                yield case
