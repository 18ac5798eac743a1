"""The matmul cases pass every right kernel, whatever its order, and name each wrong one."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support.helpers import assert_same_bytes

import qref
from qref.arguments.matmul import plan_matmul
from qref.conformance import Verdict, manifest, select_cases
from qref.conformance.case import Call
from qref.conformance.diagnosis.trial import Trial
from qref.conformance.mistakes.matmul import MISTAKES
from qref.formats.selection import select
from qref.numerics import TENSOR_CORES, cast
from qref.numerics.int8 import quantize_activations
from qref.ops.matmul import factored


def as_torch(values, dtype):
    return torch.from_numpy(values.astype(np.float64)).to(dtype)


def in_torch(precision, prepare_x=lambda x, plan: x, weight_dtype=lambda plan: np.float32):
    """A matmul by torch's BLAS, left in `precision`."""

    def kernel(x, w, **options):
        plan = plan_matmul(x, w, **options)
        x = x.reshape(plan.rows, plan.width)
        out = torch.zeros((plan.rows, plan.columns), dtype=precision)
        for product in plan.products():
            rows, columns = list(product.rows), product.part.columns
            weights = select(product.part.tensor, np.array(product.weight_rows))
            own = x[rows]
            if plan.arithmetic == "int8":  # its runs of 32 follow the format's order
                weights, reordered, _ = factored(weights)
                own = reordered(own)
            own = as_torch(prepare_x(own, plan), precision)
            weights = as_torch(qref.dequantize(weights, weight_dtype(plan)), precision)
            out[rows, columns.start : columns.stop] = own @ weights.T
        if "bias" in options:
            out += as_torch(options["bias"], precision)
        return out.numpy().reshape(plan.shape)

    return kernel


def rounded_activations(x, plan):
    if plan.arithmetic != "int8":
        return cast(x, plan.compute_dtype) if plan.arithmetic != "ieee" else x
    blocks = x.astype(np.float64).reshape(-1, 32)
    step = np.abs(blocks).max(axis=1, keepdims=True) / 127
    codes = np.floor(blocks / np.where(step == 0, 1, step) + 0.5)  # ties go up, unlike ours
    return (codes * step).reshape(x.shape)


float64_matmul = in_torch(torch.float64)
float32_total = in_torch(torch.float32, rounded_activations, lambda plan: plan.compute_dtype)


def third_party(x, w, **options):
    return cast(float32_total(x, w, **options), options.get("dtype", x.dtype))


def has_finite_weights(w):
    return np.isfinite(qref.dequantize(w, np.float16)).all()


def test_a_bias_of_none_is_no_bias():
    (case,) = select_cases("matmul/q4_k/ieee/few-rows")
    call = Call(case.build().inputs, {"arithmetic": "ieee"})
    assert_same_bytes(case.bounds(call.having(bias=None))[0].radius, case.bounds(call)[0].radius)


@pytest.mark.parametrize(
    "pattern",
    [
        *("matmul/q4_k", "matmul/f16", "matmul/q8_0/int8", "matmul/*/*/few-rows"),
        *("matmul/f32", "matmul/bf16", "matmul/ggml.mxfp4/int8"),
    ],
)
def test_the_reference_and_torch_are_within_the_bound(pattern):
    for case in select_cases(pattern, large=False):
        trial = Trial.of(case)
        assert trial.run(third_party, False, []).verdict != Verdict.FAIL, case.id
        if case.bounds:
            (expected,), (bound,) = trial.expected, trial.bounds
            finite = np.isfinite(expected)
            error = expected[finite].astype(np.float64) - trial.call.to(float64_matmul)[finite]
            assert (np.abs(error) <= bound.radius[finite]).all(), case.id
            x, w = trial.call.inputs.values()
            assert finite.all() or not (np.isfinite(x).all() and has_finite_weights(w)), case.id


def test_order_proof_cases_have_one_answer():
    for case in select_cases("matmul"):
        if case.bounds is None:
            call = case.build()
            exact = cast(call.to(float64_matmul), call.options["dtype"])
            assert_same_bytes(call.to(qref.matmul), exact + exact.dtype.type(0))
            assert (exact != 0).mean() > 0.5, case.id


def last_set_bit(values):
    """The largest power of two of which all `values` are multiples."""
    whole = int(np.bitwise_or.reduce(np.abs(values.ravel() * 2.0**20).astype(np.int64)))
    return (whole & -whole) * 2.0**-20


def test_no_partial_sum_of_an_order_proof_case_can_round():
    for case in select_cases("matmul"):
        if case.bounds is None:
            x, w = case.build().inputs.values()
            x, terms = x.astype(np.float64), [qref.dequantize(w, np.float32).astype(np.float64)]
            if getattr(w.format, "has_offsets", False):  # a kernel may sum the offsets apart
                offsets = w.format.scaled_codes(w.parts["data"]).offsets
                offsets = offsets.repeat(w.format.group_size).reshape(w.shape)
                terms = [terms[0] - offsets, offsets]
            unit = last_set_bit(x) * last_set_bit(np.stack(terms))
            assert (np.abs(x) @ sum(map(np.abs, terms)).T).max() < 2**24 * unit, case.id


@pytest.mark.parametrize(
    ("pattern", "spoil"),
    [
        ("matmul/q4_k/ieee/few-rows", lambda x: cast(cast(x, "bfloat16"), x.dtype)),
        ("matmul/f16/sm90/few-rows", lambda x: cast(cast(x, "bfloat16"), x.dtype)),
        ("matmul/f16/sm90/tiny-float16", lambda x: x * (np.abs(x) >= 2.0**-14)),
        ("matmul/q8_0/int8/few-rows", lambda x: x * (np.arange(256) < 224)),
        ("matmul/q8_0/int8/order-proof", lambda x: x * (np.arange(512) != 511)),
    ],
    ids=["ieee in bfloat16", "sm90 in bfloat16", "flushed", "a block lost", "one term lost"],
)
def test_less_than_the_declared_precision_fails(pattern, spoil):
    assert not qref.check(lambda x, w, **options: third_party(spoil(x), w, **options), pattern).ok


@pytest.mark.parametrize("name", ["sm75", "sm80", "sm90", "sm100"])
def test_an_accumulator_of_20_bits_fails(name):
    narrow = replace(TENSOR_CORES[name], fraction_bits=20, result_bits=20)

    def kernel(x, w, *, arithmetic, **options):
        return qref.matmul(x, w, arithmetic=narrow, **options)

    assert not qref.check(kernel, f"matmul/f16/{name}/small-terms").ok


def test_the_int8_edges_are_reached():
    x = select_cases("matmul/q8_0/int8/tiny-scales")[0].build().inputs["x"]
    quotients = np.rint(x / quantize_activations(x)[1].repeat(32, axis=1))
    assert (quotients.min(), quotients.max()) == (-128, 128)

    x = select_cases("matmul/ggml.mxfp4/int8/zero-scales")[0].build().inputs["x"]
    assert not quantize_activations(x)[1][:, 0].any()
    assert x[:, :32].any(axis=1).tolist() == [False, True]


CAUGHT_BY = {
    "fused-rows-mixed-types": ["iq3_s/ieee/fused", "q4_k/int8/fused", "f16/sm90/fused"],
    "k-tail-unbounded": ["f16/ieee/ragged-k", "f16/sm90/ragged-k-many-rows"],
    "int16-pair-saturation": ["iq4_*/int8/full-scale"],
    "q8_1-sum-overflows": ["*/int8/large-block-sum"],
    "f16-accumulator": ["*/*/large-total"],
    "tf32-operands": ["*/ieee/float32-bits*"],
    "grid-floor-division": ["q4_k/*/columns-96"],
    "smem-over-limit-silent": ["q4_k/*/whole-tiles", "q4_k/ieee/many-rows"],
}


@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda mistake: mistake.name)
def test_each_mistake_is_caught_and_named(mistake):
    for pattern in CAUGHT_BY[mistake.name]:
        report = qref.check(mistake.kernels["matmul"], f"matmul/{pattern}")
        assert all(result.mistake is mistake for result in report.results), pattern
        assert mistake.name in str(report)


@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda mistake: mistake.name)
def test_a_mistake_can_be_tried_on_any_kind_of_call(mistake):
    names = ["no-*", "vector", "strided-rows", "fused", "batched", "all-float32"]
    patterns = [f"matmul/{kind}/{name}" for kind in ("f16/sm90", "q4_k/int8") for name in names]
    for case in select_cases(*patterns, "matmul/f16/ieee/plain-array", "matmul/iq4_nl/int8"):
        if mistake.applies_to(case):
            call = case.build()
            wrong, right = call.to(mistake.kernels["matmul"]), call.to(qref.matmul)
            assert (wrong.shape, wrong.dtype) == (right.shape, right.dtype), case.id


def test_the_search_for_a_mistake_is_bounded(monkeypatch):
    tried = []

    def counted(x, w, **options):
        tried.append(x.shape)
        return qref.matmul(x, w, **options)

    def doubled(x, w, **options):
        return np.asarray(qref.matmul(x, w, **options) * 2)

    monkeypatch.setitem(MISTAKES[-1].kernels, "matmul", counted)
    report = qref.check(doubled, "matmul/q4_k/ieee/rows-*")
    assert (report.counts[Verdict.FAIL], len(tried)) == (9, 4)


def test_an_unknown_mistake_is_traced_to_its_weight():
    def kernel(x, w, **options):
        out = qref.matmul(x, w, **options)
        out[1, 11] += 1000
        return out

    text = " ".join(str(qref.check(kernel, "matmul/q6_k/ieee/fused")).split())
    assert "row 1 of x and row 2 of the q4_k weight" in text


def test_the_parts_of_a_fused_weight_count_as_inputs():
    (case,) = select_cases("matmul/q4_k/ieee/fused")
    assert set(case.build().arrays()) == {"x", "w.0.data", "w.1.data", "bias"}


def test_saturation_on_one_pair_of_products():
    block = np.array([0x00, 0x3C, *[0xFF] * 16], np.uint8)  # a scale of 1, and weights of 113
    x, w = np.zeros((1, 32), np.float32), qref.QTensor("iq4_nl", (1, 32), {"data": block})
    x[0, :2] = 127
    (mistake,) = (mistake for mistake in MISTAKES if mistake.name == "int16-pair-saturation")
    assert qref.matmul(x, w, arithmetic="int8") == 28702
    assert mistake.kernels["matmul"](x, w, arithmetic="int8") == 255


def test_inputs_and_answers_are_those_of_the_manifest():
    # `qref conform` checks every format. Here it is one of each kind.
    cases = select_cases("matmul/q8_0", "matmul/q2_k", "matmul/nvfp4", "matmul/i64", large=False)
    assert manifest.mismatches(cases) == {}
