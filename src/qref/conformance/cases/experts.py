"""Cases for `experts`. The subject is the bank's format, and the variant is the arithmetic.

A kernel is compiled for each format, arithmetic and size of batch, so most formats meet one size in
each arithmetic. Four unlike formats meet both, and Q4_K meets every kind of bank.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from qref.conformance.alternatives.experts import experts_alternatives
from qref.conformance.bounds.experts import experts_bounds
from qref.conformance.case import Call, Case, Index, Kernel, Operation, Remark
from qref.conformance.inputs import experts as inputs
from qref.conformance.inputs.conventions import GLUS
from qref.conformance.inputs.experts import Sizes
from qref.conformance.inputs.products import Arguments, Product, arithmetics_of, cases_of
from qref.conformance.inputs.row_weights import has_few_cases
from qref.conformance.wording import number
from qref.formats import RowFormat, row_formats
from qref.numerics import BFLOAT16, FLOATS, TENSOR_CORES
from qref.ops.experts import experts

_IN_FULL = ("q4_k", "iq3_s", "q8_0", "f16")
_ORDER_PROOF = ("q8_0", "f16")  # they can hold any small whole numbers
_FEW, _MANY = 2, 67  # tokens


def _explain(call: Call, at: Index, kernel: Kernel | None) -> list[Remark]:
    ids, weights = (call.inputs[name][at[:-1]] for name in ("ids", "weights"))
    pairs = zip(ids, weights, strict=True)
    terms = [f"{number(weight)} of expert {expert}" for expert, weight in pairs]
    return [Remark("Fed by", ", ".join(terms + ["the shared expert"] * ("shared" in call.options)))]


EXPERTS = Operation("experts", experts, explain=_explain, alternatives=experts_alternatives)


def cases(formats: Sequence[RowFormat] = row_formats()) -> Iterator[Case]:
    for format in formats:
        for arithmetic in arithmetics_of(format, on_every_tensor_core=format.name == "q4_k"):
            products = _products(format, arithmetic)
            yield from cases_of(EXPERTS, format, arithmetic, products, experts_bounds)


def _sized(
    name: str,
    purpose: str,
    make: Callable[..., Arguments],
    sizes: Sizes,
    large: bool = False,
    **details: Any,
) -> Product:
    is_exact = make is inputs.order_proof
    return Product(name, purpose, partial(make, sizes=sizes, **details), is_exact, large)


def _products(format: RowFormat, arithmetic: str) -> Iterator[Product]:
    many = Sizes(_MANY, hidden=160, inner=96) if format.block_size <= 32 else Sizes(_MANY)
    few = many._replace(tokens=_FEW, experts=5)  # fewer pairs than experts
    usual = many if arithmetic in TENSOR_CORES else few
    if not has_few_cases(format):
        purpose = "Random weights and routing."
        for sizes in (few, many) if format.name in _IN_FULL else (usual,):
            yield _sized(_named("ordinary", sizes), purpose, inputs.ordinary, sizes)
    purpose = "One channel in 32 counts, so that the bound is tight in any arithmetic."
    yield _sized(_named("sparse", usual), purpose, inputs.ordinary, usual._replace(sparse=True))
    if arithmetic == "int8":  # with every channel in use, its bound would pass any layout
        few, many, usual = (sizes._replace(sparse=True) for sizes in (few, many, usual))
    if format.name in _ORDER_PROOF:
        yield from _order_proof(few, many, arithmetic)
    if format.name == "q8_0":
        yield from _routings(few, many)
    if format.name == "q4_k" and arithmetic in ("ieee", "int8", "sm90"):
        # Each kind of bank meets the kernel for few tokens and that for many.
        yield from _banks(few if arithmetic == "ieee" else many, arithmetic)
        yield from _dtypes(usual, arithmetic)
        for sizes in (few._replace(tokens=1), many._replace(tokens=33)):
            wide = sizes._replace(experts=2, hidden=1280, sparse=False)
            long = sizes._replace(experts=2, inner=1280, sparse=False)
            purpose = "The first products have several segments."
            yield _sized(_named("long-hidden", sizes), purpose, inputs.ordinary, wide)
            purpose = "The last product has several segments."
            yield _sized(_named("long-inner", sizes), purpose, inputs.ordinary, long)


def _named(name: str, sizes: Sizes) -> str:
    return f"{name}-many-tokens" if sizes.tokens > 16 else name


def _order_proof(few: Sizes, many: Sizes, arithmetic: str) -> Iterator[Product]:
    purpose = "Whole numbers and a saturated gate: any order of summation gives one answer."
    for sizes in (few, many):
        yield _sized(_named("order-proof", sizes), purpose, inputs.order_proof, sizes)
    purpose = "8,192 tokens of 8 experts: one pair more than a grid's z axis can count."
    sizes = Sizes(8192, top_k=8, experts=9, hidden=32, inner=32)
    yield _sized("pairs-65536", purpose, inputs.order_proof, sizes, large=True)
    if arithmetic == "int8":  # the others take the reference four times as long
        purpose = "12,000 tokens of 6 experts, so that pair 65,535 lies inside a token."
        sizes = sizes._replace(tokens=12_000, top_k=6)
        yield _sized("pairs-72000", purpose, inputs.order_proof, sizes, large=True)


def _routings(few: Sizes, many: Sizes) -> Iterator[Product]:
    """These do not depend on the format, so only one gets them, whose rows can be short."""
    for sizes in (few._replace(tokens=4), many):
        for name, purpose, make in (
            ("strided", "x, ids and weights have gaps.", inputs.strided),
            ("non-finite", "NaN in one token, and in another's weight.", inputs.non_finite),
            ("unused-nan", "An expert that no token takes is all NaN.", inputs.unused_nan),
        ):
            yield _sized(_named(name, sizes), purpose, make, sizes)
    narrow = many._replace(hidden=32, inner=64)
    for name, purpose, sizes in (
        ("one-token", "One token with 8 experts.", narrow._replace(tokens=1, top_k=8, experts=11)),
        ("top-1", "One expert for each token.", narrow._replace(top_k=1)),
        ("all-chosen", "Every token takes all 7 experts.", narrow._replace(top_k=7, experts=7)),
        ("no-tokens", "There are no tokens.", narrow._replace(tokens=0)),
    ):
        yield _sized(name, purpose, inputs.ordinary, sizes)
    purpose = "Of 1,024 experts, one takes 299 pairs, one takes 1 and the rest none."
    yield _sized("lopsided", purpose, inputs.lopsided, narrow._replace(tokens=150, experts=1024))
    for name, purpose, axes, tokens in (
        ("vector", "x has one axis.", (), 1),
        ("three-axes", "x has three axes.", (2, 2), 4),
    ):
        yield _sized(name, purpose, inputs.leading_axes, few._replace(tokens=tokens), axes=axes)


def _banks(sizes: Sizes, arithmetic: str) -> Iterator[Product]:
    bank = partial(_sized, sizes=sizes)
    yield bank("fused", "Each expert's gate rows, then its up.", inputs.fused, interleaved=False)
    yield bank("mixed-down", "down has another format.", inputs.mixed, down="q8_0")
    yield bank("shared", "Every token takes a shared expert too.", inputs.shared)
    if arithmetic == "sm90":
        return
    yield bank("interleaved", "Gate and up rows alternate.", inputs.fused, interleaved=True)
    yield bank("mixed-gate", "gate has another format than up.", inputs.mixed, gate="iq3_s")
    yield bank("biases", "Each weight has a bias.", inputs.biased)
    purpose = "Interleaved rows, biases and a clamped activation."
    yield bank("gpt-oss", purpose, inputs.biased, glu=GLUS["gpt-oss"])
    yield bank("ungated", "Experts with up alone, and a squared ReLU.", inputs.ungated)
    purpose = "A sigmoid gates the shared expert, which has an activation of its own."
    yield bank("shared-gated", purpose, inputs.shared, gated=True, shared_glu=GLUS["gelu-tanh"])
    purpose = "The weight multiplies an expert's input, as in Llama 4."
    yield bank("weight-input", purpose, inputs.shared, weight_input=True)
    if arithmetic == "ieee":
        purpose = "The activation needs the mean of a whole row."
        yield bank("row-statistics", purpose, inputs.ordinary, glu=GLUS["sparse"])


def _dtypes(sizes: Sizes, arithmetic: str) -> Iterator[Product]:
    for dtype in FLOATS if arithmetic == "ieee" else (BFLOAT16,):
        purpose = f"x, the weights and the result are {dtype}, and the ids are int64."
        yield _sized(f"all-{dtype}", purpose, inputs.in_one_dtype, sizes, dtype=dtype)
