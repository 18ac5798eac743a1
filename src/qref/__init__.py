"""The right answer, to the byte, for the arithmetic of quantized language models."""

from qref import formats, launch, numerics
from qref.checkpoint import Checkpoint, load
from qref.config import Attention, Glu, Norm, Rope, Router, Scale, Scalings
from qref.conformance import check
from qref.encoders.calibrated.hessian import Hessian
from qref.errors import QrefError, UnsupportedError
from qref.formats import Format, QTensor
from qref.formats.bank import ExpertBank
from qref.ops.activation import glu, scale, softcap
from qref.ops.attention import attention
from qref.ops.calibrated import quantize_calibrated
from qref.ops.dequantize import dequantize, gather
from qref.ops.experts import experts
from qref.ops.matmul import matmul
from qref.ops.norm import add_norm, norm
from qref.ops.quantize import quantize
from qref.ops.rope import rope
from qref.ops.routing import route

__all__ = [
    "Attention",
    "Checkpoint",
    "ExpertBank",
    "Format",
    "Glu",
    "Hessian",
    "Norm",
    "QTensor",
    "QrefError",
    "Rope",
    "Router",
    "Scale",
    "Scalings",
    "UnsupportedError",
    "add_norm",
    "attention",
    "check",
    "dequantize",
    "experts",
    "formats",
    "gather",
    "glu",
    "launch",
    "load",
    "matmul",
    "norm",
    "numerics",
    "quantize",
    "quantize_calibrated",
    "rope",
    "route",
    "scale",
    "softcap",
]
