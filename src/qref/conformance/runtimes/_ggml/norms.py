"""`norm` and `add_norm`, as `build_norm` has them. They round less than `Norm.rounds` may."""

import math
from typing import Any

import numpy as np

from qref.config import Norm
from qref.conformance.runtimes._ggml.graph import Graph, Tensor, shape_of
from qref.errors import UnsupportedError
from qref.numerics import FLOAT32, Array, as_dtype


def norm(
    graph: Graph,
    x: Array,
    weight: Array | None = None,
    norm: Norm | None = None,
    *,
    bias: Array | None = None,
    gate: Array | None = None,
    dtype: Any = None,
) -> Array:
    norm = norm or Norm()
    grouped = _groups(graph, x, norm, weight, bias)
    gates = None if gate is None else _groups(graph, gate, norm, weight, bias)
    out = _normed(graph, norm, grouped, weight, bias, gates)
    return graph.result(out, x.shape, as_dtype(dtype or x.dtype))


def add_norm(
    graph: Graph,
    x: Array,
    residual: Array,
    weight: Array | None = None,
    norm: Norm | None = None,
    *,
    bias: Array | None = None,
    dtype: Any = None,
) -> tuple[Array, Array]:
    norm = norm or Norm()
    if norm.residual == "clamped":
        raise UnsupportedError("clamped residuals")
    total = graph.add(*(_groups(graph, side, norm, weight, bias) for side in (x, residual)))
    kept = graph.to(total, residual.dtype)
    source = total if norm.residual == "unrounded" else graph.to(kept, FLOAT32)
    out = graph.to(_normed(graph, norm, source, weight, bias), as_dtype(dtype or x.dtype))
    graph.run(kept, out)
    return graph.read(out, x.shape), graph.read(kept, x.shape)


def _groups(graph: Graph, x: Array, norm: Norm, *companions: Array | None) -> Tensor:
    """[rows, groups, group]. Over a row's groups, the weight and the bias do not repeat."""
    if not (group := norm.group_size or x.shape[-1]):
        raise UnsupportedError("means of no values")
    span = max([group] + [each.size for each in companions if each is not None])
    return graph.floats(x.reshape(x.size // span, span // group, group))


def _normed(
    graph: Graph,
    norm: Norm,
    x: Tensor,
    weight: Array | None,
    bias: Array | None,
    gate: Tensor = None,
) -> Tensor:
    group = shape_of(x)[-1]
    first: list[Tensor] = []  # what multiplies the input
    last: list[Tensor] = []  # and the normalized values
    if weight is not None:  # llama.cpp's converter adds the offset, in float32
        gain = weight.astype(FLOAT32).reshape(-1, group) + np.float32(norm.weight_offset or -0.0)
        (first if norm.weight_first else last).append(graph.floats(gain))
    if gate is not None:
        gate = graph.silu(gate) if norm.gate == "silu" else graph.sigmoid(gate)
        first += [gate] * norm.gate_first

    for factor in first:
        x = graph.mul(x, factor)
    if norm.kind == "l2":  # ggml_l2_norm has its eps outside the root
        x = graph.scale(graph.rms_norm(x, norm.eps / group), 1 / math.sqrt(group))
    else:
        name = {"rms": "rms_norm", "layer": "norm", "l2_floor": "l2_norm"}[norm.kind]
        x = getattr(graph, name)(x, norm.eps)
    for factor in last:
        x = graph.mul(x, factor)
    if bias is not None:
        x = graph.add(x, graph.floats(bias.reshape(-1, group)))
    return x if gate is None or norm.gate_first else graph.mul(x, gate)
