"""Round-to-nearest for the formats outside GGUF. Each program that writes one has its *rule*."""

from collections.abc import Callable
from functools import partial

from qref.encoders.layers import affine, bitsandbytes, compressed_tensors, floats, grouped
from qref.encoders.layers.arithmetic import Numbers
from qref.formats import LayerFormat
from qref.formats.awq import Awq
from qref.formats.bitnet import BitNet
from qref.formats.bnb import Bnb, BnbInt8
from qref.formats.compressed_tensors import CtInt8, CtPacked
from qref.formats.fp8 import Fp8
from qref.formats.gptq import Gptq
from qref.formats.hqq import Hqq
from qref.formats.marlin import Marlin
from qref.formats.matmulnbits import MatMulNBits
from qref.formats.mlx import Mlx
from qref.formats.mx import Mx
from qref.formats.nvfp4 import CtNvfp4, ModeloptNvfp4
from qref.numerics import Array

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
        case Bnb():
            rules["bitsandbytes"] = bitsandbytes.four_bit
        case BnbInt8():
            rules["bitsandbytes"] = bitsandbytes.int8
        case Hqq():
            rules["hqq"] = affine.hqq
        case Mlx():
            rules["mlx"] = affine.mlx
        case MatMulNBits() if format.zeros != "fzp":  # its quantizer writes no float zeros
            rules["onnxruntime"] = affine.onnxruntime
        case BitNet():
            rules["transformers"] = affine.bitnet
    return rules
