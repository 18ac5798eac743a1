"""tinygrad on the CPU: its GGUF decoders, and its layers.

Its RoPE and its router are in `tinygrad.llm.model`, which the wheel of 0.14.0 cannot import.
"""

import os
import shutil
from importlib import metadata
from typing import Any

import numpy as np
from tinygrad import Context, Tensor, dtypes, nn
from tinygrad.llm import gguf

from qref.config import Attention, Glu, Norm
from qref.conformance.runtimes._arguments import (
    SequenceInputs,
    attend_each,
    precision,
    require,
    require_plain_glu,
)
from qref.errors import UnsupportedError
from qref.formats import QTensor, RowFormat
from qref.numerics import FLOAT32, Array, as_dtype, bits_of

# Named every time, because to find a default it would try to open every kind of device.
_DEVICE = "CPU"
_ACTIVATIONS = {
    "silu": Tensor.silu,
    "gelu_tanh": Tensor.gelu,
    "relu": Tensor.relu,
    "sigmoid": Tensor.sigmoid,
}


def version() -> str:
    if not shutil.which(compiler := os.environ.get("CC", "clang")):
        raise UnsupportedError(f"tinygrad compiles its kernels with {compiler}, which is not found")
    return metadata.version("tinygrad")


def _tensor(array: Array, dtype: object = None) -> Any:
    """Bit for bit, and then through its own cast to `dtype`."""
    require(array.size, "empty tensors")
    require(hasattr(dtypes, array.dtype.name), f"arrays of {array.dtype}")
    same = Tensor(bits_of(array).copy(), device=_DEVICE).bitcast(array.dtype.name)
    return same.cast(as_dtype(dtype or array.dtype).name)


def _array(tensor: Any, dtype: object) -> Array:
    dtype = as_dtype(dtype)
    integers = tensor.cast(dtype.name).bitcast(f"uint{8 * dtype.itemsize}")
    with Context(PARALLEL=0):  # for one small kernel, starting its workers costs more than it saves
        return np.array(integers.numpy()).view(dtype)


def _decoded(w: Any) -> Any:
    is_known = isinstance(w, QTensor) and isinstance(w.format, RowFormat)
    is_known = is_known and w.format.ggml_type in {*gguf._GGML_NATIVE, *gguf._GGML_QUANT}
    require(is_known, "formats that it has no decoder for")
    data = _tensor(w.parts["data"].reshape(-1))
    return gguf.ggml_data_to_tensor(data, w.rows * w.width, w.format.ggml_type).reshape(w.shape)


def dequantize(w: QTensor, dtype: object) -> Array:
    return _array(_decoded(w), dtype)


def matmul(x: Array, w: Any, *, bias: Array | None = None, **options: Any) -> Array:
    """It fuses the decoder into the product."""
    weight, (operand, result) = _decoded(w), precision(x, options)
    require(len(w.shape) == 2, "a weight for each batch entry")
    shift = None if bias is None else _tensor(bias, operand)
    return _array(_tensor(x, operand).linear(weight.cast(operand.name).T, shift), result)


def norm(
    x: Array,
    weight: Array | None,
    norm: Norm,
    *,
    bias: Array | None = None,
    gate: Array | None = None,
    dtype: object = None,
) -> Array:
    """Its RMS norm rounds as Llama's does. Its layer norm keeps to the type that it is given."""
    is_llamas = norm == Norm(eps=norm.eps, rounds=() if weight is None else ("normalized",))
    is_layer = norm == Norm(kind="layer", eps=norm.eps) and (weight is None) == (bias is None)
    require(is_llamas or is_layer, "norms other than Llama's and the layer norm")
    require(weight is None or weight.ndim == 1, "a weight for each head")
    require(dtype in (None, x.dtype), "a result of another type than x")
    working = FLOAT32 if is_layer else None
    module = (nn.LayerNorm if is_layer else nn.RMSNorm)(x.shape[-1], norm.eps, False)
    module.weight, module.bias = (a if a is None else _tensor(a, working) for a in (weight, bias))
    return _array(module(_tensor(x, working)), x.dtype)


def glu(gate: Array, up: Array, glu: Glu, *, dtype: object = None) -> Array:
    """One of its activations, and its product, in float32."""
    require_plain_glu(glu, _ACTIVATIONS)
    active = _ACTIVATIONS[glu.activation](_tensor(gate, FLOAT32))
    return _array(active * _tensor(up, FLOAT32), dtype or gate.dtype)


def attention(q: Array, k: Any, v: Any, attention: Attention, **options: Any) -> Array:
    is_plain = attention.softcap is None and attention.scale is None and "sinks" not in options
    require(is_plain, "softcaps, sinks and a scale of the model's own")
    operand, result = precision(q, options)

    def attend(sequence: SequenceInputs) -> Array:
        query, key, value = (_tensor(each, operand) for each in sequence[:3])
        mask = Tensor(sequence.visible, device=_DEVICE)
        return _array(query.scaled_dot_product_attention(key, value, mask, enable_gqa=True), result)

    return attend_each(attend, q, k, v, attention, options)
