"""`--reproducers`, on `qref conform` and on `qref judge`."""

import json
import runpy
from pathlib import Path

import qref
from qref.conformance import select_cases

EXAMPLE = Path(__file__).parents[2] / "examples/broken_q4_k.py"
broken = runpy.run_path(str(EXAMPLE))["dequantize"]

WRONG = "dequantize/q4_k/float32/one-block"


def test_a_reproducer_holds_the_answer_the_output_and_the_diagnosis(run, tmp_path):
    done = run("conform", WRONG, "--kernel", f"{EXAMPLE}:dequantize", "--reproducers", tmp_path)
    assert done.status == 1
    (readme,) = tmp_path.rglob("README.txt")
    assert "q4k-nibbles-adjacent" in readme.read_text() and WRONG in readme.read_text()

    record = json.loads((readme.parent / "cases.jsonl").read_text())
    call = select_cases(WRONG)[0].build()
    for key, source in (("out.0.file", broken), ("out.0.expected", qref.dequantize)):
        assert (readme.parent / record[key]).read_bytes() == call.to(source).tobytes()


def test_a_reproducer_is_judged_again_without_the_kernel(run, tmp_path):
    (folder,) = qref.check(broken, WRONG).save(tmp_path)
    done = run("judge", folder, "--reproducers", tmp_path / "again")
    assert done.status == 1 and "q4k-nibbles-adjacent" in done.out
    (first,), (second,) = (each.rglob("outputs/*") for each in (folder, tmp_path / "again"))
    assert first.read_bytes() == second.read_bytes()
