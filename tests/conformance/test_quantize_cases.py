"""Real encoders pass the `quantize` cases, with or without fused arithmetic; wrong ones fail."""

from pathlib import Path

import numpy as np
import pytest
from oracles import ggml

import qref
from qref.conformance import Verdict, manifest, select_cases
from qref.conformance.cases.quantize import packed
from qref.conformance.mistakes.quantize import MISTAKES
from qref.conformance.runtimes import load_runtime
from qref.encoders.ggml import ENCODERS
from qref.formats import find_format

GGML = [f"quantize/{name}" for name in (*ENCODERS, "f16", "bf16", "f8_e4m3")]


def in_c(fused):
    def kernel(x, format, importance=None):
        if importance is not None and importance.ndim > 1:
            pairs = zip(x, importance, strict=True)
            return np.vstack([kernel(matrix, format, vector) for matrix, vector in pairs])
        return ggml.quantize(x, find_format(format), importance, fused)

    return kernel


@pytest.mark.slow
def test_ggml_gives_the_answers_of_the_manifest(monkeypatch):
    monkeypatch.setattr(
        "qref.conformance.cases.quantize.quantize",
        lambda x, name, importance: qref.QTensor(
            name, x.shape, {"data": in_c(fused=False)(x, name, importance)}
        ),
    )
    assert manifest.mismatches(select_cases(*GGML)) == {}


def test_the_reference_gives_them_too():
    assert manifest.mismatches(select_cases(*GGML)) == {}


@pytest.mark.slow
def test_ggml_with_fused_arithmetic_is_within_bound():
    if " fma " not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this processor is not an x86 with FMA")
    # Left out: the types whose tables take ggml 10 seconds or more to build a second time.
    patterns = [f"quantize/{name}" for name in ("q*", "tq*", "ggml.*", "iq[34]*", "iq2_xxs")]
    report = qref.check(in_c(fused=True), *patterns, large=False)
    assert report.ok, str(report)
    differing = {each.case.subject for each in report.results if each.verdict != Verdict.EXACT}
    assert differing >= {"q4_0", "q8_k", "q2_k", "q4_k", "q5_k"}
    assert not qref.check(in_c(fused=True), "quantize/q5_k/*/bfloat16", strict=True).ok


def test_the_gguf_package_passes():
    report = qref.check(load_runtime("gguf"), "quantize/*/unweighted", large=False)
    assert report.ok, str(report)
    assert (
        len({each.case.subject for each in report.results if each.verdict == Verdict.EXACT}) >= 10
    )


def test_a_kernel_may_return_a_qtensor():
    assert qref.check(qref, "quantize/q4_0", strict=True).ok


@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda mistake: mistake.name)
def test_a_mistake_fails_in_each_subject_and_is_the_only_finding(mistake):
    patterns = [f"quantize/{subject}" for subject in mistake.subjects]
    (finding,) = qref.check(mistake.kernels["quantize"], *patterns, large=False).findings
    assert finding.lead.mistake is mistake
    assert {failure.case.subject for failure in finding.failures} == set(mistake.subjects)


@pytest.mark.parametrize("name", ["q4_1", "q2_k", "q4_k", "q6_k", "iq4_nl", "iq3_s"])
def test_ignoring_the_importance_fails_and_is_named(name):
    def kernel(x, format, importance):
        return packed(x, format)

    (finding,) = qref.check(kernel, f"quantize/{name}/weighted").findings
    assert "no importance matrix" in finding.lead.convention


@pytest.mark.parametrize(
    ("name", "field"), [("q4_k", "scales"), ("q5_0", "qh"), ("iq2_s", "signs"), ("q8_k", "bsums")]
)
def test_one_bad_block_among_good_ones_fails_and_is_found(name, field):
    def kernel(x, format):
        data = packed(x, format)
        find_format(format).parse(data[5])[field][1] ^= 0x55
        return data

    report = qref.check(kernel, f"quantize/{name}/unweighted/ordinary")
    assert not report.ok
    assert f"of block 1 of row 5, in the field {field}" in " ".join(str(report).split())


def test_a_one_pass_code_may_be_off_by_one_only_at_a_tie():
    def kernel(x, format):
        data = packed(x, format)
        data[0, 2:18] ^= 1
        return data

    assert not qref.check(kernel, "quantize/q4_0/unweighted/ordinary").ok


def test_a_wrong_byte_is_placed_in_a_row_that_has_a_header():
    for byte, place in ((0, "byte 0 of the header of row 0"), (9, "byte 1 of block 0 of row 0")):

        def kernel(x, format, byte=byte):
            data = qref.quantize(x, format).parts["data"]
            data[:, byte] ^= 1
            return data

        assert place in str(qref.check(kernel, "quantize/ik.q8_kv/*/one-block"))
