"""PyTorch on the CPU: its casts, and the functions of `torch.nn.functional`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from qref.config import Attention, Glu, Norm
from qref.conformance.runtimes._arguments import (
    SequenceInputs,
    attend_each,
    plain_array,
    precision,
    require,
    require_one_type,
    require_plain_glu,
    require_plain_norm,
)
from qref.conformance.runtimes._torch_arrays import from_torch, to_torch, torch_dtype
from qref.errors import UnsupportedError
from qref.formats import PlainFormat, QTensor, find_format
from qref.numerics import Array

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "sigmoid": torch.sigmoid,
}


def version() -> str:
    return str(torch.__version__)


def dequantize(w: QTensor, dtype: object) -> Tensor:
    return to_torch(plain_array(w)).to(torch_dtype(dtype))


def quantize(x: Array, format: str, importance: Array | None = None, **options: object) -> Tensor:
    target = find_format(format)
    if not isinstance(target, PlainFormat):
        raise UnsupportedError("packed formats")
    rows = to_torch(x).reshape(math.prod(x.shape[:-1]), x.shape[-1])
    return rows.to(torch_dtype(target.dtype)).contiguous().view(torch.uint8)


def matmul(x: Array, w: Any, *, bias: Array | None = None, **options: Any) -> Tensor:
    weight, (operand, result) = plain_array(w), map(torch_dtype, precision(x, options))
    require(weight.ndim == 2, "a weight for each batch entry")
    operands = (to_torch(each).to(operand) for each in (x, weight, bias) if each is not None)
    return F.linear(*operands).to(result)


def norm(
    x: Array,
    weight: Array | None,
    norm: Norm,
    *,
    bias: Array | None = None,
    gate: Array | None = None,
    dtype: object = None,
) -> Tensor:
    """Its norms round once, which is within the bound of those that round on the way too."""
    require(norm.kind != "l2", "the L2 norm with eps under the root")
    require_plain_norm(norm, weight)
    require_one_type(x, weight, dtype)
    gain, shift = (None if each is None else to_torch(each) for each in (weight, bias))
    if norm.kind == "l2_floor":  # given 16 bits, it would round the length to them
        return F.normalize(to_torch(x).float(), dim=-1, eps=norm.eps).to(torch_dtype(x.dtype))
    if norm.kind == "layer":
        return F.layer_norm(to_torch(x), x.shape[-1:], gain, shift, norm.eps)
    return F.rms_norm(to_torch(x), x.shape[-1:], gain, norm.eps)


def glu(gate: Array, up: Array, glu: Glu, *, dtype: object = None) -> Tensor:
    """One of its activations, and its product."""
    require_plain_glu(glu, _ACTIVATIONS)
    result = torch_dtype(dtype or gate.dtype)
    working = result if glu.casts == "stepwise" else torch.float32
    active = _ACTIVATIONS[glu.activation](to_torch(gate).to(working))
    return (active * to_torch(up).to(working)).to(result)


def attention(q: Array, k: Any, v: Any, attention: Attention, **options: Any) -> Array:
    require(attention.softcap is None and "sinks" not in options, "softcaps and sinks")
    operand, result = map(torch_dtype, precision(q, options))

    def attend(sequence: SequenceInputs) -> Array:
        query, key, value = (to_torch(each).to(operand) for each in sequence[:3])
        out = F.scaled_dot_product_attention(
            query, key, value, to_torch(sequence.visible), scale=attention.scale, enable_gqa=True
        )
        return from_torch(out.to(result))

    return attend_each(attend, q, k, v, attention, options)
