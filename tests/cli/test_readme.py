"""The diagnosis that the README shows is the one that qref gives."""

import runpy
from pathlib import Path

import qref

ROOT = Path(__file__).parents[2]


def test_every_line_of_the_excerpt_is_in_the_report():
    excerpt = (ROOT / "README.md").read_text().split("broken_q4_k.py`:\n\n```\n")[1].split("```")[0]
    kernel = runpy.run_path(str(ROOT / "examples" / "broken_q4_k.py"))["dequantize"]
    report = str(qref.check(kernel, "dequantize/q4_k")).splitlines()
    assert len(excerpt.splitlines()) > 10
    assert [line for line in excerpt.splitlines() if line not in report] == []
