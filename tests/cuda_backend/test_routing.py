"""The routing kernel without a GPU: its own source built for the host, and NVRTC for every card."""

import itertools
import struct
import subprocess
from pathlib import Path

import cffi
import numpy as np
import pytest
from route_calls import LONE_TOKEN, ROUTE_CALLS, check_bad_lookups

import qref
import qref_cuda
from qref.launch import Device, grid_chunks
from qref_cuda.runtime import arrays, call
from qref_cuda.runtime.arrays import DeviceArray
from qref_cuda.runtime.compiler import SOURCES, compile_kernel

TWO_BLOCKS = Device("host", 90, 0, 1, grid_limits=(2, 2, 2))


def as_device_array(host):
    return DeviceArray(host.ctypes.data, host.shape, host.dtype, host.strides or None, owner=host)


def route_on_views(*inputs, **options):
    def moved(value):
        return as_device_array(value) if isinstance(value, np.ndarray) else value

    options = {name: moved(value) for name, value in options.items()}
    return [result.numpy() for result in qref_cuda.route(*map(moved, inputs), **options)]


@pytest.fixture
def kernels(monkeypatch, tmp_path):
    """A card whose memory is the host's. Gives the list of the kernels that it has run."""
    seen = []

    def launch(_, kernel, blocks, threads, arguments):
        seen.append(kernel)
        ffi, built = cffi.FFI(), tmp_path / f"{len(seen)}.so"
        signature = "void run(unsigned blocks, unsigned warps, const char *words)"
        ffi.cdef(f"{signature};")
        source = f"""#include "warp_on_host.h"\n#include "{kernel.source}"
            extern "C" {signature} {{ run_grid({kernel}, blocks, warps, words); }}"""
        flags = ["-std=c++20", "-ffp-contract=off", "-shared", "-fPIC", "-fno-gnu-unique"]
        includes = [f"-I{SOURCES}", f"-I{Path(__file__).parent}"]
        command = ["g++", *flags, *includes, "-xc++", "-", "-o", built]
        subprocess.run(command, input=source, text=True, check=True)
        library = ffi.dlopen(str(built))
        for first, size in grid_chunks(blocks, TWO_BLOCKS):
            words = (*first, *arguments)
            library.run(size[0], threads[1], struct.pack(f"<{len(words)}q", *words))

    for owner, name, replacement in [
        (call, "device", lambda: TWO_BLOCKS),
        (call, "current_gpu", lambda: None),
        (call.Call, "launch", launch),
        (arrays, "allocate", lambda shape, dtype, _: as_device_array(np.full(shape, 77, dtype))),
        (arrays, "upload", as_device_array),
        (arrays, "view", lambda array, what: array),
        (DeviceArray, "numpy", lambda array: array.owner),
    ]:
        monkeypatch.setattr(owner, name, replacement)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return seen


@pytest.mark.parametrize(
    ("one", "arch"),
    list(zip(ROUTE_CALLS, itertools.cycle((90, 75, 80, 89, 120)))),
    ids=lambda value: getattr(value, "name", value),
)
def test_each_kernel_is_exact_on_the_host_and_compiles(kernels, one, arch):
    one.check(route_on_views)
    assert compile_kernel(kernels[0], arch).startswith(b"\x7fELF")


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
