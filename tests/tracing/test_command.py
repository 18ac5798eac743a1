"""`qref trace` as a user runs it, and the commands of its manual."""

import json
import runpy
import sys
from pathlib import Path

import pytest
from oracles import small_models
from support import manual
from support.dumps import FROZEN, IDS, MODEL, copied

ROOT = Path(__file__).parents[2]


def test_a_finding_is_status_1_in_text_and_in_json(tmp_path, run):
    done = run("trace", MODEL, "--against", FROZEN, "--ids", list(IDS))
    assert done.status == 0
    assert done.out.startswith("llama.cpp: ok (8 tokens; 33 steps: 33 within bound)")

    copied(FROZEN, tmp_path, change={"head.output": lambda x: x * 2}, runtime="\x1b[2Jmine")
    done = run("trace", MODEL, "--against", tmp_path)
    assert done.status == 1 and "Finding: wrong-values in head.output" in done.out
    assert "\x1b" not in done.out
    done = run("trace", MODEL, "--against", tmp_path, "--json")
    document = json.loads(done.out)
    assert (done.status, document["format_version"], document["ok"]) == (1, 1, False)
    assert document["findings"][0]["steps"] == ["head.output"]
    assert document["steps"][-1]["verdict"] == "wrong"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "give a prompt"),
        (("--ids", "1", "--text", "a"), "give the prompt once"),
        (("--ids", "1,x"), "not 'x'"),
        (("--ids", ""), "1 to 131,072 tokens, not 0"),
        (("--ids", "999"), "token 999 is not among"),
        (("--text", "a"), "needs a tokenizer"),
        (("--ids", "1", "--dtype", "int8"), "must be float32"),
        (("--ids", "1", "--out", MODEL), "File exists"),
        (("--against", FROZEN, "--dtype", "float16"), "are for recording"),
        (("--against", MODEL), "Not a directory"),
    ],
)
def test_bad_input_is_status_2_and_one_line(arguments, message, run):
    done = run("trace", MODEL, *arguments)
    (line,) = done.err.splitlines()
    assert done.status == 2 and message in line


@pytest.mark.slow
def test_the_commands_of_the_manual(tmp_path, monkeypatch, run):
    (tmp_path / "original").symlink_to(small_models.folder("llama"))
    (tmp_path / "model.gguf").symlink_to(small_models.converted("llama"))
    commands = manual.commands("tracing.md")
    assert len(commands) == 7
    for program, *arguments in commands:
        if program == "python":
            monkeypatch.setattr(sys, "argv", arguments)
            runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
        else:
            assert run(*arguments).status == 0, arguments
    assert run("trace", "original", "--against", "recording").status == 0
