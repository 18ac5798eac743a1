"""The pages on extending qref, done as they say; and the reference pages, held to the code."""

import inspect
import re
import shutil
import sys
import tomllib
from importlib import import_module

import pytest
from support.manual import ROOT, follow, shell

from qref.teach.pages.markdown import HEADINGS

PUBLIC = (
    *("qref", "qref.formats", "qref.numerics", "qref.launch", "qref.conformance", "qref.testing"),
    *("qref.testing.strategies", "qref_cuda", "qref_triton"),
)
RETURNED = (
    "Checkpoint",
    "Chunk",
    "DeviceArray",
    "Fit",
    "QrefError",
    "Report",
    "UnsupportedError",
    "Verdict",
)

BOTH_BACKENDS = """
from pathlib import Path
import pytest, qref, qref_cuda, qref_triton
from support.gpu_on_host import GpuOnHost

def check(backend):
    report = qref.check(backend, "dequantize/toy*/float16", strict=True, large=False)
    assert {result.verdict for result in report.results} == {"exact"}, str(report)
    print(sorted({result.case.group for result in report.results}))

with qref_triton.interpret():
    check(qref_triton)
GpuOnHost(Path.cwd()).install(pytest.MonkeyPatch())
check(qref_cuda)
"""


def contents(folder):
    files = (path for name in ("src", "spec") for path in (folder / name).rglob("*.*"))
    return {str(path.relative_to(folder)): path.read_bytes() for path in files if path.is_file()}


@pytest.mark.slow
def test_adding_a_format_takes_new_files_alone(tmp_path):
    for name in ("src", "spec"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    # The Makefile's environment is this one, and PYTHONPATH puts the copy before the original.
    (tmp_path / ".venv-demo/bin").mkdir(parents=True)
    (tmp_path / ".venv-demo/bin/python").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    (tmp_path / ".venv-demo/bin/python").chmod(0o755)
    (tmp_path / ".venv-demo/installed").touch()
    environment = {"PYTHONPATH": f"{tmp_path / 'src'}:{ROOT / 'tests'}", "MAKEFLAGS": ""}

    before = contents(tmp_path)
    printed = follow("adding-a-format.md", tmp_path, **environment)
    after = contents(tmp_path)
    assert {name for name in before if after[name] != before[name] and ".pyc" not in name} <= {
        "spec/formats/README.md",
        "src/qref/conformance/manifest.sha256",
    }
    for name, meaning in (("toy4", "4-bit codes"), ("toy_layer", "eight codes to a word")):
        assert f"dequantize/{name}" in printed and meaning in printed
        page = after[f"spec/formats/{name}.md"].decode()
        assert meaning in page and tuple(re.findall("^## (.*)", page, re.MULTILINE)) == HEADINGS
        assert f"({name}.md)".encode() in after["spec/formats/README.md"]
        assert f"\nmatmul/{name}".encode() in after["src/qref/conformance/manifest.sha256"]

    (tmp_path / "both.py").write_text(BOTH_BACKENDS)
    done = shell("python both.py", tmp_path, **environment)
    groups = ["dequantize/toy4", "dequantize/toy_layer-g64"]
    assert done.stdout == 2 * f"{groups}\n", done.stderr


@pytest.mark.slow
def test_writing_a_backend(tmp_path):
    site = tmp_path / "site"
    # In pip's environment, "no build isolation" is spelled with a 0.
    pip = {"PIP_TARGET": site, "PIP_NO_INDEX": 1, "PIP_NO_BUILD_ISOLATION": 0}
    assert "exact" in follow("writing-a-backend.md", tmp_path, PYTHONPATH=site, **pip)


def spelled(name, value):
    """With its parameters, unless it is a constant or users get it and do not make it."""
    is_class = inspect.isclass(value)
    if is_class and (inspect.isabstract(value) or name in RETURNED):
        return name
    if not (is_class or inspect.isfunction(inspect.unwrap(value))):
        return name
    signature = inspect.signature(value)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    text = re.sub(r"<class 'numpy\.(\w+)'>", r"np.\1", str(inspect.Signature(bare)))
    return name + text.replace("'", '"')


@pytest.mark.parametrize("module", PUBLIC)
def test_the_api_page_has_every_public_name_with_its_signature(module):
    page, names = (ROOT / "docs/api.md").read_text("utf-8"), import_module(module)
    section = page.partition(f"\n## `{module}`\n")[2].partition("\n## ")[0]
    expected = [spelled(name, getattr(names, name)) for name in names.__all__]
    if module.startswith("qref_"):  # what the backends share has one table
        shared = page.partition("\n## Both backends\n")[2].partition("\n## ")[0]
        section += shared
    assert sorted(re.findall(r"^\| `(.*?)` \|", section, re.MULTILINE)) == sorted(expected)


def test_the_architecture_page_has_the_layers_that_are_enforced():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    layers = [name.strip("()") for name in reversed(contracts["contracts"][0]["layers"])]
    rows = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    assert rows == layers[layers.index("numerics") :]
