"""RoPE, the norms and the activations without a GPU: host builds, and NVRTC for every card."""

import itertools
from weakref import WeakKeyDictionary

import numpy as np
import pytest
from support.cuda_builds import ARCHITECTURES, assert_compiles, host_library
from support.function_inputs import (
    FUNCTIONS,
    assert_is_the_reference,
    cuda_expression,
    function_inputs,
)
from support.helpers import assert_same_bytes
from support.layer_calls import CALLS, forget_rope_tables

import qref
import qref_cuda
from qref.launch import Device
from qref_cuda.ops import rope
from qref_cuda.runtime import arrays, call
from qref_cuda.runtime.arrays import DeviceArray

ACTIVATIONS = ("silu", "gelu", "gelu_tanh", "relu")


@pytest.fixture(scope="module")
def on_host(tmp_path_factory):
    expressions = {name: cuda_expression(name) for name in FUNCTIONS}
    expressions |= {name: f"narrow<f32>({name}(x), 0.0f).at[0]" for name in ACTIVATIONS}
    functions = {
        f"void map_{name}(float *values, int count)": (
            f"for (int n = 0; n < count; ++n) {{ float x = values[n]; values[n] = {expression}; }}"
        )
        for name, expression in expressions.items()
    }
    folder = tmp_path_factory.mktemp("host")
    ffi, library = host_library(folder, '#include "numerics/activations.cuh"\n', functions)

    def evaluate(name, x):
        values = x.copy()
        getattr(library, f"map_{name}")(ffi.from_buffer("float[]", values), len(x))
        return values

    return evaluate


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_on_the_host(on_host, name):
    x = function_inputs(2**19)
    assert_is_the_reference(name, x, on_host(name, x))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_on_the_host(on_host, name):
    x = function_inputs(2**17)
    assert_same_bytes(on_host(name, x), qref.glu(x, None, qref.Glu(activation=name)))


@pytest.fixture
def launched(monkeypatch, tmp_path):
    """The kernels that calls ask for, on a card that runs nothing."""
    kernels = []

    def new_array(shape, dtype, stream=0, addresses=itertools.count(256, 256)):  # noqa: B008
        return DeviceArray(next(addresses), shape, dtype)

    for owner, name, replacement in [
        (call, "device", lambda: Device.of_arch("sm_90")),
        (call, "current_gpu", lambda: None),
        (call.Call, "launch", lambda _, kernel, *rest, **options: kernels.append(kernel)),
        (call.Call, "is_captured", lambda _: False),
        (arrays, "allocate", new_array),
        (arrays, "upload", lambda host: new_array(host.shape, host.dtype)),
        (rope, "upload", lambda host: new_array(host.shape, host.dtype)),
        (rope, "_uploaded", WeakKeyDictionary()),
        (arrays, "view", lambda array, what: array),
        (DeviceArray, "numpy", lambda array: None),
    ]:
        monkeypatch.setattr(owner, name, replacement)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return kernels


@pytest.mark.parametrize("captured", [False, True])
def test_only_a_captured_table_outlives_the_cache(launched, monkeypatch, captured):
    monkeypatch.setattr(call.Call, "is_captured", lambda _: captured)
    monkeypatch.setattr(rope, "_captured", set())
    qref_cuda.rope(np.ones((1, 1, 8), np.float32), np.array([1]))
    forget_rope_tables()
    assert len(rope._uploaded) == captured


@pytest.mark.parametrize("source", ["ops/norm.cu", "ops/activation.cu", "ops/rope.cu"])
@pytest.mark.slow
def test_kernels_compile_for_every_generation(launched, source):
    for one in CALLS:
        one.run(qref_cuda)
    kernels = list(dict.fromkeys(kernel for kernel in launched if kernel.source == source))
    assert len(kernels) >= len(ARCHITECTURES)
    for kernel, arch in zip(kernels, itertools.cycle(ARCHITECTURES)):
        assert_compiles(kernel, arch)


def test_sizes_and_numbers_do_not_multiply_kernels(launched):
    for tokens, heads, number in [(1, 32, 1e-6), (7, 40, 1e-5), (3, 8, 0.1)]:
        x = np.zeros((tokens, heads * 128), np.float16)
        qref_cuda.norm(x, x[0], qref.Norm(eps=number))
        qref_cuda.rope(x.reshape(tokens, heads, 128), np.arange(tokens), qref.Rope(base=1 / number))
        qref_cuda.glu(x, x, qref.Glu(limit=number))
    assert len(set(launched)) == 3
