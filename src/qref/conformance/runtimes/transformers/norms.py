"""Norms: for each formula and order of casts, the class of a model that has it."""

import inspect
from dataclasses import replace
from typing import Any

from qref.config import Norm
from qref.conformance.runtimes._arguments import require
from qref.conformance.runtimes._torch_arrays import to_torch
from qref.conformance.runtimes.transformers.models import model_code, parameter
from qref.numerics import Array

_STEPWISE = ("statistics", "scale")
_ROUNDED_GAIN = Norm(weight_offset=1, rounds=("gain",))

# eps and the size of a group are arguments, and so are left out of the keys.
_WEIGHTED = {
    Norm(): "olmo2.Olmo2RMSNorm",
    Norm(rounds=("normalized",)): "llama.LlamaRMSNorm",
    Norm(weight_offset=1): "gemma3.Gemma3RMSNorm",
    _ROUNDED_GAIN: "muse_spark.MuseSparkTextCenteredRMSNorm",
    replace(_ROUNDED_GAIN, weight_first=True): "muse_spark.MuseSparkTextInputScaledRMSNorm",
    replace(_ROUNDED_GAIN, kind="layer"): "nemotron.NemotronLayerNorm1P",
    Norm(gate="silu"): "lara_mini.LaraMiniRMSNormGated",
    Norm(gate="sigmoid"): "kimi_linear.KimiLinearRMSNormGated",
    Norm(gate="silu", rounds=("normalized", "weighted")): "qwen3_next.Qwen3NextRMSNormGated",
    Norm(kind="layer"): "cohere.CohereLayerNorm",
}
_GROUPED = {
    Norm(weight_offset=1): "qwen4.Qwen4TextRMSNorm",
    Norm(gate="silu", gate_first=True, rounds=("normalized",)): "zamba2.Zamba2RMSNormGated",
}
_WEIGHTLESS = {
    Norm(): "llama4.Llama4TextWeightlessRMSNorm",
    Norm(rounds=("scale",)): "deepseek_v4.DeepseekV4UnweightedRMSNorm",
    Norm(kind="l2"): "dory.DoryL2Norm",
    Norm(kind="l2", rounds=_STEPWISE): "qwen3_next.l2norm",
    Norm(kind="l2", rounds=_STEPWISE, divide=True): "kimi_linear.l2norm",
}


def norm(
    x: Array,
    weight: Array | None,
    norm: Norm,
    *,
    bias: Array | None = None,
    gate: Array | None = None,
    dtype: object = None,
) -> Any:
    classes = _WEIGHTLESS if weight is None else _GROUPED if norm.group_size else _WEIGHTED
    formula = replace(norm, eps=Norm().eps, group_size=None)
    require(formula in classes, "norms that no model here has")
    require(dtype in (None, x.dtype), "a result of another type than x")
    code = model_code(classes[formula])
    if inspect.isfunction(code):
        return code(to_torch(x), eps=norm.eps)
    if weight is None:
        return code(eps=norm.eps)(to_torch(x))

    require(weight.dtype == x.dtype, "a weight of another type than x")
    require(weight.shape[-1] == x.shape[-1], "one weight for every group")
    groups = {"group_size": norm.group_size} if norm.group_size else {}
    module = code(x.shape[-1], eps=norm.eps, **groups)
    require(hasattr(module, "bias") == (bias is not None), "a bias, which is PyTorch's own norm")
    module.weight = parameter(weight)
    if bias is not None:
        module.bias = parameter(bias)
    return module(*(to_torch(each) for each in (x, gate) if each is not None))
