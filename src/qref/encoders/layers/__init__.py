"""Round-to-nearest for formats that several programs write, each by its own *rule*.

A format with one producer has its encoder beside its decoder, as `LayerFormat.encode`.
"""

from collections.abc import Callable
from functools import partial

from qref.encoders.layers import compressed_tensors, floats, grouped
from qref.encoders.layers.arithmetic import Numbers
from qref.formats import LayerFormat
from qref.formats.awq import Awq
from qref.formats.compressed_tensors import CtInt8, CtPacked
from qref.formats.fp8 import Fp8
from qref.formats.gptq import Gptq
from qref.formats.marlin import Marlin
from qref.formats.mx import Mx
from qref.formats.nvfp4 import CtNvfp4, ModeloptNvfp4
from qref.numerics import FLOAT32, Array, cast

_Rules = dict[str, Callable[..., Numbers]]


def rules_of(format: LayerFormat) -> dict[str, Callable[[Array], Numbers]]:
    """The format's encoders by name, the default first. Each takes a finite matrix [N, K]."""
    return {name: partial(encode, format) for name, encode in _rules(format).items()}


def _rules(format: LayerFormat) -> _Rules:
    rules: _Rules = {}
    match format:
        case Fp8():
            if format.scale_type in ("f32", "ue8m0"):
                rules["transformers"] = floats.transformers_fp8
            if format.scale_type != "ue8m0":
                rules["compressed-tensors"] = compressed_tensors.fp8
        case Mx():
            rules["ocp"] = floats.ocp_mx
            for mode in ("floor", "ceil", "even", "rceil") if format.element != "int8" else ():
                rules[f"torchao-{mode}"] = partial(floats.torchao_mx, mode)
            if format.element in ("e2m1", "e2m3", "e4m3"):
                rules["compressed-tensors"] = compressed_tensors.microscaled
            if format.element == "e2m1":
                rules["modelopt"] = floats.modelopt_mxfp4
        case ModeloptNvfp4():
            rules = {"modelopt": floats.modelopt_nvfp4, "torchao": floats.torchao_nvfp4}
        case CtNvfp4():
            rules["compressed-tensors"] = compressed_tensors.two_level
        case CtPacked():
            rules["compressed-tensors"] = compressed_tensors.packed
        case CtInt8():
            rules["compressed-tensors"] = compressed_tensors.int8
        case Gptq() | Marlin():
            rules["autogptq"] = partial(grouped.autogptq, symmetric=True)
            if isinstance(format, Gptq) or format.has_zeros:
                rules["autogptq-asymmetric"] = partial(grouped.autogptq, symmetric=False)
        case Awq():
            rules["autoawq"] = grouped.autoawq
        case _ if format.has_encoder:
            rules["nearest"] = lambda format, x: format.encode(cast(x, FLOAT32))
    return rules
