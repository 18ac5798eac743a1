"""Activations, eager attention and the loop over experts."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from transformers import masking_utils
from transformers.activations import ACT2FN

from qref.config import Attention, Glu
from qref.conformance.runtimes._arguments import (
    SequenceInputs,
    attend_each,
    plain_array,
    precision,
    require,
)
from qref.conformance.runtimes._torch_arrays import from_torch, to_torch, torch_dtype
from qref.conformance.runtimes.transformers.models import model_code, parameter
from qref.conformance.runtimes.transformers.weights import dequantize
from qref.errors import UnsupportedError
from qref.formats import BlockFormat, QTensor
from qref.formats.bank import ExpertBank
from qref.numerics import FLOAT32, Array

_ACTIVATIONS = {
    "silu": "silu",
    "gelu": "gelu",
    "gelu_tanh": "gelu_pytorch_tanh",
    "relu": "relu",
    "relu2": "relu2",
    "sigmoid": "sigmoid",
}


def glu(gate: Array, up: Array | None, glu: Glu, *, dtype: object = None) -> Any:
    result = torch_dtype(dtype or gate.dtype)
    working = result if glu.casts == "stepwise" else torch.float32
    sides = [to_torch(each).to(working) for each in (gate, up) if each is not None]
    return _activate(replace(glu, casts="once"), *sides).to(result)


def _activate(glu: Glu, gate: torch.Tensor, up: torch.Tensor | None = None) -> Any:
    if glu == _gpt_oss(glu) and up is not None:
        owner = SimpleNamespace(alpha=glu.alpha, limit=glu.limit)
        alternating = torch.stack([gate, up], -1).flatten(-2)
        return model_code("gpt_oss.GptOssExperts")._apply_gate(owner, alternating)
    if glu.gate_softcap and glu.up_softcap:
        config = SimpleNamespace(mlp_gate_softcap=glu.gate_softcap, mlp_up_softcap=glu.up_softcap)
        return model_code("inkling2.Inkling2SoftcappedSwiGLU")(config)(gate, up)
    require(glu.activation in _ACTIVATIONS, "activations whose constants it stores another way")
    activation = ACT2FN[_ACTIVATIONS[glu.activation]]
    if up is None:
        return activation(gate)

    # An MLP's own `forward`, with projections that hand over the case's gate and up.
    mlp = SimpleNamespace(act_fn=activation, limit=glu.limit, down_proj=lambda hidden: hidden)
    mlp.gate_proj, mlp.up_proj = lambda x: gate, lambda x: up
    code = model_code(_mlp_class(glu))
    if glu.sparsity is not None:
        mlp.activation_sparsity, mlp.std_multiplier = 1, torch.tensor(glu.sparsity)
        mlp._gaussian_topk = lambda inputs: code._gaussian_topk(mlp, inputs)
    return code.forward(mlp, None)


def _gpt_oss(glu: Glu) -> Glu:
    """gpt-oss's activation, with the constants of `glu`."""
    return Glu(activation="swish", alpha=glu.alpha, limit=glu.limit, up_offset=1, casts=glu.casts)


def _mlp_class(glu: Glu) -> str:
    plain = Glu(activation=glu.activation)
    if glu == plain:
        return "llama.LlamaMLP"
    if glu == replace(plain, sparsity=glu.sparsity):
        return "gemma3n.Gemma3nTextMLP"
    if glu == replace(plain, limit=glu.limit, limit_after=glu.limit_after):
        return "bailing_hybrid.BailingHybridMLP" if glu.limit_after else "deepseek_v4.DeepseekV4MLP"
    raise UnsupportedError("activations that no model here has")


def softcap(x: Array, cap: float, *, casts: str = "once", dtype: object = None) -> Any:
    result = torch_dtype(dtype or x.dtype)
    values = to_torch(x).to(result if casts == "stepwise" else torch.float32)
    return model_code("inkling2.Inkling2Softcap")(cap)(values).to(result)


def attention(q: Array, k: Any, v: Any, attention: Attention, **options: Any) -> Array:
    """Gemma 2's eager attention, or with sinks gpt-oss's, under the library's additive mask."""
    operand, result = map(torch_dtype, precision(q, options))
    module = SimpleNamespace(training=False, num_key_value_groups=q.shape[1] // k.shape[-2])
    if "sinks" in options:
        require(attention.softcap is None, "a softcap with sinks")
        module.sinks = to_torch(options["sinks"]).to(operand)
    eager = model_code(f"{'gpt_oss' if 'sinks' in options else 'gemma2'}.eager_attention_forward")
    scaling = attention.scale or q.shape[-1] ** -0.5

    def attend(sequence: SequenceInputs) -> Array:
        visible = to_torch(sequence.visible)[0, 0]
        mask = masking_utils.eager_mask(
            1, *visible.shape, mask_function=lambda _, __, i, j: visible[i, j], dtype=operand
        )
        query, key, value = (to_torch(each).to(operand) for each in sequence[:3])
        out, _ = eager(module, query, key, value, mask, scaling=scaling, softcap=attention.softcap)
        return from_torch(out.transpose(1, 2).to(result))

    return attend_each(attend, q, k, v, attention, options)


def experts(
    x: Array, ids: Array, weights: Array, bank: ExpertBank, glu: Glu, **options: Any
) -> Any:
    """Mixtral's experts, or gpt-oss's, on weights that its own GGUF decoders have unpacked."""
    require(options.keys() <= {"arithmetic", "dtype"}, "shared experts, and weights on the input")
    require(options.get("arithmetic", "ieee") == "ieee", "arithmetics other than ieee")
    count, hidden, inner = bank.down.shape
    config = SimpleNamespace(
        num_local_experts=count,
        hidden_size=hidden,
        intermediate_size=inner,
        _experts_implementation="eager",
    )
    stored = {name: _unpacked(getattr(bank, name)) for name in bank.names}
    if glu == _gpt_oss(glu) and bank.interleaved and bank.down_bias is not None:
        config.swiglu_alpha, config.swiglu_limit = glu.alpha, glu.limit
        module = model_code("gpt_oss.GptOssExperts")(config)
        for name in bank.names:
            setattr(module, f"{name}_proj", parameter(stored[name].mT))
            setattr(module, f"{name}_proj_bias", parameter(bank.projection(name)[1].astype("f4")))
    else:
        is_plain = glu.activation in _ACTIVATIONS and glu == Glu(activation=glu.activation)
        has_gate = bank.names != ("up", "down") and not bank.interleaved
        require(is_plain and has_gate and bank.down_bias is None, "experts of other models")
        config.hidden_act = _ACTIVATIONS[glu.activation]
        module = model_code("mixtral.MixtralExperts")(config)
        module.down_proj = parameter(stored.pop("down"))
        module.gate_up_proj = parameter(torch.cat(list(stored.values()), 1))

    tokens, chosen, shares = (to_torch(np.atleast_2d(a)).flatten(0, -2) for a in (x, ids, weights))
    out = module(tokens.float(), chosen.long(), shares.float())
    return out.reshape(x.shape).to(torch_dtype(options.get("dtype", x.dtype)))


def _unpacked(w: QTensor | Array) -> Any:
    if isinstance(w, QTensor) and isinstance(w.format, BlockFormat):
        return dequantize(w, FLOAT32)
    return to_torch(plain_array(w)).float()
