"""qref's operations as Triton kernels. Each returns the reference's bytes or raises."""

from importlib.util import find_spec

from qref.errors import UnsupportedError

if missing := [name for name in ("torch", "triton") if find_spec(name) is None]:
    raise UnsupportedError(
        f"the Triton backend needs {' and '.join(missing)}: pip install 'qref-llm[triton]'"
    )

from qref_triton.fitting import Fit, fits
from qref_triton.interpreter import interpret
from qref_triton.ops.activation.call import glu, scale, softcap
from qref_triton.ops.attention.call import attention, attention_ladder, attention_workspace
from qref_triton.ops.dequantize.call import dequantize, gather
from qref_triton.ops.experts.call import experts, experts_workspace
from qref_triton.ops.matmul.call import matmul, matmul_workspace, native_arithmetic
from qref_triton.ops.norm.call import add_norm, norm
from qref_triton.ops.quantize.call import quantize
from qref_triton.ops.rope.call import rope
from qref_triton.ops.routing.call import route
from qref_triton.runtime.launch import device
from qref_triton.runtime.weights import prepare

__all__ = [
    "Fit",
    "add_norm",
    "attention",
    "attention_ladder",
    "attention_workspace",
    "dequantize",
    "device",
    "experts",
    "experts_workspace",
    "fits",
    "gather",
    "glu",
    "interpret",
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
