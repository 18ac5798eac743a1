"""Cases for `matmul`. The variant is the arithmetic, and so the precision that a kernel declares.

Every format gets a few small cases. Sizes and dtypes are handled by code that formats share, so
five unlike formats get the rest.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from qref.arguments.matmul import plan_matmul
from qref.conformance.bounds.matmul import matmul_bounds
from qref.conformance.case import Call, Case, Index, Kernel, Operation, Remark
from qref.conformance.inputs import matmul as inputs
from qref.conformance.inputs.products import Product, arithmetics_of, cases_of
from qref.conformance.inputs.recipes import MANY
from qref.conformance.inputs.row_weights import has_few_cases
from qref.formats import RowFormat, row_formats
from qref.numerics import BFLOAT16, FLOAT16, FLOATS, TENSOR_CORES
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


def cases(formats: Sequence[RowFormat] = row_formats()) -> Iterator[Case]:
    for format in formats:
        for arithmetic in arithmetics_of(format, format.name in _ON_EVERY_TENSOR_CORE):
            products = _products(format, arithmetic)
            yield from cases_of(MATMUL, format, arithmetic, products, matmul_bounds)


def _products(format: RowFormat, arithmetic: str) -> Iterator[Product]:
    if has_few_cases(format):
        # Under 7-bit group scales, few columns would be exact in float16 in each of several rows.
        yield _exact("order-proof", _ORDER_PROOF, 5, 1, 512)
        yield from (each for each in _basics(arithmetic) if each.name in ("one-row", "many-rows"))
        return
    yield from _basics(arithmetic)
    yield from _edges(format, arithmetic)
    if format.name in _IN_FULL and arithmetic in ("ieee", "int8", "sm90"):
        yield from _sizes(format)
        yield from _layouts(format)
        yield from _dtypes(arithmetic)
        yield from _values(arithmetic)
        if format.block_size <= 32:  # with K = 256, these would take the reference seconds each
            yield _sized("many-many-rows", "More than 65,535 rows of x.", MANY, 2, 32, large=True)
            yield _sized("many-many-columns", "N is past 65,535.", 2, MANY, 32, large=True)


def _sized(name: str, purpose: str, *shape: int, large: bool = False, **details: Any) -> Product:
    """Ordinary values in the `shape` M, N, K."""
    return Product(name, purpose, partial(inputs.ordinary, shape=shape, **details), large=large)


def _exact(name: str, purpose: str, *shape: int, **details: Any) -> Product:
    return Product(
        name, purpose, partial(inputs.order_proof, shape=shape, **details), is_exact=True
    )


def _basics(arithmetic: str) -> Iterator[Product]:
    yield _exact("order-proof", _ORDER_PROOF, 3, 5, 512)
    width = 1280 if arithmetic in TENSOR_CORES else 768
    yield _sized("one-row", "One row, as in decoding a token, over several segments.", 1, 37, width)
    yield _sized("few-rows", "A small batch.", 5, 19, 256)
    yield _sized("many-rows", "A batch for the tiled kernel, filling no tile.", 67, 35, 512)
    if arithmetic == "ieee":
        for name, rows in (("float32-bits", 5), ("float32-bits-many-rows", 67)):
            make = partial(inputs.full_significands, rows=rows)
            yield Product(name, "Activations that need all of float32's 24 bits.", make)


def _edges(format: RowFormat, arithmetic: str) -> Iterator[Product]:
    """Edges of an arithmetic, each in the few formats that can reach it."""
    if arithmetic == "int8" and format.name in ("iq4_nl", "iq4_xs", "q8_0"):
        purpose = "Every activation code is ±127, so pairs of products can pass 16 bits."
        yield Product("full-scale", purpose, inputs.full_scale)
    if arithmetic == "int8" and format.name in ("q4_1", "q5_1", "q4_k", "q5_k", "iq1_s"):
        purpose = "32 activations add up to more than float16 holds."
        yield Product("large-block-sum", purpose, inputs.large_block_sum)
    if arithmetic == "int8" and format.name == "q8_0":
        purpose = "Subnormal scales so coarse that a quotient rounds to 128, which no byte holds."
        yield Product("tiny-scales", purpose, inputs.tiny_scales)
    if arithmetic == "int8" and format.name == "ggml.mxfp4":
        purpose = "Activations whose scale is 0 must add nothing, even under huge weights."
        yield Product("zero-scales", purpose, inputs.zero_scales)
    if arithmetic == "ieee" and format.name == "q4_k":
        purpose = "Infinities in two segments, whose sum is NaN only once those are added."
        yield Product("distant-infinities", purpose, inputs.distant_infinities)
    if arithmetic == "ieee" and format.name == "f32":
        purpose = "Sums that a multiply-add by way of float64 would round twice."
        yield Product("fused-ties", purpose, inputs.fused_ties)
        purpose = "Subnormal sums that a multiply-add by way of float64 would round twice."
        yield Product("subnormal-ties", purpose, inputs.subnormal_ties)
        purpose = "Two products, whose sum a multiply-add by way of float64 would round twice."
        yield Product("lone-tie", purpose, inputs.lone_tie)
        purpose = "Subnormal sums that would become normal if they were rounded twice."
        yield Product("least-normal-ties", purpose, inputs.least_normal_ties)
    if arithmetic in TENSOR_CORES and format.name == "f16":
        purpose = "One large product beside small ones, which too narrow an accumulator loses."
        yield Product("small-terms", purpose, inputs.small_terms)
    if format.name == "bf16":
        for name, x_exponents, w_exponent, purpose in (
            ("tiny-weights", range(1), -100, "Weights far below float16's range."),
            ("subnormal-weights", range(80, 110), -127, "Subnormal weights, and normal products."),
            ("subnormal-sums", range(-72, -66), -66, "Normal operands, and subnormal sums."),
        ):
            make = partial(inputs.far_exponents, x_exponents=x_exponents, w_exponent=w_exponent)
            yield Product(name, purpose, make)


def _sizes(format: RowFormat) -> Iterator[Product]:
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


def _layouts(format: RowFormat) -> Iterator[Product]:
    yield Product("vector", "x has one axis.", partial(inputs.leading_axes, axes=()))
    yield Product("three-axes", "x has three axes.", partial(inputs.leading_axes, axes=(2, 3)))
    for name, rows, step in (("strided-rows", 20, 1), ("strided-columns", 2, 2)):
        purpose = "x has gaps, and starts at an odd element."
        yield Product(name, purpose, partial(inputs.strided, rows=rows, step=step))
    for name, rows in (("fused", 2), ("fused-many-rows", 20)):
        purpose = "Two weights of different formats, with one bias."
        yield Product(name, purpose, partial(inputs.fused, rows=rows))
    yield Product("batched", "A weight for each batch entry.", partial(inputs.batched, rows=2))
    if format.name == "f16":
        yield Product("plain-array", "w is an array and not a QTensor.", inputs.plain_array)


def _dtypes(arithmetic: str) -> Iterator[Product]:
    for dtype in FLOATS:
        # Many rows in float16 and few in the others, so each kernel meets a bias and a cast.
        rows = 20 if dtype == FLOAT16 else 2
        purpose = f"x, the bias and the result are {dtype}."
        dtypes: dict[str, Any] = {"x_dtype": dtype, "bias_dtype": dtype, "dtype": None}
        yield _sized(f"all-{dtype}", purpose, rows, 7, 256, exponent=-6, **dtypes)
    for dtype, rows in ((FLOAT16, 2), (BFLOAT16, 20)):
        purpose = f"An order-proof total is rounded once to {dtype}, and may overflow."
        yield _exact(f"to-{dtype}", purpose, rows, 23, 256, exponent=3, dtype=dtype)
    if arithmetic != "int8":
        purpose = "compute_dtype is not the type of x."
        yield _sized("compute-bfloat16", purpose, 20, 7, 256, compute_dtype=BFLOAT16)


def _values(arithmetic: str) -> Iterator[Product]:
    purpose = "Each row of x picks out one column of w."
    yield Product("one-hot", purpose, inputs.one_hot, is_exact=True)
    yield Product("large-total", "A total past float16's range.", inputs.large_total)
    for name, dtype, exponent, purpose in (
        ("large-float16", FLOAT16, 14, "Activations near the top of float16's range."),
        ("tiny-float16", FLOAT16, -16, "Subnormal activations."),
        ("large-bfloat16", BFLOAT16, 100, "Activations far past float16's range."),
        ("tiny-bfloat16", BFLOAT16, -127, "Subnormal activations, products and scales."),
    ):
        yield _sized(name, purpose, 3, 7, 256, x_dtype=dtype, exponent=exponent)
    purpose = "Activations of every size side by side, and blocks of zeros."
    yield Product("wide-range", purpose, partial(inputs.wide_range, rows=20))
    for suffix, rows in (("", 5), ("-many-rows", 20)):
        purpose = "Infinities and NaN in some rows of x, which must not reach the others."
        make = partial(inputs.non_finite_activations, rows=rows)
        yield Product(f"non-finite{suffix}", purpose, make)
        purpose = "Scales or weights that are zero, subnormal, the largest float16 or NaN."
        yield Product(f"edge-weights{suffix}", purpose, partial(inputs.edge_weights, rows=rows))
    if arithmetic == "int8":
        yield Product("ties", "Activations midway between two codes.", inputs.ties)
