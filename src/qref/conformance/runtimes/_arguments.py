"""Declining a case's arguments, or rearranging them for a runtime. Nothing here rounds."""

from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple

import numpy as np

from qref.config import Attention, Glu, Norm
from qref.conformance.case import Call
from qref.conformance.inputs.attention import layout_of, plan_of
from qref.errors import UnsupportedError
from qref.formats import PlainFormat, QTensor
from qref.formats.packing import stack
from qref.formats.tensor import layer_of, tensor_of
from qref.numerics import FLOAT32, Array, as_dtype
from qref.numerics.dtypes import DType


def require(condition: object, lacking: str) -> None:
    """Decline the call unless it holds. The report will say "Unsupported: `lacking`"."""
    if not condition:
        raise UnsupportedError(lacking)


def require_one_type(x: Array, weight: Array | None, dtype: object) -> None:
    """Runtimes' norms have one type for the input, the weight and the result."""
    require(weight is None or weight.dtype == x.dtype, "a weight of another type than x")
    require(dtype in (None, x.dtype), "a result of another type than x")


def require_plain_norm(norm: Norm, weight: Array | None) -> None:
    plain = Norm(kind=norm.kind, eps=norm.eps, rounds=norm.rounds)
    require(norm == plain, "gates, groups and offsets")
    require(weight is None or weight.ndim == 1, "a weight for each head")


def require_plain_glu(glu: Glu, activations: Container[str]) -> None:
    require(glu.activation in activations, "activations that it has no function for")
    require(glu == Glu(activation=glu.activation, casts=glu.casts), "limits, caps and sparsity")


def plain_array(w: Any) -> Array:
    """The values of a tensor in a plain format, such as f16."""
    if isinstance(w, np.ndarray):
        return w
    if not (isinstance(w, QTensor) and isinstance(w.format, PlainFormat)):
        raise UnsupportedError("packed or fused weights")
    return np.ascontiguousarray(w.parts["data"]).view(w.format.dtype).reshape(w.shape)


def decode_each(w: QTensor, decode: Callable[[QTensor], Array]) -> Array:
    """A stack of matrices, for a runtime that decodes one at a time."""
    count = int(np.prod(w.shape[:-2]))
    matrices = [decode(tensor_of(layer_of(w, index))) for index in range(count)]
    return np.stack(matrices).reshape(*w.shape[:-2], *matrices[0].shape)


def encode_each(x: Array, encode: Callable[[Array], QTensor]) -> QTensor:
    return encode(x) if x.ndim == 2 else stack([encode_each(each, encode) for each in x])


def precision(x: Array, options: dict[str, Any]) -> tuple[DType, DType]:
    """The types of a CPU runtime's operands and result that give the precision a call declares.

    "ieee" is float32. A tensor core's name declares operands of 16 bits, and runtimes give those
    a result of the same type.
    """
    arithmetic, result = options.get("arithmetic", "ieee"), as_dtype(options.get("dtype", x.dtype))
    operand = FLOAT32 if arithmetic == "ieee" else x.dtype
    require(arithmetic != "int8", "the int8 arithmetic")
    require(as_dtype(options.get("compute_dtype", operand)) == operand, "a separate compute_dtype")
    require(arithmetic == "ieee" or result == operand, "16-bit operands with another result")
    return operand, result


class SequenceInputs(NamedTuple):
    """One sequence of an attention call, out of its pages and in the layout that runtimes share."""

    q: Array  # [1, heads, queries, head]
    k: Array  # [1, kv_heads, keys, head], from the first key that some query sees
    v: Array
    visible: Array  # bool [1, 1, queries, keys]


def attend_each(
    attend: Callable[[SequenceInputs], Array],
    q: Array,
    k: Any,
    v: Any,
    attention: Attention | None,
    options: dict[str, Any],
) -> Array:
    """[tokens, heads, value_head], from an `attend` that gives [1, heads, queries, value_head]."""
    require(not isinstance(k, QTensor) and not isinstance(v, QTensor), "quantized caches")
    call = Call({"q": q, "k": k, "v": v, "attention": attention}, options)
    outputs = [attend(each)[0].swapaxes(0, 1) for each in _sequences(call)]
    require(outputs, "calls without a query")
    return np.concatenate(outputs)


def _sequences(call: Call) -> Iterator[SequenceInputs]:
    plan, (starts, lengths, table) = plan_of(call), layout_of(call)
    q, k, v = (call.inputs[name] for name in "qkv")
    for first, end, length, pages in zip(starts[:-1], starts[1:], lengths, table, strict=True):
        if first == end:
            continue
        require(length, "sequences without a key")
        position = np.arange(length - (end - first), length)[:, None]
        key = np.arange(max(position.min() - plan.before, 0), length)
        slots = (pages[key // plan.page_size], key % plan.page_size)[4 - k.ndim :]
        visible = (position - plan.before <= key) & (key <= position + plan.after)
        rows = (each.swapaxes(0, 1)[None].copy() for each in (q[first:end], k[slots], v[slots]))
        yield SequenceInputs(next(rows), next(rows), next(rows), visible[None, None])
