"""The right answer, to the byte, for the arithmetic of quantized language models."""

from qref import launch, numerics
from qref.checkpoint import Checkpoint, load
from qref.config import Glu, Norm, Rope, Scale, Scalings
from qref.conformance import check
from qref.errors import QrefError, UnsupportedError
from qref.formats import Format, QTensor
from qref.ops.activation import glu, scale, softcap
from qref.ops.dequantize import dequantize, gather
from qref.ops.matmul import matmul
from qref.ops.norm import add_norm, norm
from qref.ops.quantize import quantize
from qref.ops.rope import rope

__all__ = [
    "Checkpoint",
    "Format",
    "Glu",
    "Norm",
    "QTensor",
    "QrefError",
    "Rope",
    "Scale",
    "Scalings",
    "UnsupportedError",
    "add_norm",
    "check",
    "dequantize",
    "gather",
    "glu",
    "launch",
    "load",
    "matmul",
    "norm",
    "numerics",
    "quantize",
    "rope",
    "scale",
    "softcap",
]
