import io
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import qref
from qref.conformance import manifest
from qref.conformance.catalogue import all_mistakes
from qref.launch import Device, restricted

BROKEN = Path(__file__).parents[2] / "examples" / "broken_q4_k.py"
Q8 = "dequantize/q8_0"


@pytest.fixture
def installed(monkeypatch):
    """In place of the real backends: "ready", which is the reference, and "absent"."""

    def absent():
        raise qref.UnsupportedError("no driver")

    ready = SimpleNamespace(
        device=lambda: restricted(Device.of_arch("sm_90")), dequantize=qref.dequantize
    )

    class EntryPoints(dict):
        names = property(set)

    points = EntryPoints(
        ready=SimpleNamespace(load=lambda: ready),
        absent=SimpleNamespace(load=lambda: SimpleNamespace(device=absent)),
    )
    monkeypatch.setattr("qref.backend.entry_points", lambda group: points)
    return ready


def test_the_broken_example_is_diagnosed():
    command = [sys.executable, "-m", "qref", "conform", "dequantize/q4_k"]
    done = subprocess.run([*command, "--kernel", f"{BROKEN}:dequantize"], capture_output=True)
    assert (done.returncode, done.stderr) == (1, b"")
    assert b"1. q4_k: known mistake q4k-nibbles-adjacent" in done.stdout
    assert b"\n2. " not in done.stdout


def test_the_example_passes_once_fixed_as_advised(run, tmp_path):
    fixed = BROKEN.read_text().replace(
        "    codes[:, 0::2] = qs & 0xF\n    codes[:, 1::2] = qs >> 4\n",
        "    runs = qs.reshape(-1, 4, 32)\n"
        "    codes[:] = np.concatenate([runs & 0xF, runs >> 4], axis=2).reshape(-1, 256)\n",
    )
    (tmp_path / "fixed.py").write_text(fixed)
    assert (
        run("conform", "dequantize/q4_k", "--kernel", f"{tmp_path}/fixed.py:dequantize").status == 0
    )


def test_with_no_choice_everything_that_can_run_does(run, installed):
    done = run("conform", Q8, "--small")
    assert done.status == 0
    reference, ready, absent = done.out.splitlines()
    assert reference.startswith("reference: ok") and ready.startswith("ready (sm_90): ok")
    assert absent == "absent: not run (no driver)"


def test_a_reference_that_strays_from_the_manifest_is_a_finding(run, installed, monkeypatch):
    known = {key: entry._replace(outputs="0") for key, entry in manifest.committed().items()}
    monkeypatch.setattr(manifest, "committed", lambda: known)
    done = run("conform", Q8, "--small")
    assert done.status == 1 and "reference: FAIL" in done.out


def test_backends_are_judged_strictly_and_kernels_on_request(run, installed, monkeypatch):
    installed.dequantize = lambda w, dtype: qref.dequantize(w, dtype) + dtype.type(0)
    monkeypatch.setitem(sys.modules, "positive_zeros", installed)
    assert run("conform", Q8, "--small", "--backend", "ready").status == 1
    as_kernel = "conform", Q8, "--small", "--kernel", "positive_zeros:dequantize"
    assert (run(*as_kernel).status, run(*as_kernel, "--strict").status) == (0, 1)


def test_restrictions_reach_the_backend(run, installed):
    seen = set()

    def dequantize(w, dtype):
        seen.add((installed.device().arch, installed.device().grid_limits))
        return qref.dequantize(w, dtype)

    installed.dequantize = dequantize
    done = run("conform", Q8, "--small", "--backend=ready", "--arch=sm_75", "--grid-limit=3")
    assert done.status == 0 and "sm_75 code on sm_90" in done.out
    assert seen == {(75, (3, 3, 3))}


def test_json_is_all_that_reaches_stdout(run, tmp_path):
    (tmp_path / "helper_of_chatty.py").write_text("from qref import dequantize")
    (tmp_path / "chatty.py").write_text(
        "import helper_of_chatty\nprint('loading')\n"
        "def f(w, dtype):\n    print('working')\n    return -helper_of_chatty.dequantize(w, dtype)"
    )
    done = run(
        "conform", Q8, "--small", "--json", "--runtime=gguf", f"--kernel={tmp_path}/chatty.py:f"
    )
    document = json.loads(done.out)
    assert (done.status, document["format_version"], document["ok"]) == (1, 1, False)
    assert [report["ok"] for report in document["reports"]] == [True, False]
    assert document["reports"][1]["results"][0]["patterns"][0]["name"] == "factor"
    assert "working" in done.err


def test_judging_nothing_is_not_success(run):
    done = run("conform", "dequantize/q8_k", "--small", "--runtime", "gguf")
    assert done.status == 1 and "NOTHING JUDGED" in done.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dequantize/q4k"], "did you mean dequantize/q4_k?"),
        ([Q8, "--backend", "vulkan"], "unknown backend 'vulkan'"),
        ([Q8, "--backend", "absent"], "no driver"),
        ([Q8, "--runtime", "ggug"], "unknown runtime"),
        ([Q8, "--kernel", "mine.py"], "file.py:function"),
        ([Q8, "--kernel", "\x1b[2J\n.py:f"], r"there is no file \x1b[2J\n.py"),
        ([Q8, "--kernel", "no_such_module:f"], "ModuleNotFoundError"),
        ([Q8, "--kernel", f"{BROKEN}:BLOCK_BYTES"], "no function called BLOCK_BYTES"),
        (["--kernel", "qref:dequantize"], "name its operation"),
        ([Q8, "--arch", "sm_1"], "unknown architecture"),
        ([Q8, "--grid-limit", "0"], "at least 1"),
        ([Q8, "--runtime", "gguf", "--arch", "sm_75"], "apply to backends"),
    ],
)
def test_bad_input_is_one_line_and_status_2(run, installed, arguments, message):
    done = run("conform", *arguments)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert message in done.err


def test_a_missing_runtime_says_what_to_install(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    monkeypatch.delitem(sys.modules, "qref.conformance.runtimes.gguf", raising=False)
    assert "pip install 'qref-llm[gguf]'" in run("conform", "--runtime", "gguf").err


def test_list_formats(run, installed):
    rows = {row["name"]: row for row in json.loads(run("list", "--json").out)["formats"]}
    assert list(rows) == list(map(str, (*qref.formats.all_formats(), *qref.formats.CACHE_FORMATS)))
    assert rows["q8_k"]["implementations"] == {
        "reference": "defines",
        "absent": "not run",
        "ready": "exact",
        "gguf": "unsupported",
    }
    row = run("list", "formats", "*/q4_k").out.splitlines()[1]
    assert " ".join(row.split()) == "q4_k 12 256 144 4.5 defines not run exact exact"


def test_list_cases_and_mistakes(run):
    assert "gather/q4_k/float32/many-ids" in run("list", "cases", "gather/q4_k").out
    cases = json.loads(run("list", "cases", f"{Q8}/*/many-rows", "--json").out)["cases"]
    assert [case["large"] for case in cases] == [True]
    assert len(json.loads(run("list", "mistakes", "--json").out)["mistakes"]) == len(all_mistakes())
    for_q6_k = run("list", "mistakes", "dequantize/q6_k").out
    assert "q6k-high-bits-lane" in for_q6_k and "q4k" not in for_q6_k


def test_a_format_that_is_not_listed_has_the_mistakes_that_a_diagnosis_tries(run):
    assert "gptq-v2-zero-plus-one" in run("list", "mistakes", "dequantize/gptq-8bit-g64-v2").out


def test_kernels_may_take_converted_arrays(run, tmp_path):
    (tmp_path / "k.py").write_text(
        "import torch\n"
        "def widen(w, dtype): return w.parts['data'].view(torch.half).to(dtype)\n"
        "def convert(array): return torch.tensor(array)\n"
    )
    start = "conform", "dequantize/f16/float32/ragged", "--kernel", "k.py:widen"
    for arrays, status in (("numpy", 1), ("torch", 0), ("k.py:convert", 0), ("x", 2)):
        assert run(*start, "--arrays", arrays).status == status


def test_text_outside_the_terminals_encoding_is_escaped(run, monkeypatch, tmp_path):
    (tmp_path / "port.py").write_text("def f(w, dtype): raise ValueError('caf\\xe9')")
    terminal = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    monkeypatch.setattr(sys, "stdout", terminal)
    assert (
        run("conform", f"{Q8}/float32/one-block", "--kernel", f"{tmp_path}/port.py:f").status == 1
    )
    assert rb"caf\xe9" in terminal.buffer.getvalue()


def test_a_file_name_that_the_system_refuses(run):
    done = run("conform", Q8, "--kernel", f"{'x' * 300}.py:f")
    assert (done.status, done.err.count("\n")) == (2, 1)


def test_listing_the_formats_of_cases_that_have_none(run):
    done = run("list", "formats", "norm")
    assert (done.status, done.out) == (2, "")
