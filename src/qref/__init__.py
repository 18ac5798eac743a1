"""The right answer, to the byte, for the arithmetic of quantized language models."""

from qref import launch, numerics
from qref.checkpoint import Checkpoint, load
from qref.conformance import check
from qref.errors import QrefError, UnsupportedError
from qref.formats import Format, QTensor
from qref.ops.dequantize import dequantize, gather
from qref.ops.matmul import matmul
from qref.ops.quantize import quantize

__all__ = [
    "Checkpoint",
    "Format",
    "QTensor",
    "QrefError",
    "UnsupportedError",
    "check",
    "dequantize",
    "gather",
    "launch",
    "load",
    "matmul",
    "numerics",
    "quantize",
]
