"""`glu`, `softcap` and `scale`."""

import math
from dataclasses import replace
from typing import Any

from qref.config import Glu, Scale
from qref.config.scalings import as_scale
from qref.conformance.runtimes._ggml.graph import Graph, Tensor
from qref.errors import UnsupportedError
from qref.numerics import Array, as_dtype

_FUSED = {
    Glu(): "swiglu_split",
    Glu(activation="gelu"): "geglu_erf_split",
    Glu(activation="gelu_tanh"): "geglu_split",
    Glu(activation="relu"): "reglu_split",
}


def activate(graph: Graph, glu: Glu, gate: Tensor, up: Tensor = None) -> Tensor:
    """The activations of `build_ffn` and `build_moe_ffn`. They round less than `stepwise` may."""
    glu = replace(glu, casts="once")
    if up is None:
        return _ungated(graph, glu, gate)
    if glu in _FUSED:
        return getattr(graph, _FUSED[glu])(gate, up)
    if glu == Glu(activation="sigmoid"):
        return graph.mul(graph.sigmoid(gate), up)
    if limit := glu.limit:
        if glu == Glu(limit=limit):
            return graph.swiglu_clamp(gate, up, limit)
        if glu == Glu(limit=limit, limit_after=True):
            limited = graph.clamp(graph.silu(gate), -math.inf, limit)
            return graph.mul(limited, graph.clamp(up, -limit, limit))
        if glu == Glu(activation="swish", alpha=glu.alpha, limit=limit, up_offset=1):
            return graph.swiglu_oai(gate, up, glu.alpha, limit)
    gate_cap, up_cap = glu.gate_softcap, glu.up_softcap
    if gate_cap and glu == Glu(activation="swish", gate_softcap=gate_cap, up_softcap=up_cap):
        activation = graph.mul(capped(graph, gate, gate_cap), graph.sigmoid(gate))
        return graph.mul(activation, capped(graph, up, up_cap) if up_cap else up)
    raise UnsupportedError("activations that it lacks")


def _ungated(graph: Graph, glu: Glu, x: Tensor) -> Tensor:
    if glu == Glu(activation="relu2"):
        return graph.sqr(graph.relu(x))
    if glu.xielu and glu == Glu(activation="xielu", xielu=glu.xielu):
        positive, negative, beta, eps = glu.xielu
        # It takes the alphas before their softplus, and a round trip would move their last bits.
        node = graph.xielu(x, 0, 0, beta, eps)
        node.contents.op_params[1:3] = negative, positive
        return node
    raise UnsupportedError("activations that it lacks")


def capped(graph: Graph, x: Tensor, cap: float) -> Tensor:
    return graph.scale(graph.tanh(graph.scale(x, 1 / cap)), cap)


def glu(
    graph: Graph, gate: Array, up: Array | None = None, glu: Glu | None = None, dtype: Any = None
) -> Array:
    sides = [graph.rows(side) for side in (gate, up) if side is not None]
    out = activate(graph, glu or Glu(), *sides)
    return graph.result(out, gate.shape, as_dtype(dtype or gate.dtype))


def softcap(graph: Graph, x: Array, cap: float, casts: str = "once", dtype: Any = None) -> Array:
    return graph.result(capped(graph, graph.rows(x), cap), x.shape, as_dtype(dtype or x.dtype))


def scale(
    graph: Graph, x: Array, factor: Scale | float, residual: Array | None = None, dtype: Any = None
) -> Array:
    factor = as_scale("factor", factor)
    value = float(x.dtype.type(factor.value)) if factor.rounded else factor.value
    out = graph.scale(graph.rows(x), 1 / value if factor.divide else value)
    if residual is not None:
        out = graph.add(out, graph.rows(residual))
    last = x if residual is None else residual
    return graph.result(out, x.shape, as_dtype(dtype or last.dtype))
