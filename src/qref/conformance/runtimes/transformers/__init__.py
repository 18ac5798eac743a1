"""transformers on the CPU: for each convention, the code of one model that follows it."""

import transformers

from qref.conformance.runtimes.transformers.layers import attention, experts, glu, softcap
from qref.conformance.runtimes.transformers.norms import norm
from qref.conformance.runtimes.transformers.rotary import rope
from qref.conformance.runtimes.transformers.routers import route
from qref.conformance.runtimes.transformers.weights import dequantize, quantize

__all__ = [
    "attention",
    "dequantize",
    "experts",
    "glu",
    "norm",
    "quantize",
    "rope",
    "route",
    "softcap",
    "version",
]


def version() -> str:
    return str(transformers.__version__)
