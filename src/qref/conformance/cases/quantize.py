"""Cases for `quantize`. The subject is a format, and the variant is `unweighted` or `weighted`."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from qref.conformance.bounds.quantize import searches, settle_blocks
from qref.conformance.case import Alternative, Call, Case, Index, Kernel, Operation, Remark
from qref.conformance.generator import Generator
from qref.conformance.inputs import numbers
from qref.conformance.inputs.recipes import MANY, Shape
from qref.encoders.ggml import ENCODERS
from qref.encoders.ik import IK_ENCODED
from qref.formats import RowFormat, find_row_format
from qref.formats.tensor import host_bytes
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32, Array, bits_of, cast
from qref.numerics.dtypes import DType
from qref.ops.quantize import quantize

_Draw = Callable[[Generator], Array]
_WIDTH = 512
_PLAIN = ("f16", "bf16", "f8_e4m3")
_IK = tuple(format.name for format in IK_ENCODED)
# The types that a KV cache can hold have their `vanishing` case in `caches.py`.
_WITH_VANISHING = ("q8_k", "q1_0", "q2_0", "tq1_0", "tq2_0", *_IK)


def packed(x: Array, format: str, importance: Array | None = None) -> Array:
    """uint8 [rows, row bytes]. A kernel may return these bytes, or a `QTensor` of them."""
    return host_bytes(quantize(x, format, importance))


def place_in_parts(byte: int, parts: Mapping[str, tuple[DType, Shape]]) -> list[Remark]:
    """Where a byte lies, among parts of these dtypes and shapes that are laid end to end."""
    for name, (dtype, shape) in parts.items():
        size = dtype.itemsize * math.prod(shape)
        if byte < size:
            index = [int(each) for each in np.unravel_index(byte // dtype.itemsize, shape)]
            return [Remark("Where", f"byte {byte % dtype.itemsize} of {name}{index}")]
        byte -= size
    return []


def _explain(call: Call, at: Index, kernel: Kernel | None) -> list[Remark]:
    format = find_row_format(call.inputs["format"])
    if at[1] < format.header_bytes:
        return [Remark("Where", f"byte {at[1]} of the header of row {at[0]}")]
    block, byte = divmod(at[1] - format.header_bytes, format.block_bytes)
    names = [each.name for each in format.fields for _ in range(format.layout[each.name].itemsize)]
    text = f"byte {byte} of block {block} of row {at[0]}, in the field {names[byte]}"
    if searches(call):
        text += "\nBytes may differ, but this block has over twice the reference's squared error."
    return [Remark("Where", text)]


def _period(call: Call) -> int:
    format = find_row_format(call.inputs["format"])
    return 1 if format.header else format.block_bytes


def _alternatives(call: Call) -> Iterator[Alternative]:
    if call.options:
        yield Alternative("the encoding that has no importance matrix", Call(call.inputs))


QUANTIZE = Operation(
    "quantize",
    packed,
    period=_period,
    explain=_explain,
    alternatives=_alternatives,
    settle=settle_blocks,
)


def _bell(generator: Generator, shape: Shape = (4, _WIDTH)) -> Array:
    """Bell-shaped, with a deviation near 0.02, like a model's weights. Nothing rounds."""
    whole = sum(generator.integers(-(2**20), 2**20, *shape) for _ in range(4))
    return np.ldexp(whole, -26).astype(np.float32)


def _uneven(generator: Generator, shape: Shape) -> Array:
    """Importance from 2^-8 to 2^8."""
    exponents = generator.integers(-12, 4, *shape)
    return np.ldexp(generator.integers(16, 32, *shape), exponents).astype(np.float32)


def _with_gaps(generator: Generator, shape: Shape) -> Array:
    importance = _uneven(generator, shape)
    importance[::5], importance[64:128], importance[256:] = 0, 0, 0
    return importance


def _zeros(generator: Generator) -> Array:
    """Rows of +0, of -0 and of both; then rows with runs of 8, 16 and 32 zeros."""
    x = _bell(generator, (6, _WIDTH))
    x[0], x[1], x[2] = 0, -0.0, x[2] * 0
    for row, run in zip(x[3:], (8, 16, 32), strict=True):
        row *= generator.integers(0, 2, _WIDTH // run).repeat(run)
    return x


def _constants(generator: Generator) -> Array:
    return _bell(generator, (8, 2)).repeat(_WIDTH // 2, axis=1)


def _ties(generator: Generator) -> Array:
    """Each row is halves up to one type's extreme code, which it has in both signs."""
    tops = np.array([1, 4, 6, 8, 16, 32, 127])[:, None]
    halves = generator.integers(0, 2**20, len(tops), _WIDTH) % (4 * tops + 1)
    x: Array = (halves / 2 - tops).astype(FLOAT32)
    x[:, 3::16] = tops * generator.signs(len(tops), _WIDTH // 16)
    x[:, 9::16], x[:, 0::64] = -x[:, 3::16], np.nextafter(np.float32(0.5), np.float32(0))
    return x


def _outliers(generator: Generator) -> Array:
    x = _bell(generator)
    x[np.arange(4), generator.integers(0, _WIDTH, 4)] = 1, -8, 100, -1000
    return x


def _magnitudes(generator: Generator, exponents: range) -> Array:
    x: Array = np.ldexp(_bell(generator, (len(exponents), _WIDTH)), np.array(exponents)[:, None])
    return x


def _near_ties(name: str, generator: Generator) -> Array:
    """For 8 bits, every bfloat16 value has the ties, and a float32 step goes to each side."""
    if name == "f8_e4m3":
        bits = np.arange(0x3A00, 0x4400)[:, None] * 2**16 + [-1, 0, 1, 2**31]
        return numbers.from_bits(bits, FLOAT32)
    x = numbers.near_ties(FLOAT32)
    return x[np.isfinite(cast(x, find_row_format(name).fields[0].type))]


def with_peaks(peaks: Array, size: int, generator: Generator) -> Array:
    """float32 [rows, groups] -> groups of `size` values, each of which starts with its peak."""
    fractions = generator.integers(-256, 256, *peaks.shape, size).astype(FLOAT32) / 256
    fractions[..., 0] = 1
    return np.asarray(fractions * peaks[..., None]).reshape(len(peaks), -1)


def stepped(values: Array, steps: Array) -> Array:
    """[values, steps]: each positive float, moved by each of these numbers of last places."""
    return numbers.from_bits(bits_of(values)[:, None].astype(np.int64) + steps, values.dtype)


def _below_powers(generator: Generator) -> Array:
    """The larger an exponent is, the more steps below it have a logarithm that rounds up to it."""
    powers = np.ldexp(np.float32(1), [-100, -40, -20, -10, -5, 0, 5, 40])
    return with_peaks(stepped(powers, np.arange(-47, 1)), 32, generator)


def _every_scale(generator: Generator) -> Array:
    """Six times each float with four bits of fraction from 2^-11 to 2^10."""
    scales = numbers.from_bits(np.arange(116 * 16, 137 * 16) * 2**19, FLOAT32)
    return with_peaks(stepped(6 * scales, np.arange(-2, 2)), 16, generator)


def _least_invertible(generator: Generator) -> Array:
    powers = np.ldexp(np.float32(1), np.arange(-129, -125))
    return with_peaks(stepped(powers, np.arange(-1, 2)), 64, generator)


_SCALE_EDGES: dict[str, tuple[str, _Draw]] = {
    "ggml.mxfp4": ("Extremes just below powers of two, where log2f rounds up.", _below_powers),
    "ggml.nvfp4": ("Every scale and tie, from 0 to past the largest.", _every_scale),
    "q2_0": ("Extremes on both sides of the least that has a finite inverse.", _least_invertible),
}


class _Recipe(NamedTuple):
    name: str
    purpose: str
    x: _Draw
    importance: Callable[[Generator, Shape], Array] = _uneven
    large: bool = False


def _recipes(format: RowFormat, weighted: bool) -> Iterator[_Recipe]:
    def shaped(*shape: int) -> _Draw:
        return partial(_bell, shape=shape)

    def narrowed(dtype: Any) -> _Draw:
        return lambda generator: cast(_bell(generator), dtype)

    size = format.block_size
    yield _Recipe("one-block", "One block of bell-shaped values.", shaped(1, size))
    yield _Recipe("ordinary", "Bell-shaped values.", shaped(8, _WIDTH))
    yield _Recipe("bfloat16", "Values of 8 bits, which often tie.", narrowed(BFLOAT16))
    yield _Recipe("float16", "Values of 11 bits.", narrowed(FLOAT16))
    yield _Recipe("zeros", "Blocks and groups of zeros, of both signs.", _zeros)
    if format.name in _PLAIN:
        purpose = "Ties, and a step to each side."
        yield _Recipe("near-ties", purpose, partial(_near_ties, format.name))
    else:
        yield _Recipe("constants", "Each block holds one value throughout.", _constants)
        yield _Recipe(
            "positive", "No value is negative.", lambda generator: np.abs(_bell(generator))
        )
        yield _Recipe("ties", "Values midway between codes, and equal extremes.", _ties)
        yield _Recipe("outliers", "One large value in each row.", _outliers)
        tiny = partial(_magnitudes, exponents=range(-66, -5, 4))
        yield _Recipe("tiny", "Scales that are subnormal in float16, or that vanish.", tiny)
    if format.name in _WITH_VANISHING:
        purpose = "Blocks so small that the inverse of their scale is infinite."
        yield _Recipe("vanishing", purpose, partial(_magnitudes, exponents=range(-140, -108, 2)))
    if format.name in _SCALE_EDGES:
        yield _Recipe("scale-edges", *_SCALE_EDGES[format.name])
    yield _Recipe("three-axes", "A stack of matrices.", shaped(2, 3, 3 * size))
    yield _Recipe("no-rows", "No rows.", shaped(0, size))
    yield _Recipe("strided", "Gaps between values.", lambda generator: _bell(generator)[::2, ::2])
    if weighted:
        purpose = "Columns and whole blocks of no importance."
        yield _Recipe("unused-inputs", purpose, _bell, _with_gaps)
    elif format.name in ("q8_0", "q8_1", "ggml.mxfp4", "ggml.nvfp4"):
        yield _Recipe("many-rows", "More than 65,535 rows.", shaped(MANY, size), large=True)
    if format.name == "q8_0":
        purpose = "Rows of more than 2^17 values, which are encoded in pieces."
        yield _Recipe("many-columns", purpose, shaped(2, 2**17 + 3 * size), large=True)


def _call(recipe: _Recipe, name: str, weighted: bool, generator: Generator) -> Call:
    x = recipe.x(generator)
    shape = (*x.shape[:-2], x.shape[-1])
    options = {"importance": recipe.importance(generator, shape)} if weighted else {}
    return Call({"x": x, "format": name}, options)


def _every_int8(generator: Generator) -> Call:
    return Call({"x": np.arange(-128, 128, dtype=np.int32).reshape(8, 32), "format": "i8"})


def cases() -> Iterator[Case]:
    for name in (*ENCODERS, *_PLAIN, *_IK):
        use = ENCODERS[name].importance if name in ENCODERS else "ignored"
        for weighted in {"ignored": [False], "optional": [False, True], "required": [True]}[use]:
            variant = "weighted" if weighted else "unweighted"
            for recipe in _recipes(find_row_format(name), weighted):
                make = partial(_call, recipe, name, weighted)
                yield Case(QUANTIZE, name, variant, recipe.name, recipe.purpose, make, recipe.large)
    purpose = "Wider integers that all fit, the least and the largest included."
    yield Case(QUANTIZE, "i8", "unweighted", "every-value", purpose, _every_int8)
