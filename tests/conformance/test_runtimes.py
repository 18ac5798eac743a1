"""The adapters, each on a sample of what the scoreboard gives it."""

import importlib
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

import qref
from qref.conformance import Verdict
from qref.conformance.runtimes import hidden, load_runtime

PYPROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
EXTRAS = PYPROJECT["project"]["optional-dependencies"]

# One case or more for each operation. None of them depends on the processor.
SAMPLES = {
    "torch": """
        dequantize/f8_e4m3/bfloat16/ragged quantize/bf16/unweighted/near-ties
        matmul/f16/ieee/few-rows norm/layer/float16/ordinary glu/silu/bfloat16/ordinary
        attention/grouped/ieee/window-1 attention/plain/ieee/prefill""",
    "transformers": """
        dequantize/q4_k/float32/ragged dequantize/fp8-128x128/bfloat16/three-axes
        dequantize/ocp.mxfp4/bfloat16/groups quantize/fp8-128x128/transformers/ordinary
        rope/yarn/float32/ordinary rope/gemma3-global/bfloat16/ordinary norm/llama/float16/ordinary
        glu/gpt-oss/bfloat16/ordinary glu/silu/float32/ordinary softcap/stepwise/float16/ordinary
        route/gpt-oss/float32/masked attention/sinks/ieee/decode experts/f16/ieee/ordinary""",
    "bitsandbytes": """
        dequantize/bnb-nf4-dq/bfloat16/three-axes dequantize/bnb_int8/float32/groups
        quantize/bnb-nf4/bitsandbytes/ties quantize/bnb_int8/bitsandbytes/ordinary
        matmul/bnb-nf4/ieee/one-row""",
    "compressed_tensors": """
        dequantize/ct.nvfp4/bfloat16/groups dequantize/ct.lut-1x32/bfloat16/groups
        dequantize/ct.packed-4bit-g128/bfloat16/three-axes
        quantize/ct.int8-1x64-f32-zp/*/ordinary quantize/ocp.mxfp4/compressed-tensors/ties""",
    "torchao": """
        dequantize/ocp.mxfp4-swizzled-poszero/float32/groups
        dequantize/fp8-128x128/float32/three-axes
        quantize/ocp.mxfp4-swizzled-poszero/torchao-even/ragged""",
    "mlx": """
        dequantize/ocp.mxfp4/bfloat16/groups quantize/mlx-3bit-g32/mlx/ties
        matmul/mlx-4bit-bf16/ieee/few-rows rope/linear/float32/ordinary norm/llama/float32/ordinary
        attention/sinks/ieee/decode""",
    "tinygrad": "dequantize/q4_k/float32/ragged norm/llama/float32/ordinary",
}


NEEDS_CLANG = pytest.mark.skipif(not shutil.which("clang"), reason="tinygrad needs clang")
MARKS = {"tinygrad": [pytest.mark.slow, NEEDS_CLANG], "transformers": [pytest.mark.slow]}
RUNTIMES = [pytest.param(name, marks=MARKS.get(name, [])) for name in SAMPLES]


@pytest.mark.parametrize("name", RUNTIMES)
def test_a_sample_passes(name):
    report = qref.check(load_runtime(name), *SAMPLES[name].split())
    assert report.ok and not report.counts[Verdict.UNSUPPORTED], str(report)


@pytest.mark.parametrize("name", RUNTIMES)
def test_what_a_runtime_lacks_is_unsupported_and_never_a_failure(name):
    patterns = ("dequantize/exl2-4b128/float32/one-block", "quantize/awq-g128/*/zeros")
    others = ("rope/ntk/float32/first", "glu/xielu/float32/ordinary", "matmul/q4_0/int8/few-rows")
    report = qref.check(load_runtime(name), *patterns, *others, "dequantize/kv.e4m3/float32")
    assert {result.verdict for result in report.results} == {Verdict.UNSUPPORTED}, str(report)
    assert all(result.message for result in report.results)


@pytest.mark.parametrize("name", ["gguf", *SAMPLES])
def test_the_extra_that_a_missing_runtime_asks_for_installs_it(name, monkeypatch):
    def missing(module):
        raise ModuleNotFoundError(name=module.rpartition(".")[2])

    extra = name.replace("_", "-")
    with monkeypatch.context() as patch, pytest.raises(qref.UnsupportedError) as refusal:
        patch.setattr(importlib, "import_module", missing)
        load_runtime(extra)
    assert str(refusal.value) == f"{name} is not installed: pip install 'qref-llm[{extra}]'"
    assert any(requirement.startswith(extra) for requirement in EXTRAS[extra])


def test_a_hidden_package_cannot_be_imported_and_then_comes_back():
    with hidden("tomllib"), pytest.raises(ImportError):
        importlib.import_module("tomllib")
    assert sys.modules["tomllib"] is tomllib
