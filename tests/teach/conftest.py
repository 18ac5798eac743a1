from types import SimpleNamespace

import pytest

from qref.cli import main


@pytest.fixture
def explain(capsys, tmp_path, monkeypatch):
    """Runs `qref explain` in `tmp_path`."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(["explain", *arguments])
        return SimpleNamespace(status=exit.value.code, **capsys.readouterr()._asdict())

    return run
