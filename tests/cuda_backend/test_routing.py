"""The routing kernel without a GPU: its own source built for the host, and NVRTC for every card."""

import itertools

import numpy as np
import pytest
from support.cuda_builds import assert_compiles
from support.route_calls import LONE_TOKEN, ROUTE_CALLS, check_bad_lookups

import qref
import qref_cuda
from qref_cuda.runtime.arrays import DeviceArray
from qref_cuda.runtime.call import Call


def as_device_array(host):
    return DeviceArray(host.ctypes.data, host.shape, host.dtype, host.strides or None, owner=host)


def route_on_views(*inputs, **options):
    def moved(value):
        return as_device_array(value) if isinstance(value, np.ndarray) else value

    options = {name: moved(value) for name, value in options.items()}
    return [result.numpy() for result in qref_cuda.route(*map(moved, inputs), **options)]


@pytest.fixture
def kernels(gpu_on_host, monkeypatch, tmp_path):
    """Gives the list of the kernels that have been launched."""
    seen, launch = [], Call.launch
    monkeypatch.setattr(Call, "launch", lambda *job: seen.append(job[1]) or launch(*job))
    gpu_on_host.install(monkeypatch)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return seen


@pytest.mark.parametrize(
    ("one", "arch"),
    list(zip(ROUTE_CALLS, itertools.cycle((90, 75, 80, 89, 120)))),
    ids=lambda value: getattr(value, "name", value),
)
def test_each_kernel_is_exact_on_the_host_and_compiles(kernels, one, arch):
    one.check(route_on_views)
    assert_compiles(kernels[0], arch)


@pytest.mark.usefixtures("kernels")
def test_a_bad_lookup_is_an_error_on_the_host_and_nan_on_the_device():
    check_bad_lookups(route_on_views)
    with pytest.raises(qref.QrefError, match="token_ids holds 4"):
        check_bad_lookups(qref_cuda.route)


@pytest.mark.usefixtures("kernels")
def test_a_lone_token_on_the_host():
    LONE_TOKEN.check(qref_cuda.route)


def test_a_capacity_is_refused():
    with pytest.raises(qref.UnsupportedError, match="capacity"):
        qref_cuda.route(np.zeros((1, 4), np.float32), qref.Router(experts=4, top_k=1, capacity=1))
