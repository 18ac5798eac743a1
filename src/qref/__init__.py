"""The right answer, to the byte, for the arithmetic of quantized language models."""

import importlib.util
from typing import TYPE_CHECKING

# A name is imported when it is first used, so that a short command loads only what it needs.
_NAMES = {
    "qref.checkpoint": ("Checkpoint", "load"),
    "qref.config": ("Attention", "Glu", "Norm", "Rope", "Router", "Scale", "Scalings"),
    "qref.conformance": ("check",),
    "qref.encoders.calibrated.hessian": ("Hessian",),
    "qref.errors": ("QrefError", "UnsupportedError"),
    "qref.formats": ("Format", "QTensor"),
    "qref.formats.bank": ("ExpertBank",),
    "qref.model": ("Model",),
    "qref.ops.activation": ("glu", "scale", "softcap"),
    "qref.ops.attention": ("attention",),
    "qref.ops.calibrated": ("quantize_calibrated",),
    "qref.ops.dequantize": ("dequantize", "gather"),
    "qref.ops.experts": ("experts",),
    "qref.ops.matmul": ("matmul",),
    "qref.ops.norm": ("add_norm", "norm"),
    "qref.ops.quantize": ("quantize",),
    "qref.ops.rope": ("rope",),
    "qref.ops.routing": ("route",),
}

if TYPE_CHECKING:
    from qref import formats, launch, numerics
    from qref.checkpoint import Checkpoint, load
    from qref.config import Attention, Glu, Norm, Rope, Router, Scale, Scalings
    from qref.conformance import check
    from qref.encoders.calibrated.hessian import Hessian
    from qref.errors import QrefError, UnsupportedError
    from qref.formats import Format, QTensor
    from qref.formats.bank import ExpertBank
    from qref.model import Model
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
else:

    def __getattr__(name: str) -> object:
        home = next((module for module, names in _NAMES.items() if name in names), None)
        if home:
            return globals().setdefault(name, getattr(importlib.import_module(home), name))
        if name.isidentifier() and importlib.util.find_spec(f"qref.{name}"):
            return importlib.import_module(f"qref.{name}")
        raise AttributeError(f"module 'qref' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__all__)


__all__ = [
    "Attention",
    "Checkpoint",
    "ExpertBank",
    "Format",
    "Glu",
    "Hessian",
    "Model",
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
