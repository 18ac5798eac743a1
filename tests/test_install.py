"""The wheel holds everything, and runs far from the checkout with neither torch nor a GPU."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LEFTOVERS = shutil.ignore_patterns("__pycache__", "*.egg-info")


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`project/` is a clean copy, in which no earlier build can supply a forgotten file."""
    folder = tmp_path_factory.mktemp("install")
    shutil.copytree(ROOT / "src", folder / "project" / "src", ignore=LEFTOVERS)
    for name in ("pyproject.toml", "README.md", "LICENSE", "NOTICE"):
        shutil.copy(ROOT / name, folder / "project")
    return folder


@pytest.fixture(scope="module")
def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "./project", cwd=folder)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_source_and_data_file(folder, wheel):
    source = folder / "project" / "src"
    files = [path for path in source.rglob("*") if path.is_file()]
    expected = {str(f.relative_to(source)) for f in files if f.parent.suffix != ".egg-info"}
    assert {".cu", ".cuh", ".sha256", ".txt", ".typed"} <= {Path(name).suffix for name in expected}
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name for name in names if ".dist-info/" not in name} == expected
    assert {"LICENSE", "NOTICE"} <= {Path(name).name for name in names}


def test_conform_runs_with_only_the_required_dependencies(folder, wheel):
    scripts = folder / "venv" / "bin"
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    pip = (sys.executable, "-m", "pip", "--python", scripts / "python")
    run(*pip, "install", "--no-compile", wheel, cwd=folder)
    report = run(scripts / "qref", "conform", "dequantize/iq2_xs", "--small", "--json", cwd=folder)
    assert json.loads(report)["ok"]
