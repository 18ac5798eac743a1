"""The catalogue as a whole: what it holds, its page, and the mistakes that leave no answer."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.helpers import assert_same_bytes

import qref
from qref.conformance import select_cases
from qref.conformance.catalogue import all_mistakes
from qref.conformance.directory.calls import read_call
from qref.conformance.directory.export import export_case
from qref.conformance.running.suite import run_cases
from qref.conformance.runtimes._torch_arrays import from_torch, to_torch
from qref.formats import layer_formats

ROOT = Path(__file__).parents[2]
MISTAKES = {mistake.name: mistake for mistake in all_mistakes()}

# Those of a survey of runtimes' bug reports. People and stored results refer to them by name.
SURVEYED = """
q4k-centred-codes q4k-nibbles-adjacent q6k-high-bits-lane iq3s-block-short plain-floats-as-bytes
mxfp4-nibbles-adjacent mxfp4-half-magnitude q5-adjacent-order q4k-scales-sequential
f16-subnormal-scale-zeroed gptq-v2-zero-plus-one awq-packed-in-linear-order
nvfp4-global-scale-inverted transpose-leaves-block-scales fused-global-scale-max
fused-rows-mixed-types k-tail-unbounded int16-pair-saturation f16-accumulator
kv-width-not-block-multiple q8_1-sum-overflows fp8-fnuz-read-as-fn kv-scales-ignored
fp8-double-rounding llama3-scaling-ignored linear-factor-not-read rope-pairing-swapped
rope-angles-in-bf16 yarn-mscale-pair-ignored rope-scale-wrong-layers longrope-stale-keys
partial-rotary-ignored norm-offset-missing norm-offset-twice norm-rounds-before-weight
norm-eps-hardcoded norm-squares-in-f16 qk-norm-per-shard mlp-output-f16
depth-and-logit-scale-ignored fused-add-norm-f16 attention-scores-f16 gate-up-joined-across-experts
expert-pool-one-stride routing-table-through-float selection-bias-in-weights
dropped-groups-masked-with-zero group-ranked-by-max topk-renorm-default routed-scale-twice
gate-up-interleave-as-halves small-head-tile-unchecked turing-smem-underestimated
smem-over-limit-silent finite-mask-value routed-pairs-on-grid-z chunk-offset-wrong
grid-floor-division page-offset-wraps unknown-type-returns-buffer masked-values-times-nan
"""


def test_every_surveyed_mistake_is_there_and_all_are_told_in_full():
    assert not set(SURVEYED.split()) - set(MISTAKES)
    for mistake in MISTAKES.values():
        assert all(text.endswith(".") for text in (mistake.wrong, mistake.symptom, mistake.fix))


def test_names_are_unique_and_sources_public():
    assert len({mistake.name for mistake in all_mistakes()}) == len(all_mistakes())
    assert all(mistake.source.startswith("https://") for mistake in all_mistakes())


def test_these_families_of_formats_have_mistakes_of_their_own():
    families = {format.name: format.family for format in layer_formats()}
    own = [each for each in MISTAKES.values() if set(families).issuperset(each.subjects)]
    covered = {families[subject] for mistake in own for subject in mistake.subjects}
    assert covered >= {
        "aqlm", "awq", "awq_gemv", "awq_gemv_fast", "bitnet", "bnb", "bnb_int8", "ct.int8",
        "ct.lut", "ct.nvfp4", "ct.packed", "exl2", "exl3", "fp8", "gptq", "hqq", "marlin",
        "matmulnbits", "mlx", "ocp.mxfp4",
    }  # fmt: skip


def test_explain_tells_a_mistake_in_words_and_in_json(explain):
    mistake = MISTAKES["q8_1-sum-overflows"]
    done = explain("Q8-1-Sum-Overflows")
    told = " ".join(done.out.split())
    assert done.status == 0 and f"Fix {mistake.fix}" in told and f"Seen in {mistake.source}" in told
    for arguments in ((mistake.name, "--json"), ("--json", mistake.name)):
        facts = json.loads(explain(*arguments).out)
        assert facts == {"format_version": 1, "kind": "mistake", **mistake.to_json()}
    assert "Defined in" in explain("aqlm-codes-offset-by-half").out


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("q4k-nibles-adjacent", "did you mean q4k-nibbles-adjacent?"),
        ("stale-keys", "did you mean longrope-stale-keys?"),
        ("\x1b[2J", "nothing is called '\\x1b[2J'"),
        ("x" * 10_000, "at most 200 characters"),
    ],
    ids=["mistyped", "part", "control", "long"],
)
def test_explain_answers_another_name_in_one_line(explain, name, hint):
    done = explain(name)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1) and hint in done.err


TILED = ["attention/[gs][ro]*/ieee/prefill", "attention/grouped/ieee/no-tokens"]
LAPSES = {
    "small-head-tile-unchecked": TILED,
    "turing-smem-underestimated": ["attention/softcap/ieee/prefill"],
    "kv-width-not-block-multiple": ["quantize/kv.exl2_q4/float16"],
    "unknown-type-returns-buffer": ["dequantize/q5_0/float32"],
}


def findings(kernel, patterns):
    return run_cases(kernel, select_cases(*patterns, large=False), "kernel").findings


@pytest.mark.parametrize("name", LAPSES)
def test_a_lapse_is_the_only_finding(name):
    operation = LAPSES[name][0].partition("/")[0]
    (finding,) = findings(MISTAKES[name].kernels[operation], LAPSES[name])
    assert finding.lead.mistake is MISTAKES[name]


def crashing(*inputs, **options):
    raise IndexError("out of range")


def one_row_only(w, dtype):
    return qref.dequantize(w, dtype) if w.rows == 1 else np.zeros(w.shape, dtype)


@pytest.mark.parametrize(
    ("kernel", "patterns"),
    [
        (crashing, TILED[:1]),
        (crashing, LAPSES["kv-width-not-block-multiple"]),
        (crashing, ["quantize/kv.exl2_q4/float16/width-2304"]),
        (one_row_only, LAPSES["unknown-type-returns-buffer"]),
    ],
)
def test_a_failure_for_another_reason_is_no_lapse(kernel, patterns):
    found = findings(kernel, patterns)
    assert found and not {each.lead.mistake.name for each in found if each.lead.mistake} & {*LAPSES}


def test_a_page_offset_that_wraps_is_caught_and_named():
    mistake = MISTAKES["page-offset-wraps"]
    cases = [f"attention/grouped/{variant}/distant-pages-decode" for variant in ("ieee", "sm90")]
    report = qref.check(mistake.kernels["attention"], *cases)
    assert [result.mistake for result in report.results] == [mistake] * 2


def test_distant_pages_keep_their_distance_in_torch_and_in_an_export(tmp_path):
    (case,) = select_cases("attention/grouped/ieee/distant-pages-decode")
    k = case.build().inputs["k"]
    assert (len(k) - 1) * k.strides[0] == 2**32 * k.itemsize
    for copy in (
        read_call(export_case(tmp_path, case), tmp_path).inputs["k"],
        from_torch(to_torch(k)),
    ):
        assert copy.strides == k.strides
        assert_same_bytes(copy, k)


@pytest.mark.slow
def test_the_measuring_scripts_run(tmp_path):
    def output(script, *arguments):
        command = [sys.executable, ROOT / "benchmarks" / script, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert "deepseek-v3/float32: 16 of 16\n" in output("mistake_naming.py", "routed-scale-twice")
    only = ["--files", "ops/rows.py", "--cases", "softcap/once/bfloat16"]
    assert "under bounds: wrong" in output("mutation", tmp_path, "--count", "6", *only)
