"""Each mistake in decoding a GGML format does what it says, fails the suite, and is named."""

import numpy as np
import pytest

import qref
from qref.conformance import Verdict
from qref.conformance.mistakes import decoding
from qref.conformance.runtimes import load_runtime
from qref.formats import find_format

MISTAKES = {mistake.name: mistake for mistake in decoding.MISTAKES}


@pytest.mark.parametrize(
    ("name", "operation"),
    [(name, operation) for name, mistake in MISTAKES.items() for operation in mistake.kernels],
)
def test_a_mistake_fails_in_each_subject_and_is_the_only_finding(name, operation):
    mistake = MISTAKES[name]
    patterns = [f"{operation}/{subject}" for subject in mistake.subjects]
    report = qref.check(mistake.kernels[operation], *patterns, large=False)
    (finding,) = report.findings
    assert finding.lead.mistake is mistake
    assert {failure.case.subject for failure in finding.failures} == set(mistake.subjects)
    assert name in str(report) and mistake.source in str(report)


def block(name, **fields):
    """One block of zeros, but for `fields`: a value for all, or {index: value}."""
    format = find_format(name)
    record = np.zeros(1, format.layout)
    for field, values in fields.items():
        for index, value in values.items() if isinstance(values, dict) else [(..., values)]:
            record[field][0, index] = value
    return qref.QTensor(format, (format.block_size,), {"data": record})


# Worked out by hand: (mistake, block, position, right value, wrong value).
@pytest.mark.parametrize(
    ("name", "w", "position", "right", "wrong"),
    [
        ("q4k-centred-codes", block("q4_k", d=1, scales=1), 0, 0, -8),
        ("q4k-nibbles-adjacent", block("q4_k", d=1, scales=1, qs={0: 0x21}), 1, 0, 2),
        ("q4k-scales-sequential", block("q4_k", d=1, scales={0: 0x41, 8: 2}, qs=17), 128, 18, 0),
        ("q4k-scales-sequential", block("q4_k", d=1, scales={1: 0x50}, qs=17), 32, 16, 5),
        ("q5-adjacent-order", block("q5_0", d=1, qs={0: 0x21}, qh={2: 1}), 16, 2, 0),
        ("q6k-high-bits-lane", block("q6_k", d=1, scales=1, qh={16: 0xE4}), 112, 16, -32),
        ("mxfp4-nibbles-adjacent", block("mxfp4", e=127, qs={0: 0x72}), 1, 0, 6),
        ("mxfp4-half-magnitude", block("mxfp4", e=127, qs=7), 0, 6, 3),
        ("f16-subnormal-scale-zeroed", block("q8_0", d=2**-16, qs=3), 0, 3 * 2**-16, 0),
    ],
)
def test_a_mistake_does_what_it_says(name, w, position, right, wrong):
    assert qref.dequantize(w)[position] == right
    assert MISTAKES[name].kernels["dequantize"](w, np.float32)[position] == wrong


def test_a_transpose_takes_scales_from_the_other_row():
    blocks = np.ones(2, find_format("q8_0").layout)
    blocks["d"][1] = 16
    w = qref.QTensor("q8_0", (2, 32), {"data": blocks})
    wrong = MISTAKES["transpose-leaves-block-scales"].kernels["dequantize"](w, np.float32)
    assert wrong.tolist() == [[1] * 16 + [16] * 16] * 2


def test_two_bugs_are_two_findings():
    def kernel(w, dtype):
        w.parts["data"].max()  # raises for an empty tensor
        return MISTAKES["q4k-centred-codes"].kernels["dequantize"](w, dtype)

    first, second = qref.check(kernel, "dequantize/q4_k", large=False).findings
    assert first.lead.mistake.name == "q4k-centred-codes"
    assert (second.lead.problem, second.lead.case.name) == ("raised", "no-rows")


def test_strictness_alone_accuses_of_no_mistake():
    def positive_zeros(w, dtype):
        return qref.dequantize(w, dtype) + dtype.type(0)

    assert qref.check(positive_zeros, "dequantize/q6_k", large=False).ok
    report = qref.check(positive_zeros, "dequantize/q6_k", large=False, strict=True)
    assert not report.ok and not any(result.mistake for result in report.results)


def test_the_gguf_package_is_accused_of_nothing():
    adapter = load_runtime("gguf")
    report = qref.check(adapter, "dequantize/*/float32", large=False)
    assert report.ok, str(report)
    judged = {result.case.subject for result in report.results if result.verdict == Verdict.EXACT}
    assert len(judged) >= 26 and "q8_k" not in judged
    assert qref.check(adapter, "dequantize/q4_1", "dequantize/q4_k").ok
