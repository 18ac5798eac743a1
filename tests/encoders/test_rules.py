"""The rules outside GGUF: recorded bytes and refusals. tests/formats has the live producers."""

import json

import numpy as np
import pytest
from oracles.encoder_vectors import RECORDED, digest, matrix, suite_inputs

import qref
from qref.conformance import Verdict

DIGESTS = json.loads(RECORDED.read_text("utf-8"))["digests"]


@pytest.mark.parametrize("name", DIGESTS)
def test_the_bytes_recorded_from_modelopt_autogptq_and_autoawq(name):
    format, rule, *dtype = name.split()
    ours = {}
    for recipe in DIGESTS[name]:
        w = qref.quantize(matrix(recipe), format, rule=rule)
        ours[recipe] = digest(qref.dequantize(w, *dtype)) if dtype else digest(*w.parts.values())
    assert ours == DIGESTS[name]


def test_the_suites_cases_have_the_bytes_of_their_producers():
    ours = {
        case.id: digest(*qref.quantize(x, case.subject, rule=case.variant).parts.values())
        for case, x in suite_inputs()
    }
    assert ours == json.loads(RECORDED.read_text("utf-8"))["cases"]


def test_a_quantizer_that_follows_another_rule_is_told_which():
    def kernel(x, format, rule):
        return qref.quantize(x, format, rule="torchao-rceil")

    assert qref.check(kernel, "quantize/ocp.mxfp4/torchao-rceil").ok
    report = qref.check(kernel, "quantize/ocp.mxfp4/ocp")
    assert Verdict.FAIL in {result.verdict for result in report.results}
    assert "the rule 'torchao-rceil'" in str(report)


@pytest.mark.parametrize(
    ("x", "format", "rule", "cause"),
    [
        (1, "ocp.mxint8", "modelopt", "no rule 'modelopt': the choices are ocp$"),
        (1, "q8_0", "ocp", "the choices are ggml"),
        (1, "ct.lut", None, "has no encoder"),
        (1, "exl2-4b32", None, "use qref.quantize_calibrated"),
        (0, "modelopt.nvfp4", "torchao", "vanishes or overflows"),
        (1e-37, "fp8", "transformers", "peak is 1e-37 vanishes"),
        (3.3e38, "ocp.mxfp4", "compressed-tensors", "up to infinity"),
        (1e9, "awq-g32", None, "vanishes or overflows"),
        (1, "gptq-4bit", "autogptq-asymmetric", "cannot hold the zero 0"),
    ],
)
def test_what_cannot_be_encoded(x, format, rule, cause):
    with pytest.raises(qref.QrefError, match=cause):
        qref.quantize(np.full((8, 64), x, np.float32), format, rule=rule)


def test_an_importance_that_would_be_ignored_is_refused():
    with pytest.raises(qref.QrefError, match="importance is for GGML types"):
        qref.quantize(np.ones((8, 64), np.float32), "gptq-4bit", np.ones(64, np.float32))
