"""docs/checking.md, done as it says."""

import re
import shutil
from pathlib import Path

import pytest
from support.manual import ROOT, blocks, code, replay, shell

pytestmark = pytest.mark.slow


def test_the_python_runs_and_its_tests_pass(tmp_path):
    (tmp_path / "test_page.py").write_text(code("checking.md", "python"))
    done = shell("python -m pytest -q test_page.py", tmp_path)
    assert done.returncode == 0, done.stdout
    assert re.search(r"\b\d\d passed", done.stdout) and "skipped" not in done.stdout


def test_the_triton_kernel_is_diagnosed_as_shown_and_mended(tmp_path):
    kernel = Path(shutil.copy(ROOT / "examples/triton_q4_k.py", tmp_path / "q4_k.py"))
    statuses = []
    for block in blocks("checking.md"):
        if block.kind == "diff":
            lines = block.text.splitlines()
            old, new = ("\n".join(x[1:] for x in lines if x[0] == sign) for sign in "-+")
            assert old in kernel.read_text()
            kernel.write_text(kernel.read_text().replace(old, new))
        elif block.kind == "console":
            statuses.append(replay(block, tmp_path).returncode)
    assert statuses == [1, 1, 0]
