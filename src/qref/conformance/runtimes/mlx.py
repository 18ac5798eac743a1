"""MLX on the CPU: its quantization modes, and the fused operations of `mlx.core.fast`."""

from importlib import metadata
from typing import Any

import mlx.core as mx
import mlx.nn as nn
import numpy as np

from qref.config import Attention, Glu, Norm, Rope
from qref.conformance.runtimes._arguments import (
    SequenceInputs,
    attend_each,
    precision,
    require,
    require_one_type,
    require_plain_glu,
    require_plain_norm,
)
from qref.errors import UnsupportedError
from qref.formats import QTensor, find_format
from qref.formats.mlx import Mlx
from qref.formats.options import DTYPE_NAMES
from qref.numerics import FLOAT32, Array, as_dtype, bits_of

_MODES = {"ocp.mxfp4": "mxfp4", "ocp.mxfp8": "mxfp8"}
_ACTIVATIONS = {
    "silu": "silu",
    "gelu": "gelu",
    "gelu_tanh": "gelu_approx",
    "relu": "relu",
    "relu2": "relu2",
    "sigmoid": "sigmoid",
}


def version() -> str:
    return metadata.version("mlx")


def to_mlx(array: Array, dtype: object = None) -> Any:
    """Bit for bit, and then through its own cast to `dtype`."""
    require(hasattr(mx, array.dtype.name), f"arrays of {array.dtype}")
    same = mx.array(np.ascontiguousarray(bits_of(array))).view(_mlx_dtype(array.dtype))
    return same.astype(_mlx_dtype(dtype or array.dtype))


def from_mlx(array: Any, dtype: object = None) -> Array:
    array = array if dtype is None else array.astype(_mlx_dtype(dtype))
    integers = array.view(getattr(mx, f"uint{8 * array.itemsize}"))
    return np.array(integers).view(str(array.dtype).rpartition(".")[2])


def _mlx_dtype(dtype: object) -> Any:
    return getattr(mx, as_dtype(dtype).name)


def _weight(w: Any, dtype: object) -> tuple[list[Any], dict[str, Any]]:
    """The arrays and options that describe `w`. MLX works in the type of an affine scale."""
    if isinstance(w, QTensor) and isinstance(w.format, Mlx):
        codes, *floats = w.parts.values()
        require(dtype in (FLOAT32, floats[0].dtype), "16 bits of another kind than the scales'")
        options = {"group_size": w.format.group_size, "bits": w.format.bits}
        return [to_mlx(codes), *(to_mlx(each, dtype) for each in floats)], options
    if isinstance(w, QTensor) and w.format.name in _MODES:
        codes, scales = w.parts.values()
        return [to_mlx(codes.view(np.uint32)), to_mlx(scales)], {"mode": _MODES[w.format.name]}
    raise UnsupportedError("formats that it has no mode for")


def dequantize(w: QTensor, dtype: object) -> Array:
    arrays, options = _weight(w, dtype)
    require(w.rows and w.width, "empty tensors")
    return from_mlx(mx.dequantize(*arrays, **options, dtype=_mlx_dtype(dtype)))


def quantize(x: Array, format: str, importance: Array | None = None, **options: object) -> QTensor:
    """It gives its scales the type of x, and works in float32 whatever that is."""
    target = find_format(format)
    if not isinstance(target, Mlx):
        raise UnsupportedError("encoders other than its affine one")
    codes, *floats = mx.quantize(to_mlx(x, FLOAT32), target.group_size, target.bits)
    scales, biases = (from_mlx(each, DTYPE_NAMES[target.scale_type]) for each in floats)
    return QTensor(target, x.shape, {"weight": from_mlx(codes), "scales": scales, "biases": biases})


def matmul(x: Array, w: Any, *, bias: Array | None = None, **options: Any) -> Array:
    require(bias is None, "a bias")
    operand, result = precision(x, options)
    arrays, mode = _weight(w, operand)
    return from_mlx(mx.quantized_matmul(to_mlx(x, operand), *arrays, **mode), result)


def rope(x: Array, positions: Array, rope: Rope, *, sequence_length: int | None = None) -> Array:
    """On a CPU it rounds every step, so for a convention that rounds less it gets float32.

    Each token is a batch entry of its own, so that its position can be an offset.
    """
    is_plain = rope.schedule in ("default", "linear") and not rope.divisors
    require(is_plain, "schedules whose frequencies the caller works out")
    require(not (rope.sections or rope.trailing or rope.reverse), "axes, trailing and reversal")
    require(rope.pairing != "adjacent_to_half", "a change of pairing")
    require(x.size, "empty tensors")
    turned = mx.fast.rope(
        to_mlx(x[:, :, None], x.dtype if rope.casts == "stepwise" else FLOAT32),
        rope.width or x.shape[-1],
        traditional=rope.pairing == "adjacent",
        base=rope.base,
        scale=1 / rope.factor,
        offset=to_mlx(positions.astype(np.int32)),
    )
    return from_mlx(turned, x.dtype)[:, :, 0]


def norm(
    x: Array,
    weight: Array | None,
    norm: Norm,
    *,
    bias: Array | None = None,
    gate: Array | None = None,
    dtype: object = None,
) -> Array:
    """On a CPU it rounds before the weight, so for a convention that does not it gets float32."""
    require(norm.kind in ("rms", "layer"), "L2 norms")
    require_plain_norm(norm, weight)
    require_one_type(x, weight, dtype)
    require(x.size, "empty tensors")
    working = x.dtype if weight is None or "normalized" in norm.rounds else FLOAT32
    rows, gain, shift = (None if a is None else to_mlx(a, working) for a in (x, weight, bias))
    if norm.kind == "layer":
        return from_mlx(mx.fast.layer_norm(rows, gain, shift, norm.eps), x.dtype)
    return from_mlx(mx.fast.rms_norm(rows, gain, norm.eps), x.dtype)


def glu(gate: Array, up: Array | None, glu: Glu, *, dtype: object = None) -> Array:
    """One of the activations of `mlx.nn`, and its product."""
    require_plain_glu(glu, _ACTIVATIONS)
    result = dtype or gate.dtype
    working = result if glu.casts == "stepwise" else FLOAT32
    active = getattr(nn, _ACTIVATIONS[glu.activation])(to_mlx(gate, working))
    return from_mlx(active if up is None else active * to_mlx(up, working), result)


def attention(q: Array, k: Any, v: Any, attention: Attention, **options: Any) -> Array:
    require(attention.softcap is None, "softcaps")
    operand, result = precision(q, options)
    sinks = to_mlx(options["sinks"], operand) if "sinks" in options else None

    def attend(sequence: SequenceInputs) -> Array:
        query, key, value = (to_mlx(each, operand) for each in sequence[:3])
        scale, mask = attention.scale or q.shape[-1] ** -0.5, mx.array(sequence.visible)
        out = mx.fast.scaled_dot_product_attention(
            query, key, value, scale=scale, mask=mask, sinks=sinks
        )
        return from_mlx(out, result)

    return attend_each(attend, q, k, v, attention, options)
