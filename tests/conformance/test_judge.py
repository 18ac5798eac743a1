"""The judge can fail, forgives only what the spec says, and survives any kernel."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import qref
from qref.conformance import Verdict
from qref.conformance.case import Bound, Call, Case, Mistake, Operation
from qref.conformance.diagnosis.trial import Trial
from qref.conformance.judge import judge
from qref.conformance.running.suite import run_cases
from qref.numerics import FLOATS, bits_of, quiet_nan

Q8 = "dequantize/q8_0/float32"


def check(kernel, pattern=Q8, **options):
    return qref.check(kernel, pattern, large=False, **options)


@pytest.mark.parametrize("dtype", [*FLOATS, np.dtype(np.int32)], ids=str)
def test_any_one_flipped_bit_fails(dtype):
    expected = np.array([3, -7, 11], dtype)
    assert judge(expected.copy(), expected).verdict == Verdict.EXACT
    for bit in range(8 * dtype.itemsize):
        actual = expected.copy()
        bits_of(actual)[1] ^= 1 << bit
        verdict, wrong = judge(actual, expected)
        assert (verdict, wrong.tolist()) == (Verdict.FAIL, [False, True, False])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_nans_and_zeros(dtype):
    def verdicts(actual, expected):
        pair = np.array([actual], dtype), np.array([expected], dtype)
        return judge(*pair).verdict, judge(*pair, strict=True).verdict

    nan = quiet_nan(dtype)
    assert verdicts((bits_of(nan) + 1).view(dtype), nan) == (Verdict.EXACT, Verdict.FAIL)
    assert verdicts(-0.0, 0.0) == (Verdict.WITHIN_BOUND, Verdict.FAIL)
    for pair in [(nan, 1), (1, nan), (np.inf, nan), (-np.inf, np.inf)]:
        assert verdicts(*pair) == (Verdict.FAIL, Verdict.FAIL)


def test_a_bound_holds_for_each_element():
    expected = np.ones(4, np.float32)
    bound = Bound(np.ones(4), np.array([0.5, 0.25, 0.5, 0]))
    inside, outside = np.float32([1.5, 0.75, 1, 1]), np.float32([1.5, 1.5, np.nan, 1])
    assert judge(inside, expected, bound).verdict == Verdict.WITHIN_BOUND
    assert judge(inside, expected, bound, strict=True).verdict == Verdict.FAIL
    assert judge(outside, expected, bound).wrong.tolist() == [False, True, True, False]


def test_an_infinity_is_within_a_bound_that_reaches_overflow():
    expected, actual = np.float16([65504] * 3), np.float16([np.inf, np.inf, -np.inf])
    bound = Bound(np.full(3, 65510.0), np.array([10, 9.9, 10]))
    assert judge(actual, expected, bound).wrong.tolist() == [False, True, True]


def test_an_infinite_radius_takes_anything_and_nan_only_the_reference():
    expected, actual = np.float32([1, 1, 1]), np.float32([np.nan, 2, 1])
    bound = Bound(np.full(3, 2.0), np.array([np.inf, np.nan, np.nan]))
    assert judge(actual, expected, bound).wrong.tolist() == [False, True, False]


def scaled_and_largest(x, *, factor):
    return x * np.float32(factor), x.argmax(axis=1)


TWO_OUTPUTS = Case(
    Operation("scale", scaled_and_largest),
    *("toy", "float32", "ramp", "A ramp."),
    make=lambda _: Call({"x": np.float32([[1, 2, 4], [9, 8, 7]])}, {"factor": 3}),
    bounds=lambda call: [Bound(3.0 * call.inputs["x"].astype(float), np.float64(0.01)), None],
)


def test_an_operation_with_options_bounds_and_two_outputs():
    def report(change):
        def kernel(x, *, factor):
            return change(*scaled_and_largest(x, factor=factor))

        return run_cases(kernel, [TWO_OUTPUTS], "toy")

    assert report(lambda y, at: (y, at)).counts[Verdict.EXACT] == 1
    assert report(lambda y, at: (y + 0.005, at)).counts[Verdict.WITHIN_BOUND] == 1
    assert not report(lambda y, at: (y + 0.02, at)).ok
    assert "of output 1, first at [0]" in str(report(lambda y, at: (y + 0.005, at - 1)))
    assert "a tuple of 2 arrays" in str(report(lambda y, at: y))


def test_a_mistake_is_recognised_through_rounding_noise():
    def unscaled(x, *, factor):
        return scaled_and_largest(x, factor=1)

    mistake = Mistake("unscaled", "", "", "", "", ("toy",), {"scale": unscaled})
    # The kernel and the catalogued mistake may each be a radius, 0.01, from their true value.
    for noise, named in ((0.019, mistake), (0.021, None)):

        def kernel(x, factor, noise=noise):
            return x + noise, x.argmax(axis=1)

        assert Trial.of(TWO_OUTPUTS).run(kernel, False, [mistake]).mistake is named


def test_a_mistake_of_another_shape_is_passed_over():
    def transposed(x, *, factor):
        return scaled_and_largest(x.T, factor=factor)

    def kernel(x, *, factor):
        return scaled_and_largest(x, factor=1)

    mistake = Mistake("transposed", "", "", "", "", ("toy",), {"scale": transposed})
    result = Trial.of(TWO_OUTPUTS).run(kernel, False, [mistake])
    assert (result.verdict, result.mistake) == (Verdict.FAIL, None)


def test_the_reference_passes_strictly():
    report = qref.check(qref, "dequantize/q4_k", "gather/i64", strict=True)
    assert report.ok and report and report.counts[Verdict.EXACT] == len(report.results)


def raises(w, dtype):
    raise ValueError(f"\x1b[2Jno\n{w.shape}")


def mutates(w, dtype):
    out = qref.dequantize(w, dtype)
    w.parts["data"][:] = 0
    return out


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (raises, r"raised ValueError('\x1b[2Jno\n(1, 32)') at test_judge.py:"),
        (lambda w: None, "raised TypeError"),
        (lambda w, dtype: sys.exit(3), "raised SystemExit(3)"),
        (lambda w, dtype: None, "returned None, not an array"),
        (lambda w, dtype: [0.0], "returned a list, not an array"),
        (lambda w, dtype: qref.dequantize(w).ravel(), "shape [32], and should have [1, 32]"),
        (lambda w, dtype: np.zeros(w.shape), "dtype float64, and should have float32"),
        (mutates, "changed its input w.data"),
    ],
)
def test_a_misbehaving_kernel_fails_and_the_run_goes_on(kernel, message):
    report = check(kernel)
    assert not report.ok and not report
    assert len(report.results) == len(check(qref.dequantize).results)
    (finding,) = report.findings
    assert message in finding.lead.message
    assert "\x1b" not in str(report)
    assert json.loads(json.dumps(report.to_json()))["results"][0]["verdict"] == "fail"


def test_changed_ids_are_noticed():
    def kernel(w, ids, dtype):
        out = qref.gather(w, ids, dtype)
        ids += 1
        return out

    assert "changed its input ids" in str(check(kernel, "gather/q8_0"))


@pytest.mark.parametrize("refusal", [qref.UnsupportedError("float32 only"), NotImplementedError()])
def test_unsupported_is_neither_a_pass_nor_a_failure(refusal):
    def kernel(w, dtype):
        if dtype != np.float32:
            raise refusal
        return qref.dequantize(w, dtype)

    partly = check(kernel, "dequantize/q8_0")
    assert partly.ok
    assert partly.counts[Verdict.UNSUPPORTED] == 2 * partly.counts[Verdict.EXACT]
    wholly = check(kernel, "dequantize/q8_0/float16")
    assert not wholly.ok and "NOTHING JUDGED" in str(wholly)


def test_a_module_may_lack_an_operation():
    report = check(SimpleNamespace(dequantize=qref.dequantize), "[dg]*/q8_0")
    assert report.ok and "no function called gather" in str(report)


def test_bad_arguments():
    with pytest.raises(qref.QrefError, match=r"cannot do dequantize.*gather"):
        qref.check(qref.dequantize, "*/q4_k")
    with pytest.raises(qref.QrefError, match="a kernel is a function"):
        qref.check("cuda", "dequantize")
    with pytest.raises(qref.QrefError, match="only large cases"):
        check(qref.dequantize, f"{Q8}/many-rows")


def test_torch_outputs():
    import torch

    def kernel(w, dtype):
        return torch.from_numpy(qref.dequantize(w)).to(getattr(torch, dtype.name))

    def strided_with_a_gradient(w, dtype):
        return torch.stack([kernel(w, dtype).requires_grad_()] * 2, dim=-1)[..., 0]

    assert check(kernel, "dequantize/q8_0").ok
    assert check(strided_with_a_gradient, "dequantize/q8_0").ok
    assert "has dtype bfloat16" in str(check(lambda w, dtype: kernel(w, dtype).bfloat16()))
    assert "NumPy cannot take" in str(check(lambda w, dtype: kernel(w, dtype).to("meta")))
