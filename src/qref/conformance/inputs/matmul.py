"""Activations and weights for the matmul cases. Each function returns the call's arguments."""

from typing import Any

import numpy as np

from qref.conformance.generator import Generator
from qref.conformance.inputs import numbers
from qref.conformance.inputs.products import Arguments
from qref.conformance.inputs.row_weights import (
    as_tensor,
    lone_bytes,
    neutral_blocks,
    ordinary_tensor,
    plain_tensor,
    scales_of,
)
from qref.formats import PlainFormat, QTensor, RowFormat, find_row_format
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32, Array, cast
from qref.numerics.dtypes import DType
from qref.numerics.int8 import INT8_BLOCK
from qref.ops.dequantize import dequantize


def _activations(generator: Generator, *shape: int, dtype: DType = FLOAT16) -> Array:
    return numbers.ordinary(generator, dtype, *shape)


def _weight(format: RowFormat, generator: Generator, *shape: int) -> QTensor:
    """Random values that float16 has the range for."""
    if isinstance(format, PlainFormat) and format.dtype.kind == "i":
        limit = min(np.iinfo(format.dtype).max, 30_000)
        return plain_tensor(format, generator.integers(-limit, limit, *shape))
    return ordinary_tensor(format, generator, *shape)


def ordinary(
    format: RowFormat,
    generator: Generator,
    *,
    shape: tuple[int, ...],
    x_dtype: DType = FLOAT16,
    exponent: int = 0,
    bias_dtype: DType | None = None,
    **options: Any,
) -> Arguments:
    """`shape` is (M, N, K). The activations are below 2^(exponent + 1)."""
    rows, columns, width = shape
    x = np.ldexp(_activations(generator, rows, width, dtype=FLOAT32), exponent)
    arguments = {"x": cast(x, x_dtype), "w": _weight(format, generator, columns, width)}
    if bias_dtype is not None:
        arguments["bias"] = numbers.ordinary(generator, bias_dtype, columns)
    return arguments | options


def leading_axes(format: RowFormat, generator: Generator, *, axes: tuple[int, ...]) -> Arguments:
    return {"x": _activations(generator, *axes, 256), "w": _weight(format, generator, 7, 256)}


def strided(format: RowFormat, generator: Generator, *, rows: int, step: int) -> Arguments:
    """Every other row of a wider matrix, starting at an odd column and taking each `step`th."""
    x = _activations(generator, 2 * rows, 256 * step + 7)[::2, 3 : 3 + 256 * step : step]
    return {"x": x, "w": _weight(format, generator, 7, 256)}


def batched(format: RowFormat, generator: Generator, *, rows: int) -> Arguments:
    x, w = _activations(generator, 3, 1, rows, 256), _weight(format, generator, 3, 1, 5, 256)
    return {"x": x, "w": w, "bias": _activations(generator, 5)}


def fused(format: RowFormat, generator: Generator, *, rows: int) -> Arguments:
    other = find_row_format("q8_0" if format.name == "q4_k" else "q4_k")
    parts = [_weight(kind, generator, count, 256) for kind, count in ((format, 9), (other, 6))]
    x, bias = _activations(generator, rows, 256), _activations(generator, 15)
    return {"x": x, "w": tuple(parts), "bias": bias}


def plain_array(format: RowFormat, generator: Generator) -> Arguments:
    return {"x": _activations(generator, 3, 256), "w": _activations(generator, 7, 256)}


def wide_range(format: RowFormat, generator: Generator, *, rows: int) -> Arguments:
    x = numbers.finite(generator, FLOAT16, rows, 256)
    x[0, :INT8_BLOCK], x[0, -INT8_BLOCK:] = 0.0, -0.0
    return {"x": x, "w": _weight(format, generator, 7, 256)}


def ties(format: RowFormat, generator: Generator) -> Arguments:
    """Each 32 has a scale of exactly 1, and activations midway between two codes."""
    x = generator.integers(-126, 126, 3, 256) + 0.5
    x[:, ::INT8_BLOCK] = 127
    return {"x": x.astype(FLOAT16), "w": _weight(format, generator, 7, 256)}


def non_finite_activations(format: RowFormat, generator: Generator, *, rows: int) -> Arguments:
    x = _activations(generator, rows, 256)
    x[1, 5], x[2, 255], x[3, 40], x[3, 200] = np.inf, np.nan, np.inf, -np.inf
    return {"x": x, "w": _weight(format, generator, 7, 256)}


def distant_infinities(format: RowFormat, generator: Generator) -> Arguments:
    x = _activations(generator, 2, 2304)
    x[1, 5], x[1, -5] = np.inf, -np.inf
    return {"x": x, "w": _weight(format, generator, 7, 2304)}


def fused_ties(format: PlainFormat, generator: Generator) -> Arguments:
    """float32 sums that lie just off a tie, on either side, by less than float64 can tell."""
    x, w = np.zeros((4, 256), np.float32), np.zeros((2, 256), np.float32)
    # In the first column the product is a tie and the addend is tiny. In the second, the product
    # is just short of half of the addend's last place.
    x[:, 0], x[:, 1] = [2**-40, -(2**-40)] * 2, [1 + 2**-12] * 2 + [-1 - 2**-12] * 2
    x[:, 2], x[:, 3] = [1 + 2**-23, -1 - 2**-23] * 2, [1 + 2**-20] * 2 + [-1 - 2**-20] * 2
    w[0, :2], w[1, 2:4] = (2**-40, 1 + 2**-12), (1, 2**-24 - 2**-44)
    return {"x": x, "w": plain_tensor(format, w)}


def subnormal_ties(format: PlainFormat, generator: Generator) -> Arguments:
    """As `fused_ties`, where the sum is a subnormal float32, whose last place is 2^-149."""
    x, w = np.zeros((4, 256), np.float32), np.zeros((1, 256), np.float32)
    # The addend is an odd number of last places, and the product is just short of half of one.
    x[:, 0] = np.ldexp([2**22 + 1, -(2**22) - 1] * 2, -49)
    x[:, 1] = np.ldexp([1 + 2**-23] * 2 + [-1 - 2**-23] * 2, -50)
    w[0, :2] = np.ldexp([1, 1 - 2**-23], -100)
    return {"x": x, "w": plain_tensor(format, w)}


def lone_tie(format: PlainFormat, generator: Generator) -> Arguments:
    """One sum of `fused_ties`, with no zeros or other sums that might set off a slow, safe path."""
    x = np.array([[1 + 2**-23, 1 + 2**-20]], np.float32)
    w = np.array([[1, 2**-24 - 2**-44]], np.float32)
    return {"x": x, "w": plain_tensor(format, w)}


def least_normal_ties(format: PlainFormat, generator: Generator) -> Arguments:
    """The largest subnormal and just short of half a last place. Each sign has its own segment."""
    x, w = np.zeros((2, 512), np.float32), np.zeros((1, 512), np.float32)
    x[0, :2] = np.ldexp([2**23 - 1, 1 + 2**-23], [-49, -50])
    x[1, 256:258] = -x[0, :2]
    w[0, :2] = w[0, 256:258] = np.ldexp([1, 1 - 2**-23], -100)
    return {"x": x, "w": plain_tensor(format, w)}


def small_terms(format: PlainFormat, generator: Generator) -> Arguments:
    """A product of 1, and 15 that are just under 2^-12 in the first row and 2^-27 in the last."""
    x = np.ldexp(generator.integers(2000, 2048, 16, 16), -9 - np.arange(16)[:, None])
    w = np.full((3, 16), 2.0**-14)
    x[:, 0] = w[:, 0] = 1
    w[1], w[2, 1:] = -w[1], -w[2, 1:]
    return {"x": x.astype(FLOAT16), "w": plain_tensor(format, w)}


def far_exponents(
    format: PlainFormat, generator: Generator, *, x_exponents: range, w_exponent: int
) -> Arguments:
    """Ordinary bfloat16 values, times one of 2^x_exponents in x and 2^w_exponent in w."""
    exponents = generator.integers(x_exponents.start, x_exponents.stop, 3, 256)
    x = cast(np.ldexp(_activations(generator, 3, 256, dtype=FLOAT32), exponents), BFLOAT16)
    w = cast(np.ldexp(_activations(generator, 7, 256, dtype=FLOAT32), w_exponent), BFLOAT16)
    return {"x": x, "w": plain_tensor(format, w)}


def edge_weights(format: RowFormat, generator: Generator, *, rows: int) -> Arguments:
    """A row of weights for each awkward float16: as its first scale, or as a plain weight."""
    values = np.append(numbers.edges(FLOAT16), np.float16(np.nan))[:, None]
    w = _weight(format, generator, len(values), 256)
    blocks = w.parts["data"][:, : format.block_bytes]
    if isinstance(format, PlainFormat):
        blocks[...] = values.view(np.uint8)
    for scale in scales_of(format):
        scale.write(blocks, values)
    return {"x": _activations(generator, rows, 256), "w": w}


def _dyadic_weight(
    format: RowFormat, generator: Generator, rows: int, width: int, exponent: int = -4
) -> QTensor:
    """Random codes under scales of 2^exponent or twice that. Plain weights are integers."""
    if isinstance(format, PlainFormat):
        return plain_tensor(format, generator.integers(-8, 9, rows, width))
    blocks = generator.bytes(rows * width // format.block_size, lone_bytes(format))
    for scale in scales_of(format):
        powers = np.ldexp(1.0, exponent + generator.integers(0, 2, len(blocks), 1))
        one = numbers.from_bits(scale.one, scale.dtype)
        scale.write(blocks, one if scale.is_byte else powers.astype(scale.dtype))
    return as_tensor(format, blocks, rows)


def exact_columns(w: QTensor) -> Array:
    """bool [K]: where no weight is changed by rounding to float16, so a kernel need not round."""
    return np.asarray((dequantize(w, FLOAT16) == dequantize(w, FLOAT32)).all(axis=0))


def order_proof(
    format: RowFormat,
    generator: Generator,
    *,
    shape: tuple[int, ...],
    exponent: int = 0,
    **options: Any,
) -> Arguments:
    """Every term is a whole number of one unit, and their magnitudes add up to under 2^24 units."""
    rows, columns, width = shape
    w = _dyadic_weight(format, generator, columns, width)
    x = np.ldexp(small_integers(generator, rows, w), exponent).astype(FLOAT16)
    return {"x": x, "w": w, **options}


def small_integers(generator: Generator, rows: int, w: QTensor) -> Array:
    """float32 [rows, K]. One in each 32 is ±127, so the int8 scale is 1 and the codes exact."""
    usable = exact_columns(w)
    x = generator.integers(-3, 4, rows, w.width) * usable
    ranks = (generator.integers(1, 2**32, rows, w.width) * usable).reshape(-1, INT8_BLOCK)
    blocks = x.reshape(-1, INT8_BLOCK)
    blocks[np.arange(len(blocks)), ranks.argmax(axis=1)] = 127 * generator.signs(len(blocks))
    return np.asarray(x, np.float32)


def one_hot(format: RowFormat, generator: Generator) -> Arguments:
    w = _dyadic_weight(format, generator, 3, 256)
    return {"x": np.diag(127 * exact_columns(w)).astype(FLOAT16), "w": w}


def full_significands(format: RowFormat, generator: Generator, *, rows: int) -> Arguments:
    """One float32 to a row of x, so that no sum hides the loss of its last bits."""
    w = _dyadic_weight(format, generator, 5, 256)
    x, columns = np.zeros((rows, 256), FLOAT32), np.flatnonzero(exact_columns(w))
    x[np.arange(rows), np.resize(columns, rows)] = _activations(generator, rows, dtype=FLOAT32)
    return {"x": x, "w": w}


def large_total(format: RowFormat, generator: Generator) -> Arguments:
    """256 equal weights of magnitude 1 or more, under activations of 300."""
    if isinstance(format, PlainFormat):
        w = plain_tensor(format, np.ones((3, 256)))
    else:
        w = as_tensor(format, neutral_blocks(format, 3 * 256 // format.block_size), rows=3)
    return {"x": np.full((2, 256), 300, FLOAT16), "w": w}


def large_block_sum(format: RowFormat, generator: Generator) -> Arguments:
    """32 activations of 2100, under weights so small that the product fits float16."""
    x = _activations(generator, 2, 256)
    x[:, :INT8_BLOCK] = 2100
    return {"x": x, "w": _dyadic_weight(format, generator, 7, 256, exponent=-13)}


def tiny_scales(format: RowFormat, generator: Generator) -> Arguments:
    """Each scale rounds from 100.496 last places to 100, so the largest quotients are 127.63.

    The weights are large, or the whole product would be within what underflow may lose.
    """
    largest = 127 * 100 + 63
    steps = generator.integers(-2 * largest, 2 * largest, 3, 256).clip(-largest, largest)
    x = np.ldexp(steps, -149).astype(FLOAT32)
    return {"x": x, "w": _dyadic_weight(format, generator, 7, 256, exponent=7)}


def zero_scales(format: RowFormat, generator: Generator) -> Arguments:
    """The first 32 activations are zeros, or so small that their scale rounds to 0.

    The weights there have a scale of 2^124. Any code but 0 overflows, and infinity times 0 is NaN.
    """
    x, w = _activations(generator, 2, 256, dtype=FLOAT32), _weight(format, generator, 7, 256)
    x[0, :INT8_BLOCK] = 0
    x[1, :INT8_BLOCK] = np.ldexp(generator.integers(-63, 64, INT8_BLOCK), -149)
    (scale,) = scales_of(format)
    scale.write(w.parts["data"][:, : format.block_bytes], np.array(scale.one + 124, np.uint8))
    return {"x": x, "w": w}


def full_scale(format: RowFormat, generator: Generator) -> Arguments:
    """Every activation code is 127 in one row and -127 in the other."""
    x = np.array([[1], [-1]], FLOAT16).repeat(256, axis=1)
    return {"x": x, "w": _weight(format, generator, 7, 256)}
