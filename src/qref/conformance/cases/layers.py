"""Cases for `dequantize`, `gather`, `matmul` and `experts`, for each listed `LayerFormat`.

They follow from the declared parts. A shape is raised to the least that the format can hold.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from qref.config import Glu
from qref.conformance import layer_inputs as inputs
from qref.conformance import numbers
from qref.conformance.bounds.experts import experts_bounds
from qref.conformance.bounds.matmul import matmul_bounds
from qref.conformance.calling import call_kernel
from qref.conformance.case import Call, Case, Index, Kernel, Operation, Remark
from qref.conformance.cases import matmul as matmul_cases
from qref.conformance.cases.experts import EXPERTS
from qref.conformance.generator import Generator
from qref.conformance.layer_inputs import Filler, layer_tensor
from qref.conformance.layer_provenance import explain_layer_element, explain_layer_misreading
from qref.conformance.matmul_inputs import exact_columns, small_integers
from qref.conformance.misreadings import layer_alternatives
from qref.conformance.recipes import MANY
from qref.formats import LayerFormat, QTensor, layer_formats
from qref.formats.bank import ExpertBank
from qref.formats.parts import Part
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
        for operation, recipes in ((DEQUANTIZE, list(_decodings(format))), (GATHER, _GATHERS)):
            for dtype in format.output_dtypes:
                for recipe in recipes:
                    if not recipe.large or dtype == FLOAT32:
                        make = partial(_decoding_call, format, recipe, dtype)
                        names = (format.name, dtype.name, recipe.name, recipe.purpose)
                        yield Case(operation, *names, make, recipe.large, recipe.isolates)
        yield from _matmul_cases(format)
        yield from _experts_cases(format)


def _decoding_call(format: LayerFormat, recipe: _Recipe, dtype: DType, random: Generator) -> Call:
    w = layer_tensor(format, random, recipe.shape, recipe.fill)
    ids = {"ids": recipe.ids(random, w.rows)} if recipe.ids else {}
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
    yield _Recipe("long-row", "Rows longer than any tile.", (1, 8_300))
    yield _Recipe("no-rows", "An empty tensor.", (0, 128))
    yield _Recipe("many-rows", "More than 65,535 rows.", (MANY, 32), large=True)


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


def _arithmetics(format: LayerFormat) -> list[str]:
    return ["ieee", "int8", "sm90"] if format.int8_group else ["ieee", "sm90"]


def _matmul_cases(format: LayerFormat) -> Iterator[Case]:
    for arithmetic in _arithmetics(format):
        several = 1280 if arithmetic in TENSOR_CORES else 768
        recipes: list[tuple[str, str, Callable[..., dict[str, Any]]]] = [
            ("one-hot", "Each row of x picks out one column of w.", _one_hot),
            ("one-row", "One row, over several segments.", partial(_ordinary, 1, 37, several)),
            ("few-rows", "A small batch, and K ends in a segment.", partial(_ordinary, 5, 19, 352)),
            ("many-rows", "A batch for the tiled kernel.", partial(_ordinary, 67, 35, 512)),
            ("batched", "A weight for each batch entry, and a bias.", _batched),
        ]
        if format.int8_group:
            purpose = "Small integers and power-of-two scales: any order gives one answer."
            recipes.insert(0, ("order-proof", purpose, _order_proof))
        for name, purpose, make in recipes:
            # A tensor-core kernel is free not to round a table's entry to 16 bits.
            may_round = format.rotates or (arithmetic in TENSOR_CORES and not format.int8_group)
            is_exact = make in (_one_hot, _order_proof) and not may_round
            bounds = None if is_exact else matmul_bounds
            call = partial(_matmul_call, make, format, arithmetic)
            yield Case(MATMUL, format.name, arithmetic, name, purpose, call, bounds=bounds)


def _matmul_call(
    make: Callable[..., dict[str, Any]], format: LayerFormat, arithmetic: str, generator: Generator
) -> Call:
    options = make(format, generator)
    operands = {name: options.pop(name) for name in ("x", "w")}
    return Call(operands, {**options, "arithmetic": arithmetic, "dtype": FLOAT32})


def _ordinary(
    rows: int, outputs: int, width: int, format: LayerFormat, generator: Generator
) -> dict[str, Any]:
    w = layer_tensor(format, generator, (outputs, width))
    return {"x": numbers.ordinary(generator, FLOAT16, rows, w.width), "w": w}


def _batched(format: LayerFormat, generator: Generator) -> dict[str, Any]:
    w = layer_tensor(format, generator, (3, 5, 256))
    x, bias = (numbers.ordinary(generator, FLOAT16, *s) for s in ((3, 2, w.width), w.shape[1:2]))
    return {"x": x, "w": w, "bias": bias}


def _order_proof(format: LayerFormat, generator: Generator) -> dict[str, Any]:
    w = layer_tensor(format, generator, (5, 256), inputs.dyadic)
    inner, reordered, _ = factored(w)
    x = np.empty((3, w.width), FLOAT16)
    x[:, reordered(np.arange(w.width)[None])[0]] = small_integers(generator, 3, inner)
    return {"x": x, "w": w}


def _one_hot(format: LayerFormat, generator: Generator) -> dict[str, Any]:
    """127 makes the int8 codes exact. Without int8, 1 leaves any weight as it is."""
    w = layer_tensor(format, generator, (3, 256), inputs.dyadic)
    columns = exact_columns(w) if format.int8_group else np.ones(w.width)
    x = np.diag((127 if format.int8_group else 1) * columns).astype(FLOAT16)
    return {"x": x, "w": w}


def _experts_cases(format: LayerFormat) -> Iterator[Case]:
    purpose = "A stacked bank. One channel in 32 of x is not 0, which tightens the bound."
    for arithmetic in _arithmetics(format):
        call = partial(_experts_call, format, arithmetic)
        yield Case(EXPERTS, format.name, arithmetic, "sparse", purpose, call, bounds=experts_bounds)


def _experts_call(format: LayerFormat, arithmetic: str, generator: Generator) -> Call:
    size, tokens = math.lcm(256, *format.multiples), 19 if arithmetic in TENSOR_CORES else 2
    gate, up, down = (layer_tensor(format, generator, (3, size, size)) for _ in range(3))
    # Tokens as small as the weights are large keep what lies between within float16's range.
    _, exponent = np.frexp(np.abs(dequantize(gate)).max())
    x = np.ldexp(numbers.ordinary(generator, FLOAT32, tokens, size), -exponent)
    in_use = np.arange(size) % 32 == generator.integers(0, 32, tokens, 1)
    arguments = {
        "x": np.where(in_use, x, 0).astype(FLOAT16),
        "ids": generator.permutations(3, tokens)[:2].T.astype(np.int32, order="C"),
        "weights": np.abs(numbers.ordinary(generator, FLOAT32, tokens, 2)),
        "bank": ExpertBank(gate=gate, up=up, down=down),
        "glu": Glu(),
    }
    return Call(arguments, {"arithmetic": arithmetic, "dtype": FLOAT32})
