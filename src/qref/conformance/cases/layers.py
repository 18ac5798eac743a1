"""Cases for `dequantize`, `gather`, `matmul` and `experts`, for each listed `LayerFormat`.

They follow from the declared parts. A shape is raised to the least that the format can hold.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from qref.config import Glu
from qref.conformance.alternatives.layers import layer_alternatives
from qref.conformance.bounds.experts import experts_bounds
from qref.conformance.bounds.matmul import matmul_bounds
from qref.conformance.case import Call, Case, Index, Kernel, Operation, Remark
from qref.conformance.cases import matmul as matmul_cases
from qref.conformance.cases.experts import EXPERTS
from qref.conformance.generator import Generator
from qref.conformance.inputs import layer_weights as inputs
from qref.conformance.inputs import numbers
from qref.conformance.inputs.experts import exponent_above
from qref.conformance.inputs.layer_weights import Filler, layer_tensor
from qref.conformance.inputs.matmul import exact_columns, small_integers
from qref.conformance.inputs.products import Arguments, Product, arithmetics_of, cases_of
from qref.conformance.inputs.recipes import MANY
from qref.conformance.kernels.calling import call_kernel
from qref.conformance.provenance.layers import explain_layer_element, explain_layer_misreading
from qref.formats import LayerFormat, QTensor, layer_formats
from qref.formats.bank import ExpertBank
from qref.formats.compressed_tensors import CtPacked
from qref.formats.exl2 import Exl2
from qref.formats.exl3 import Exl3
from qref.formats.parts import Part
from qref.formats.tensor import layer_of
from qref.numerics import FLOAT16, FLOAT32, TENSOR_CORES, Array
from qref.numerics.dtypes import DType
from qref.ops.dequantize import dequantize, gather
from qref.ops.matmul import factored


def _explain(call: Call, at: Index, kernel: Kernel | None) -> list[Remark]:
    w, ids = call.inputs["w"], call.inputs.get("ids")
    row = int(np.ravel_multi_index(at[:-1], w.shape[:-1]) if ids is None else ids[at[:-1]])
    remarks = explain_layer_element(w, row, at[-1])
    if kernel is None or ids is not None or w.rows >= MANY:
        return remarks

    def decode(probe: QTensor) -> Array:
        return call_kernel(kernel, Call({"w": probe, "dtype": FLOAT32}))[0]

    return remarks + explain_layer_misreading(w, row, at[-1], decode)


DEQUANTIZE = Operation("dequantize", dequantize, explain=_explain, alternatives=layer_alternatives)
GATHER = Operation("gather", gather, explain=_explain, alternatives=layer_alternatives)
MATMUL = replace(matmul_cases.MATMUL, alternatives=layer_alternatives)

_USUAL = (24, 384)


class _Recipe(NamedTuple):
    """A case of decoding before its dtype is chosen."""

    name: str
    purpose: str
    shape: tuple[int, ...] = _USUAL
    fill: Filler = inputs.ordinary
    ids: Callable[[Generator, int], Array] | None = None  # given the number of rows
    large: bool = False
    isolates: str | None = None


def cases(formats: Sequence[LayerFormat] = layer_formats()) -> Iterator[Case]:
    for format in formats:
        yield from _decoding_cases(DEQUANTIZE, format, list(_decodings(format)))
        yield from _decoding_cases(GATHER, format, _GATHERS)
        for arithmetic in arithmetics_of(format):
            products = _matmuls(format, arithmetic)
            yield from cases_of(MATMUL, format, arithmetic, products, matmul_bounds)
        for arithmetic in arithmetics_of(format):
            yield from cases_of(EXPERTS, format, arithmetic, _experts(arithmetic), experts_bounds)


def _decoding_cases(
    operation: Operation, format: LayerFormat, recipes: Sequence[_Recipe]
) -> Iterator[Case]:
    for dtype in format.output_dtypes:
        for recipe in recipes:
            if not recipe.large or dtype == FLOAT32:
                names = (format.name, dtype.name, recipe.name, recipe.purpose)
                make = partial(_decoding_call, format, recipe, dtype)
                yield Case(operation, *names, make, recipe.large, recipe.isolates)


def _decoding_call(
    format: LayerFormat, recipe: _Recipe, dtype: DType, generator: Generator
) -> Call:
    w = layer_tensor(format, generator, recipe.shape, recipe.fill)
    ids = {"ids": recipe.ids(generator, w.rows)} if recipe.ids else {}
    return Call({"w": w, **ids, "dtype": dtype})


def _decodings(format: LayerFormat) -> Iterator[_Recipe]:
    parts = format.parts(*format.fitted(*_USUAL))
    yield _Recipe("one-block", "Little to decode, with ordinary values.", (4, 32))
    yield _Recipe("groups", "Several groups of inputs, with ordinary values.")
    for part in parts:
        if not part.example:
            purpose = f"Only {part.name} varies. Floats are 1, and codes have every bit set."
            fill = partial(_alone, part.name)
            yield _Recipe(f"field-{part.name.lower()}", purpose, fill=fill, isolates=part.name)
    for part in parts:
        if inputs.is_float(part) and part.word_bits > 8:
            for name, purpose, values in (
                ("edges", "zeros, subnormals and the largest finite values", numbers.edges),
                ("non-finite", "infinities and NaN", numbers.non_finite),
            ):
                fill = partial(_with_values, part.name, values)
                purpose = f"{part.name} holds {purpose}."
                yield _Recipe(f"{part.name.lower()}-{name}", purpose, fill=fill)
    purpose = "Scales of every size, so that results round, overflow and vanish."
    yield _Recipe("wide-scales", purpose, fill=inputs.wide)
    yield _Recipe("any-bits", "Every part holds any valid bits.", (64, 384), inputs.any_bits)
    yield _Recipe("three-axes", "A stack of matrices.", (3, 8, 256))
    yield _Recipe("ragged", "Sizes that fill no tile, and a short last group.", (133, 333))
    if _pads_outputs(format):
        purpose = "One output past a whole tile, so that the last tile is nearly all padding."
        yield _Recipe("one-past-tile", purpose, (129, 160))
    yield _Recipe("long-row", "Rows longer than any tile.", (1, 8_300))
    if any(part.holds == "positions" for part in parts):
        purpose = "Inputs are stored at positions past 32,767, which a signed 16-bit index loses."
        yield _Recipe("high-positions", purpose, (2, 33_000))
    yield _Recipe("no-rows", "An empty tensor.", (0, 128))
    if isinstance(format, Exl2):
        purpose = "Rows with nothing in them, so that the table of groups is empty."
        yield _Recipe("no-columns", purpose, (3, 0))
    yield _Recipe("many-rows", "More than 65,535 rows.", (MANY, 32), large=True)


def _pads_outputs(format: LayerFormat) -> bool:
    """Whether its scales lie in tiles of several outputs, or its zeros in words of several."""
    has_zero_words = isinstance(format, CtPacked) and format.has_zeros
    return has_zero_words or getattr(format, "is_swizzled", False)


def _alone(name: str, part: Part, generator: Generator) -> Array:
    return inputs.ordinary(part, generator) if part.name == name else inputs.still(part)


def _with_values(
    name: str, values: Callable[[DType], Array], part: Part, generator: Generator
) -> Array:
    if part.name == name:
        return inputs.holding(part, values(np.dtype(part.dtype)))
    return inputs.ordinary(part, generator)


def _some_ids(*shape: int, dtype: str = "int64") -> Callable[[Generator, int], Array]:
    return lambda generator, rows: generator.integers(0, rows, *shape).astype(dtype)


_GATHERS = [
    _Recipe("shuffled", "Every row once, out of order.", ids=Generator.permutations),
    _Recipe(
        "two-axes", "Ids of 32 bits, for a batch.", (133, 256), ids=_some_ids(2, 5, dtype="i4")
    ),
    _Recipe("no-ids", "No rows at all.", ids=_some_ids(0)),
    _Recipe(
        "awkward-values",
        "Values that round, overflow or vanish.",
        _USUAL,
        inputs.wide,
        _some_ids(9),
    ),
]


def _matmuls(format: LayerFormat, arithmetic: str) -> Iterator[Product]:
    def sized(name: str, purpose: str, *shape: int) -> Product:
        return Product(name, purpose, partial(_ordinary, shape=shape))

    # A tensor-core kernel is free not to round a table's entry to 16 bits.
    may_round = format.rotates or (arithmetic in TENSOR_CORES and not format.int8_group)
    if format.int8_group:
        purpose = "Small integers and power-of-two scales: any order gives one answer."
        yield Product("order-proof", purpose, _order_proof, is_exact=not may_round)
    purpose = "Each row of x picks out one column of w."
    yield Product("one-hot", purpose, _one_hot, is_exact=not may_round)
    width = 1280 if arithmetic in TENSOR_CORES else 768
    yield sized("one-row", "One row, over several segments.", 1, 37, width)
    yield sized("few-rows", "A small batch, and K ends in a segment.", 5, 19, 352)
    yield sized("many-rows", "A batch for the tiled kernel.", 67, 35, 512)
    yield Product("batched", "A weight for each batch entry, and a bias.", _batched)
    if isinstance(format, Exl3):
        purpose = "The sum of 128 activations is past float16 until the rotation scales it down."
        yield Product("large-rotation", purpose, _large_rotation)


def _ordinary(format: LayerFormat, generator: Generator, *, shape: tuple[int, ...]) -> Arguments:
    """`shape` is (M, N, K)."""
    w = layer_tensor(format, generator, shape[1:])
    return {"x": numbers.ordinary(generator, FLOAT16, shape[0], w.width), "w": w}


def _batched(format: LayerFormat, generator: Generator) -> Arguments:
    w = layer_tensor(format, generator, (3, 5, 256))
    x = numbers.ordinary(generator, FLOAT16, 3, 2, w.width)
    return {"x": x, "w": w, "bias": numbers.ordinary(generator, FLOAT16, w.shape[1])}


def _large_rotation(format: Exl3, generator: Generator) -> Arguments:
    """x is 512 to 767 under the input scales. Their sum overflows, but not over sqrt(128)."""
    w = layer_tensor(format, generator, (5, 128), inputs.dyadic)
    scales = format.scales(layer_of(w), "input", np.arange(w.width))
    return {"x": (generator.integers(512, 768, 2, w.width) / scales).astype(FLOAT16), "w": w}


def _order_proof(format: LayerFormat, generator: Generator) -> Arguments:
    w = layer_tensor(format, generator, (5, 256), inputs.dyadic)
    inner, reordered, _ = factored(w)
    x = np.empty((3, w.width), FLOAT16)
    x[:, reordered(np.arange(w.width)[None])[0]] = small_integers(generator, 3, inner)
    return {"x": x, "w": w}


def _one_hot(format: LayerFormat, generator: Generator) -> Arguments:
    """127 makes the int8 codes exact. Without int8, 1 leaves any weight as it is."""
    w = layer_tensor(format, generator, (3, 256), inputs.dyadic)
    columns = exact_columns(w) if format.int8_group else np.ones(w.width)
    x = np.diag((127 if format.int8_group else 1) * columns).astype(FLOAT16)
    return {"x": x, "w": w}


def _experts(arithmetic: str) -> Iterator[Product]:
    purpose = "A stacked bank. One channel in 32 of x is not 0, which tightens the bound."
    tokens = 19 if arithmetic in TENSOR_CORES else 2
    yield Product("sparse", purpose, partial(_sparse_experts, tokens=tokens))


def _sparse_experts(format: LayerFormat, generator: Generator, *, tokens: int) -> Arguments:
    size = math.lcm(256, *format.multiples)
    gate, up, down = (layer_tensor(format, generator, (3, size, size)) for _ in range(3))
    # Tokens as small as the weights are large keep what lies between within float16's range.
    x = np.ldexp(numbers.ordinary(generator, FLOAT32, tokens, size), -exponent_above(gate))
    in_use = np.arange(size) % 32 == generator.integers(0, 32, tokens, 1)
    return {
        "x": np.where(in_use, x, 0).astype(FLOAT16),
        "ids": generator.permutations(3, tokens)[:2].T.astype(np.int32, order="C"),
        "weights": np.abs(numbers.ordinary(generator, FLOAT32, tokens, 2)),
        "bank": ExpertBank(gate=gate, up=up, down=down),
        "glu": Glu(),
    }
