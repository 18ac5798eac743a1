"""The adapter that was written from the specification alone gives the reference's bits."""

import json
import subprocess
from pathlib import Path

import pytest

from qref.conformance import select_cases

SOURCE = Path(__file__).parents[2] / "examples/from_spec/main.rs"
FORMATS = ("q6_k", "iq3_s", "exl2-*", "*.nvfp4*")
PATTERNS = [f"{operation}/{name}" for operation in ("dequantize", "gather") for name in FORMATS]
PATTERNS += ["rope/yarn*", "route/deepseek-v3"]


@pytest.mark.slow
def test_every_case_of_its_subjects_is_exact(run, tmp_path):
    adapter, folder = tmp_path / "from_spec", tmp_path / "cases"
    flags = ["--edition", "2021", "-O", "-D", "warnings"]
    subprocess.run(["rustc", *flags, "-o", adapter, SOURCE], check=True)
    run("export", folder, *PATTERNS, "--tier", "huge")
    subprocess.run([adapter, folder], check=True)
    done = run("judge", folder, "--strict", "--json")

    (report,) = json.loads(done.out)["reports"]
    assert [each for each in report["results"] if each["verdict"] != "exact"] == []
    assert (done.status, report["counts"]["exact"]) == (0, len(select_cases(*PATTERNS)))
    assert all(select_cases(pattern) for pattern in PATTERNS)
