"""Cases for `matmul`. The variant is the arithmetic, and so the precision that a kernel declares.

Every format gets a few small cases. Sizes and dtypes are handled by code that formats share, so
five unlike formats get the rest.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from qref.arguments.matmul import plan_matmul
from qref.conformance import matmul_inputs as inputs
from qref.conformance.blocks import has_few_cases
from qref.conformance.bounds.matmul import matmul_bounds
from qref.conformance.case import Call, Case, Index, Kernel, Operation, Remark
from qref.conformance.generator import Generator
from qref.conformance.recipes import MANY
from qref.formats import BlockFormat, RowFormat, row_formats
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32, FLOATS, TENSOR_CORES
from qref.numerics.dtypes import DType
from qref.ops.matmul import matmul

_IN_FULL = ("q4_k", "q8_0", "q6_k", "iq3_s", "f16")
_ON_EVERY_TENSOR_CORE = ("q4_k", "f16")

_ORDER_PROOF = "Small integers and power-of-two scales: any order of summation gives one answer."


def _explain(call: Call, at: Index, kernel: Kernel | None) -> list[Remark]:
    plan = plan_matmul(*call.inputs.values(), **call.options)
    row = int(np.ravel_multi_index(at, plan.shape)) // plan.columns
    product = next(p for p in plan.products() if row in p.rows and at[-1] in p.part.columns)
    weight_row = product.weight_rows[product.part.columns.index(at[-1])]
    text = f"row {row} of x and row {weight_row} of the {product.part.format} weight"
    return [Remark("Fed by", f"{text}, over K = {plan.width}")]


MATMUL = Operation("matmul", matmul, explain=_explain)


class _Recipe(NamedTuple):
    """A case before its format and arithmetic are chosen. A `dtype` of None is the default."""

    name: str
    purpose: str
    make: Callable[[RowFormat, Generator], dict[str, Any]]
    dtype: DType | None = FLOAT32  # which shows every bit
    order_proof: bool = False
    large: bool = False


def cases(formats: Sequence[RowFormat] = row_formats()) -> Iterator[Case]:
    for format in formats:
        for arithmetic in _arithmetics(format):
            for recipe in _recipes(format, arithmetic):
                yield Case(
                    MATMUL,
                    format.name,
                    arithmetic,
                    recipe.name,
                    recipe.purpose,
                    partial(_call, recipe, format, arithmetic),
                    large=recipe.large,
                    bounds=None if recipe.order_proof else matmul_bounds,
                )


def _arithmetics(format: RowFormat) -> list[str]:
    int8 = ["int8"] if isinstance(format, BlockFormat) else []
    others = ["sm75", "sm80", "sm100"] if format.name in _ON_EVERY_TENSOR_CORE else []
    return ["ieee", *int8, "sm90", *others]


def _call(recipe: _Recipe, format: RowFormat, arithmetic: str, generator: Generator) -> Call:
    options = recipe.make(format, generator)
    x, w = options.pop("x"), options.pop("w")
    options["arithmetic"] = arithmetic
    if arithmetic in TENSOR_CORES and x.dtype == FLOAT32:
        options.setdefault("compute_dtype", FLOAT16)
    if recipe.dtype is not None:
        options["dtype"] = recipe.dtype
    return Call({"x": x, "w": w}, options)


def _recipes(format: RowFormat, arithmetic: str) -> Iterator[_Recipe]:
    if has_few_cases(format):
        # Under 7-bit group scales, few columns would be exact in float16 in each of several rows.
        yield _exact("order-proof", _ORDER_PROOF, 5, 1, 512)
        yield from (each for each in _basics(arithmetic) if each.name in ("one-row", "many-rows"))
        return
    yield from _basics(arithmetic)
    if arithmetic == "int8" and format.name in ("iq4_nl", "iq4_xs", "q8_0"):
        purpose = "Every activation code is ±127, so pairs of products can pass 16 bits."
        yield _Recipe("full-scale", purpose, inputs.full_scale)
    if arithmetic == "int8" and format.name in ("q4_1", "q5_1", "q4_k", "q5_k", "iq1_s"):
        purpose = "32 activations add up to more than float16 holds."
        yield _Recipe("large-block-sum", purpose, inputs.large_block_sum)
    if arithmetic == "ieee" and format.name == "q4_k":
        purpose = "Infinities in two segments, whose sum is NaN only once those are added."
        yield _Recipe("distant-infinities", purpose, inputs.distant_infinities)
    if arithmetic == "ieee" and format.name == "f32":
        purpose = "Sums that a multiply-add by way of float64 would round twice."
        yield _Recipe("fused-ties", purpose, inputs.fused_ties)
    if format.name in _IN_FULL and arithmetic in ("ieee", "int8", "sm90"):
        yield from _sizes(format)
        yield from _layouts(format)
        yield from _dtypes(arithmetic)
        yield from _values(arithmetic)
        if format.block_size <= 32:  # with K = 256, these would take the reference seconds each
            yield _sized("many-many-rows", "More than 65,535 rows of x.", MANY, 2, 32, large=True)
            yield _sized("many-many-columns", "N is past 65,535.", 2, MANY, 32, large=True)


def _sized(name: str, purpose: str, *shape: int, large: bool = False, **details: Any) -> _Recipe:
    return _Recipe(name, purpose, partial(inputs.ordinary, shape=shape, **details), large=large)


def _exact(name: str, purpose: str, *shape: int, exponent: int = 0) -> _Recipe:
    make = partial(inputs.order_proof, shape=shape, exponent=exponent)
    return _Recipe(name, purpose, make, order_proof=True)


def _basics(arithmetic: str) -> Iterator[_Recipe]:
    yield _exact("order-proof", _ORDER_PROOF, 3, 5, 512)
    width = 1280 if arithmetic in TENSOR_CORES else 768
    yield _sized("one-row", "One row, as in decoding a token, over several segments.", 1, 37, width)
    yield _sized("few-rows", "A small batch.", 5, 19, 256)
    yield _sized("many-rows", "A batch for the tiled kernel, filling no tile.", 67, 35, 512)
    if arithmetic == "ieee":
        for name, rows in (("float32-bits", 5), ("float32-bits-many-rows", 67)):
            make = partial(inputs.full_significands, rows=rows)
            yield _Recipe(name, "Activations that need all of float32's 24 bits.", make)


def _sizes(format: RowFormat) -> Iterator[_Recipe]:
    for rows in (1, 2, 8, 9, 16, 17, 63, 64, 65):
        purpose = f"M = {rows}, beside a point where kernels change."
        yield _sized(f"rows-{rows}", purpose, rows, 13, 256)
    yield _sized("one-column", "A weight of one row.", 3, 1, 256)
    yield _sized("columns-96", "N is one and a half tiles of 64.", 1, 96, 256)
    yield _sized("whole-tiles", "M and N fill tiles of 64 exactly.", 64, 64, 256)
    yield _sized("several-tiles", "Two tiles of 128 and a bit, each way.", 131, 133, 256)
    yield _sized("three-segments", "Many rows, and a K whose sums have an order.", 17, 5, 2304)
    if format.block_size < 256:
        step = format.block_size
        yield _sized("least-k", "K is a single block or value.", 3, 7, step)
        for name, rows in (("ragged-k", 2), ("ragged-k-many-rows", 50)):
            yield _sized(name, "K ends just inside a segment.", rows, 7, 1024 + max(step, 19))
    yield _sized("no-rows", "M is 0.", 0, 5, 256)
    yield _sized("no-columns", "N is 0.", 3, 0, 256)
    yield _sized("no-k", "K is 0, which leaves the bias.", 3, 5, 0, bias_dtype=FLOAT16)


def _layouts(format: RowFormat) -> Iterator[_Recipe]:
    yield _Recipe("vector", "x has one axis.", partial(inputs.leading_axes, axes=()))
    yield _Recipe("three-axes", "x has three axes.", partial(inputs.leading_axes, axes=(2, 3)))
    for name, rows, step in (("strided-rows", 20, 1), ("strided-columns", 2, 2)):
        purpose = "x has gaps, and starts at an odd element."
        yield _Recipe(name, purpose, partial(inputs.strided, rows=rows, step=step))
    for name, rows in (("fused", 2), ("fused-many-rows", 20)):
        purpose = "Two weights of different formats, with one bias."
        yield _Recipe(name, purpose, partial(inputs.fused, rows=rows))
    yield _Recipe("batched", "A weight for each batch entry.", partial(inputs.batched, rows=2))
    if format.name == "f16":
        yield _Recipe("plain-array", "w is an array and not a QTensor.", inputs.plain_array)


def _dtypes(arithmetic: str) -> Iterator[_Recipe]:
    for dtype in FLOATS:
        # Many rows in float16 and few in the others, so each kernel meets a bias and a cast.
        rows = 20 if dtype == FLOAT16 else 2
        details = {"x_dtype": dtype, "bias_dtype": dtype, "exponent": -6}
        recipe = _sized(f"all-{dtype}", f"x, the bias and the result are {dtype}.", rows, 7, 256)
        yield recipe._replace(make=partial(recipe.make, **details), dtype=None)
    purpose = "An order-proof total is rounded once to {}, and may overflow."
    for dtype, rows in ((FLOAT16, 2), (BFLOAT16, 20)):
        recipe = _exact(f"to-{dtype}", purpose.format(dtype), rows, 23, 256, exponent=3)
        yield recipe._replace(dtype=dtype)
    if arithmetic != "int8":

        def in_bfloat16(format: RowFormat, generator: Generator) -> dict[str, Any]:
            arguments = inputs.ordinary(format, generator, shape=(20, 7, 256))
            return {**arguments, "compute_dtype": BFLOAT16}

        yield _Recipe("compute-bfloat16", "compute_dtype is not the type of x.", in_bfloat16)


def _values(arithmetic: str) -> Iterator[_Recipe]:
    purpose = "Each row of x picks out one column of w."
    yield _Recipe("one-hot", purpose, inputs.one_hot, order_proof=True)
    yield _Recipe("large-total", "A total past float16's range.", inputs.large_total)
    for name, dtype, exponent, purpose in (
        ("large-float16", FLOAT16, 14, "Activations near the top of float16's range."),
        ("tiny-float16", FLOAT16, -16, "Subnormal activations."),
        ("large-bfloat16", BFLOAT16, 100, "Activations far past float16's range."),
        ("tiny-bfloat16", BFLOAT16, -127, "Subnormal activations, products and scales."),
    ):
        yield _sized(name, purpose, 3, 7, 256, x_dtype=dtype, exponent=exponent)
    purpose = "Activations of every size side by side, and blocks of zeros."
    yield _Recipe("wide-range", purpose, partial(inputs.wide_range, rows=20))
    for suffix, rows in (("", 5), ("-many-rows", 20)):
        purpose = "Infinities and NaN in some rows of x, which must not reach the others."
        make = partial(inputs.non_finite_activations, rows=rows)
        yield _Recipe(f"non-finite{suffix}", purpose, make)
        purpose = "Scales or weights that are zero, subnormal, the largest float16 or NaN."
        yield _Recipe(f"edge-weights{suffix}", purpose, partial(inputs.edge_weights, rows=rows))
    if arithmetic == "int8":
        yield _Recipe("ties", "Activations midway between two codes.", inputs.ties)
