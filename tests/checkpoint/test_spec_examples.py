"""The specification's examples of files and dumps print what their pages say."""

import doctest
from pathlib import Path

import pytest
from support.dumps import MODEL

SPEC = Path(__file__).parents[2] / "spec"


@pytest.mark.parametrize("page", ["gguf.md", "safetensors.md", "trace.md"])
def test_the_worked_example(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the examples write the files that they read
    (tmp_path / "model.gguf").symlink_to(MODEL)
    failed, attempted = doctest.testfile(str(SPEC / page), module_relative=False, encoding="utf-8")
    assert attempted and not failed
