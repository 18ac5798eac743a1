import functools
import sys
from types import SimpleNamespace

import pytest
from hypothesis import settings

import qref
from qref.backend import backend_names, load_backend
from qref.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@functools.cache
def _why_there_is_no_gpu():
    try:
        load_backend("cuda")
    except qref.UnsupportedError as error:
        return str(error)
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := _why_there_is_no_gpu()):
        pytest.skip(reason)


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.gpu) for name in backend_names()])
def backend(request):
    """Each backend in turn, on the GPU."""
    return load_backend(request.param)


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


@pytest.fixture
def explain(run):
    return functools.partial(run, "explain")
