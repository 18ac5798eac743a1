from types import SimpleNamespace

import pytest

from qref.cli import main


@pytest.fixture
def run(capsys):
    """`run("diff", a, b)` runs qref, and gives its `status`, `out` and `err`."""

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(list(map(str, arguments)))
        return SimpleNamespace(status=exit.value.code, **capsys.readouterr()._asdict())

    return run
