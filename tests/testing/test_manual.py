"""docs/checking.md, done as it says."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/checking.md").read_text(), re.DOTALL)

pytestmark = pytest.mark.slow


def shell(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path}
    return subprocess.run(
        command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
    )


def test_the_python_runs_and_its_tests_pass(tmp_path):
    code = "\n\n".join(text for kind, text in BLOCKS if kind == "python")
    (tmp_path / "test_page.py").write_text(code)
    done = shell("python -m pytest -q test_page.py", tmp_path)
    assert done.returncode == 0, done.stdout
    assert re.search(r"\b\d\d passed", done.stdout) and "skipped" not in done.stdout


def test_the_triton_kernel_is_diagnosed_as_shown_and_mended(tmp_path):
    kernel = Path(shutil.copy(ROOT / "examples/triton_q4_k.py", tmp_path / "q4_k.py"))
    statuses = []
    for kind, text in BLOCKS:
        lines = text.splitlines()
        if kind == "diff":
            old, new = ("\n".join(x[1:] for x in lines if x[0] == sign) for sign in "-+")
            assert old in kernel.read_text()
            kernel.write_text(kernel.read_text().replace(old, new))
        elif kind == "console":
            done = shell(lines[0].removeprefix("$ "), tmp_path)
            shown = ".*".join(map(re.escape, text.partition("\n")[2].split("  ...\n")))
            assert re.fullmatch(shown, done.stdout, re.DOTALL), done.stdout + done.stderr
            statuses.append(done.returncode)
    assert statuses == [1, 1, 0]
