"""qref's operations in CUDA C++, compiled on first use by NVRTC. It needs no torch and no build.

This module is a `qref.backend.Backend`: each operation returns the reference's bytes or raises.
"""

from qref_cuda.ops.activation import glu, scale, softcap
from qref_cuda.ops.attention import attention, attention_workspace
from qref_cuda.ops.attention.ladder import attention_ladder
from qref_cuda.ops.dequantize import dequantize, gather
from qref_cuda.ops.experts import experts, experts_workspace
from qref_cuda.ops.matmul import matmul, matmul_workspace, native_arithmetic
from qref_cuda.ops.norm import add_norm, norm
from qref_cuda.ops.quantize import quantize
from qref_cuda.ops.rope import rope
from qref_cuda.ops.routing import route
from qref_cuda.ops.weights import prepare
from qref_cuda.runtime.arrays import DeviceArray
from qref_cuda.runtime.call import device

__all__ = [
    "DeviceArray",
    "add_norm",
    "attention",
    "attention_ladder",
    "attention_workspace",
    "dequantize",
    "device",
    "experts",
    "experts_workspace",
    "gather",
    "glu",
    "matmul",
    "matmul_workspace",
    "native_arithmetic",
    "norm",
    "prepare",
    "quantize",
    "rope",
    "route",
    "scale",
    "softcap",
]
