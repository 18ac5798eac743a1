"""`qref export` and `qref judge`, and the options that `judge` shares with `conform`."""

import json
import os
import re
import runpy
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from support.manual import code, shell

import qref
from qref.conformance import select_cases
from qref.conformance.catalogue import mistakes_for
from qref.conformance.diagnosis.trial import Trial
from qref.conformance.directory.calls import read_call
from qref.conformance.directory.expected import expected_arrays
from qref.conformance.directory.tiers import Tier, call_in
from qref.conformance.judge import judge
from qref.numerics import bits_of

ROOT = Path(__file__).parents[2]
FROZEN = ROOT / "tests/oracles/recorded/export_v1"  # never to be exported again
BROKEN = f"{ROOT}/examples/broken_q4_k.py:dequantize"
Q4, NORM = "dequantize/q4_0/float32/one-block", "norm/llama/float32/one-axis"


def records(folder):
    lines = map(json.loads, (folder / "cases.jsonl").read_text().splitlines())
    return {line["id"]: line for line in lines}


@pytest.fixture
def stored(tmp_path):
    """The frozen export, with the right outputs."""
    folder = shutil.copytree(FROZEN, tmp_path / "stored")
    (folder / "outputs").mkdir(exist_ok=True)
    for line in records(folder).values():
        for n in range(line["outputs"]):
            shutil.copy(folder / line[f"out.{n}.expected"], folder / line[f"out.{n}.file"])
    return folder


def output(folder, id, key="out.0.file"):
    return folder / records(folder)[id][key]


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def nudge(path):
    values = np.fromfile(path, np.uint32)
    values[0] ^= 1
    values.tofile(path)


def results(done):
    return {result["id"]: result for result in json.loads(done.out)["reports"][0]["results"]}


def test_the_frozen_export_is_read_and_its_answers_stand(run, stored):
    assert "ok (6 cases: 6 exact)" in run("judge", stored).out
    for line in records(stored).values():
        answers = read_call(line, stored).outputs_of(getattr(qref, line["operation"]))
        for n, answer in enumerate(answers):
            assert answer.tobytes() == (stored / line[f"out.{n}.expected"]).read_bytes()


@pytest.mark.parametrize(
    ("id", "verdict", "problem"),
    [
        (NORM, "within bound", None),
        ("norm/llama/float32/retired", "within bound", None),
        ("norm/retired/float32/one-axis", "within bound", None),
        ("later/llama/float32/one-axis", "fail", "unknown"),
    ],
)
def test_an_id_that_this_release_lacks_is_still_judged(run, stored, id, verdict, problem):
    replace_in(stored / "cases.jsonl", NORM, id)
    assert results(run("judge", stored, "--json"))[id]["verdict"] == "exact"
    nudge(output(stored, id))
    result = results(run("judge", stored, "--json"))[id]
    assert (result["verdict"], result.get("problem")) == (verdict, problem)


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda path, marker: path.unlink(), "missing"),
        (lambda path, marker: os.truncate(path, 5), "size"),
        (lambda path, marker: os.truncate(path, 2**36), "size"),
        (lambda path, marker: marker.write_text("no"), "stale"),
    ],
)
def test_a_bad_output_fails_its_case_alone(run, stored, spoil, problem):
    spoil(output(stored, Q4), output(stored, Q4, "unsupported"))
    done = run("judge", stored, "--json")
    failed = {id: each["problem"] for id, each in results(done).items() if "problem" in each}
    assert (done.status, failed) == (1, {Q4: problem})


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("export.json", '"format_version": 1', '"format_version": 2', "upgrade qref"),
        ("export.json", '"cases": 6', '"cases": 7', "has 6 cases"),
        ("export.json", '"cases": 6,', "", "did not finish"),
        ("export.json", "qref-export", "other", "not an export"),
        ("cases.jsonl", "outputs/", "../", "leads out of"),
        ("cases.jsonl", "inputs/", "../", "leads out of"),
        ("cases.jsonl", '"id"', "id", "cases.jsonl:1"),
    ],
)
def test_a_damaged_export_is_refused(run, stored, file, old, new, message):
    nudge(output(stored, Q4))
    replace_in(stored / file, old, new)
    done = run("judge", stored)
    assert done.status == 2 and message in done.err


def test_export_clears_an_export_and_nothing_else(run, stored, tmp_path):
    (stored / "mine.c").write_text("")
    assert run("export", stored, Q4).status == 0
    assert (stored / "mine.c").exists()
    assert results(run("judge", stored, "--json"))[Q4]["problem"] == "missing"
    assert "neither empty nor an export" in run("export", tmp_path, Q4).err


def test_a_tier_says_what_it_leaves_out(run):
    header = json.loads(run("export", "e", "gather/q8_0", "--tier", "core", "--json").out)
    assert header["cases"] + sum(header["left_out"].values()) == len(select_cases("gather/q8_0"))
    assert header["left_out"]["huge"] > 0


@pytest.mark.slow
def test_the_default_export_stays_under_50_mb():
    """Without the answers, which take most of an export's time and none of its room."""
    calls = list(filter(None, (call_in(Tier.CORE, case) for case in select_cases())))
    files = {array.tobytes() for call in calls for array in call.arrays().values()}
    line = 1200  # bytes of cases.jsonl for a case. The mean is under 1,000
    assert sum(map(len, files)) + line * len(calls) < 48e6  # the rest is for gaps and constants


def test_a_mistake_is_named_in_a_format_that_is_not_listed(run):
    folder, pattern = Path("e"), "dequantize/awq-g32/float16/ragged"
    (case,) = select_cases(pattern)
    mistake = mistakes_for(case)[0]
    assert not mistake.applies_to(case)
    run("export", folder, pattern)
    line = records(folder)[pattern]
    read_call(line, folder).to(mistake.kernels["dequantize"]).tofile(folder / line["out.0.file"])
    assert f"known mistake {mistake.name}" in run("judge", folder).out


def test_the_diagnosis_is_that_of_check(run):
    kernel, folder = runpy.run_path(BROKEN.rpartition(":")[0])["dequantize"], Path("e")
    patterns = ["dequantize/q4_k/float32/one-block", "dequantize/q4_k/float32/field-*"]
    run("export", folder, *patterns)
    for line in records(folder).values():
        read_call(line, folder).to(kernel).tofile(folder / line["out.0.file"])
    told = run("judge", folder, "--name", "dequantize").out
    assert "known mistake" in told and told == f"{qref.check(kernel, *patterns)}\n"


@pytest.mark.parametrize("pattern", ["norm/llama/bfloat16/o*", "glu/silu/float16/awkward*"])
def test_intervals_end_where_the_judge_does(pattern):
    for case in select_cases(pattern):
        trial = Trial.of(case)
        arrays, (expected,), (bound,) = expected_arrays(trial), trial.expected, trial.bounds
        low, high = arrays["out.0.low"], arrays["out.0.high"]
        with np.errstate(all="ignore"):
            for end, step in ((end, step) for end in (low, high) for step in (0, 1, 0xFFFF)):
                actual = (bits_of(end) + np.uint16(step)).view(end.dtype)
                passes = (actual == expected) | np.isnan(actual) & np.isnan(expected)
                passes |= np.isnan(low) | (low <= actual) & (actual <= high)
                assert (passes == ~judge(actual, expected, bound).wrong).all()


@pytest.mark.parametrize("subject", ["qwen3", "deepseek-v3"])
def test_the_rule_for_routing_takes_ties_and_refuses_a_worse_expert(subject):
    def permitted(trial, ids):
        arrays = expected_arrays(trial)
        left_out = arrays["keys.low"].copy()
        np.put_along_axis(left_out, ids, -np.inf, 1)
        return left_out.max(1) <= np.take_along_axis(arrays["keys.high"], ids, 1).min(1)

    tied, ordinary = (
        Trial.of(*select_cases(f"route/{subject}/float32/{name}")) for name in ("ties", "ordinary")
    )
    flipped = {name: a[..., ::-1] for name, a in tied.call.arrays().items()}
    last_wins = (
        tied.call.inputs["router"].experts - 1 - tied.call.having(**flipped).to(qref.route)[0]
    )
    assert permitted(tied, tied.expected[0]).all() and permitted(tied, last_wins).all()
    worst = ordinary.expected[0].copy()
    worst[:, 0] = ordinary.call.inputs["logits"].argmin(1)
    assert not permitted(ordinary, worst).any()


@pytest.mark.parametrize(
    ("entries", "arguments", "status", "message"),
    [
        (f"{Q4} a bug", [], 0, "1 known failure"),
        ("dequantize/Q4_0/*/one-block  # a bug", [], 0, "1 known failure"),
        (f"{Q4} a bug", ["norm"], 0, "0 known failures"),
        (f"{Q4} a bug", ["--shard", "1/2"], 0, "3 cases"),
        (f"{Q4} a bug", ["--shard", "2/2"], 0, "3 cases"),
        ("", [], 1, "no output file"),
        (f"{Q4} a bug\nnorm mended", [], 1, f"{NORM} is listed, and is exact"),
        ("nrom a slip", ["norm"], 1, "nrom matches no case"),
        (Q4, [], 2, "needs a reason"),
        ("", ["--shard", "0/2"], 2, "a shard is I/N"),
    ],
)
def test_known_failures_are_strict(run, stored, entries, arguments, status, message):
    output(stored, Q4).unlink()
    Path("known").write_text(f"qref-known-failures 1\n{entries}", "utf-8-sig", newline="\r\n")
    done = run("judge", stored, "--known-failures", "known", "--junit", "r.xml", *arguments)
    assert done.status == status and message in done.out + done.err
    if status < 2:
        assert ElementTree.parse("r.xml").getroot().get("failures") == str(status)


def test_a_first_list_makes_the_run_pass(run):
    command = ("conform", "dequantize/q4_k/float32", "--small", "--kernel", BROKEN)
    assert run(*command, "--write-known-failures", "known").status == 1
    assert "known mistake" in Path("known").read_text()
    assert run(*command, "--known-failures", "known").status == 0
    assert "exists" in run(*command, "--write-known-failures", "known").err


def test_text_stays_text(run, stored):
    output(stored, Q4).unlink()
    output(stored, Q4, "unsupported").write_bytes(b"<script>\x1b[2J\x00\xff]]>")
    done = run("judge", stored, "--name", "<img>\udc80", "--junit", "r.xml", "--html", "r.html")
    told = r"<script>\x1b[2J\x00\xff]]>"
    assert told in done.out and r"<img>\udc80" in done.out
    assert told in ElementTree.parse("r.xml").find(".//skipped").get("message")
    page = Path("r.html").read_text()
    assert r"&lt;script&gt;\x1b" in page and not re.search("<script|<img|\x1b", page)


@pytest.mark.slow
def test_jobs_do_not_change_the_report(run):
    patterns = ("dequantize/q4_k/float32/field-*", "dequantize/q5_k/float32/field-*")
    command = ("conform", *patterns, "--kernel", BROKEN, "--json")
    serial = run(*command)
    assert serial.status == 1 and run(*command, "--jobs", 2).out == serial.out


@pytest.mark.slow
def test_the_rust_adapter(run):
    source = ROOT / "examples/adapters/adapter.rs"
    subprocess.run(["rustc", "--edition", "2021", "-D", "warnings", source], check=True)
    patterns = ("dequantize/q4_k/float32", "dequantize/q8_0/float32")
    run("export", "e", *patterns, NORM)
    subprocess.run(["./adapter", "e"], check=True)
    assert f"{len(select_cases(*patterns, large=False))} exact, 1 uns" in run("judge", "e").out


@pytest.mark.slow
def test_the_manual_and_its_c_programs(run):
    Path("examples").symlink_to(ROOT / "examples")
    done = shell(code("runtimes.md", "sh"), Path.cwd())
    assert done.returncode == 0, done.stdout + done.stderr
    assert "within bound" in done.stdout and " 0 failed" in done.stdout

    path = output(Path("vendored"), NORM)
    (np.fromfile(path, np.float32) * np.float32(1.001)).tofile(path)
    done = subprocess.run(["./compare", "vendored"], capture_output=True, text=True)
    assert done.returncode == 1 and f"FAIL {NORM}" in done.stdout
