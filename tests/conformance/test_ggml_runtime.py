"""The adapters for ggml. The CUDA one shares its graphs with the CPU one, which runs here."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from oracles import ggml

import qref
from qref.conformance import Verdict, select_cases
from qref.conformance.reports.known_failures import read_known_failures
from qref.conformance.runtimes import load_runtime
from qref.conformance.runtimes._ggml.library import FOLDER_VARIABLE, installed

SCOREBOARD = Path(__file__).parents[2] / "scoreboard"

# Each way in which the adapter builds a graph.
SAMPLE = """
    dequantize/q4_k/bfloat16/ragged dequantize/q4_k/float32/no-rows gather/iq3_s/float16/two-axes
    quantize/q4_k/weighted/three-axes quantize/kv.ggml/iq4_nl/ordinary
    matmul/q4_k/int8/fused matmul/q8_0/int8/batched matmul/q6_k/int8/order-proof
    matmul/f16/ieee/all-float16 experts/q8_0/int8/order-proof experts/q4_k/int8/gpt-oss
    experts/f16/ieee/ordinary rope/yarn*/float32/ordinary rope/llama3/float32/ordinary
    rope/longrope/float32/past-context rope/proportional/float32/ordinary
    rope/ntk-alpha/float32/ordinary rope/partial-trailing/float16/ordinary
    rope/reversed/float32/ordinary rope/sectioned/float32/ordinary norm/*/float32/ordinary
    add_norm/*rounded/float16/ordinary glu/limited*/bfloat16/ordinary glu/gpt-oss/float32/ordinary
    glu/softcapped/float32/ordinary glu/xielu/float32/ordinary softcap/once/float32/ordinary
    scale/*/bfloat16/ordinary route/deepseek-v3/float32/ordinary route/hashed/float32/ordinary
    route/gemma4/float32/ordinary route/gpt-oss/float32/ordinary route/softcapped/float32/ordinary
    attention/grouped/ieee/ragged attention/sinks/ieee/decode attention/softcap/ieee/extend
    attention/float32/ieee/sums-overflow
"""

# Without its guard, each of these would end the process or be judged in another precision.
DECLINED = """
    dequantize/q8_k/float32/one-block dequantize/q8_1/float32/one-block
    dequantize/ik.q6_0/float32/one-block dequantize/i8/float32/ragged
    dequantize/i32/bfloat16/ragged dequantize/kv.e4m3/float32/ragged matmul/q4_k/int8/no-k
    matmul/q4_k/ieee/few-rows matmul/bf16/ieee/few-rows matmul/i32/ieee/few-rows
    attention/q8_0-q4_0/ieee/decode attention/plain/sm90/prefill rope/dynamic/float32/first
    norm/llama/float32/no-columns route/deepseek-v2/float32/ordinary glu/sparse/float32/ordinary
"""

# Building the CPU backend takes two minutes, which only the slow tests can spare.
once_built = pytest.mark.skipif(not ggml.path_of("cpu").exists(), reason="make test-slow builds it")
either = pytest.mark.parametrize(
    "tier", [pytest.param("quick", marks=once_built), pytest.param("slow", marks=pytest.mark.slow)]
)


@pytest.fixture(autouse=True)
def afresh():
    installed.cache_clear()


@pytest.fixture
def adapter(monkeypatch):
    monkeypatch.setenv(FOLDER_VARIABLE, str(ggml.folder("cpu")))
    return load_runtime("ggml")


@pytest.mark.parametrize("name", ["ggml", "ggml-cuda"])
def test_missing_libraries_are_named(name, monkeypatch, tmp_path):
    monkeypatch.delenv(FOLDER_VARIABLE, raising=False)
    with pytest.raises(qref.UnsupportedError, match="set QREF_GGML to the folder"):
        load_runtime(name).version()
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    with pytest.raises(qref.UnsupportedError, match=r"libggml-base\.so: cannot open"):
        load_runtime(name).version()


@either
def test_a_sample_passes(adapter, tier):
    report = qref.check(adapter, *SAMPLE.split())
    assert report.ok and not report.counts[Verdict.UNSUPPORTED], str(report)


@either
def test_what_it_lacks_is_declined(adapter, tier):
    for case in select_cases(*DECLINED.split()):
        with pytest.raises(qref.UnsupportedError):
            case.build().to(getattr(adapter, case.operation.name))


@pytest.mark.slow
def test_the_known_failures_are_just_those_that_fail(adapter):
    patterns = (
        "matmul/q[48]_[01k]/int8 experts/q[28]_[0k]/int8 quantize/kv.ggml/q8_0 rope/interleaved"
    )
    others = "glu/*/float32/awkward attention/float32/ieee/*-extend norm/l2-floor"
    report = qref.check(adapter, *patterns.split(), *others.split(), large=False)
    known = read_known_failures(SCOREBOARD / "known-failures" / "ggml.txt")
    ran = [result for result in report.results if result.verdict != Verdict.UNSUPPORTED]
    failed = {result.case.id for result in ran if result.verdict == Verdict.FAIL}
    assert failed == {result.case.id for result in ran} & known.listed.keys() != set()
    accused = {result.mistake.name for result in ran if result.mistake}
    assert accused == {"q8_1-sum-overflows", "masked-values-times-nan"}


@pytest.mark.slow
@pytest.mark.parametrize(("format", "block", "scale"), [("q8_0", 32, "f2"), ("q4_k", 256, "f4")])
def test_its_activations_differ_from_int8_only_as_the_scoreboard_says(
    adapter, format, block, scale
):
    x, w = select_cases(f"matmul/{format}/int8/few-rows")[0].build().inputs.values()
    blocks = np.ldexp(x.astype(np.float32), -12).reshape(-1, block) * np.float32(1.1)
    steps = np.abs(blocks).max(axis=1, keepdims=True) / np.float32(127)
    rounded = (np.rint(blocks / steps) * steps.astype(scale).astype(float)).reshape(x.shape)
    expected = rounded @ qref.dequantize(w).T
    got = adapter.matmul(blocks.reshape(x.shape), w, arithmetic="int8")
    assert np.abs(got - expected).max() < 256 * 2**-24 * np.abs(expected).max()


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted(SCOREBOARD.glob("reproducers/ggml_*.py")), ids=lambda p: p.stem
)
def test_each_cause_is_still_there(adapter, path):
    run = subprocess.run([sys.executable, path], capture_output=True, text=True, check=False)
    assert run.returncode == (77 if path.stem.startswith("ggml_cuda") else 0), run.stderr
