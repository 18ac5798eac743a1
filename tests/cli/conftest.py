import sys
from types import SimpleNamespace

import pytest

from qref.cli import main


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """`run("list", "cases")` runs qref in `tmp_path`, and gives its `status`, `out` and `err`."""
    monkeypatch.setattr(sys, "path", list(sys.path))  # loading a kernel adds its folder
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(list(map(str, arguments)))
        return SimpleNamespace(status=exit.value.code, **capsys.readouterr()._asdict())

    return run
