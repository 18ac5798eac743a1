"""The elementary functions on the GPU: every 16-bit input, and 2^24 sampled float32 ones."""

import pytest
import torch
from support import triton_functions
from support.function_inputs import (
    FUNCTIONS,
    assert_is_the_reference,
    cuda_expression,
    function_inputs,
)
from support.helpers import assert_same_bytes
from support.on_device import to_device, to_host

import qref
from qref_cuda.runtime.call import Call
from qref_cuda.runtime.compiler import Kernel

SOURCE = """
#include "numerics/functions.cuh"
#include "runtime/launch.cuh"
template <int> __global__ void apply(Chunk chunk, const float *in, float *out) {
  i64 n = chunk.x() * blockDim.x + threadIdx.x;
  float x = in[n];
  out[n] = EXPRESSION;
}
"""


def on_cuda(name, x, folder):
    source, out = folder / "apply.cu", torch.empty_like(x)
    source.write_text(SOURCE.replace("EXPRESSION", cuda_expression(name)))
    kernel, addresses = Kernel(str(source), "apply", (0,)), (x.data_ptr(), out.data_ptr())
    Call([x], None, None).launch(kernel, (len(x) // 256, 1), (256, 1), addresses)
    return out


@pytest.mark.gpu
@pytest.mark.parametrize("name", FUNCTIONS)
def test_both_backends_and_their_turing_code(name, tmp_path):
    x = function_inputs(2**24)
    on_gpu, results = to_device(x), []
    for arch in (None, "sm_75"):
        with qref.launch.restrict(arch):
            results += [
                on_cuda(name, on_gpu, tmp_path),
                triton_functions.evaluate(name, on_gpu, 512),
            ]
    first, *others = map(to_host, results)
    assert_is_the_reference(name, x, first)
    for other in others:
        assert_same_bytes(other, first)
