import functools

import pytest
from hypothesis import settings

import qref
from qref.backend import backend_names, load_backend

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
