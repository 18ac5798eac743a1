"""`matmul`, and `experts` as `build_moe_ffn` has them after its router."""

from functools import reduce
from typing import Any

import numpy as np

from qref.arguments.experts import BankPlan, plan_experts
from qref.arguments.matmul import MatmulPlan, plan_matmul
from qref.config import Glu
from qref.conformance.runtimes._ggml.activations import activate
from qref.conformance.runtimes._ggml.graph import (
    PRECISION_F32,
    TYPE_OF_DTYPE,
    Graph,
    Tensor,
    shape_of,
)
from qref.errors import UnsupportedError
from qref.formats import BlockFormat, Format
from qref.formats.bank import ExpertBank
from qref.formats.selection import select
from qref.numerics import Array, TensorCore


def _has_arithmetic(graph: Graph, format: Format, plan: MatmulPlan) -> bool:
    """ggml has no choice of arithmetic: the weight's type decides what becomes of activations."""
    if isinstance(format, BlockFormat):
        return plan.arithmetic == "int8"
    type_id = getattr(format, "ggml_type", None)
    if graph.backend.is_cpu:
        traits = graph.ggml.get_type_traits_cpu(type_id).contents
        type_id = traits.vec_dot_type if traits.vec_dot else None
    if isinstance(plan.arithmetic, TensorCore):
        return type_id == TYPE_OF_DTYPE[plan.compute_dtype.name]
    return type_id == TYPE_OF_DTYPE["float32"]


def _product(
    graph: Graph, plan: MatmulPlan, format: Format, w: Tensor, x: Tensor, ids: Tensor = None
) -> Tensor:
    if not _has_arithmetic(graph, format, plan):
        raise UnsupportedError("arithmetics that it lacks for this type of weight")
    product = graph.mul_mat(w, x) if ids is None else graph.mul_mat_id(w, x, ids)
    graph.ggml.prec_set_acc(product, PRECISION_F32)  # or a GPU may sum in float16
    if plan.arithmetic == "ieee":  # or it may cut activations to TF32
        graph.ggml.prec_set_src(product, PRECISION_F32, 1)
    return product


def matmul(graph: Graph, x: Array, w: Any, **options: Any) -> Array:
    plan = plan_matmul(x, w, **options)
    if plan.width == 0 or plan.batch == 0:
        raise UnsupportedError("sums of no terms")
    inputs = graph.floats(x.reshape(plan.batch, plan.rows // plan.batch, plan.width))
    products = []
    for part in plan.parts:
        weight = graph.weight(part.tensor, plan.batch, len(part.columns), plan.width)
        products.append(_product(graph, plan, part.format, weight, inputs))
    total = reduce(lambda left, right: graph.concat(left, right, 0), products)
    if (bias := options.get("bias")) is not None:
        total = graph.add(total, graph.floats(bias))
    return graph.result(total, plan.shape, plan.dtype)


def experts(
    graph: Graph,
    x: Array,
    ids: Array,
    weights: Array,
    bank: ExpertBank,
    glu: Glu | None = None,
    **options: Any,
) -> Array:
    plan = plan_experts(x, ids, weights, bank, glu, **options)
    tokens, top_k, hidden = plan.tokens, plan.top_k, plan.hidden
    if ids.size and not 0 <= ids.min() <= ids.max() < plan.experts:
        raise UnsupportedError("ids outside the bank")
    inputs, chosen = graph.rows(x), graph.array(ids.reshape(tokens, top_k))
    shares = graph.floats(weights.reshape(tokens, top_k, 1))

    pairs = graph.reshape(inputs, tokens, 1, hidden)
    if plan.weight_input:
        pairs = graph.mul(graph.repeat_4d(pairs, hidden, top_k, tokens, 1), shares)
    results = _feed_forward(graph, plan.routed, glu or Glu(), pairs, chosen)
    total = sum_over_experts(graph, results if plan.weight_input else graph.mul(results, shares))

    if plan.shared is not None:
        shared = _feed_forward(graph, plan.shared, plan.shared.glu.glu, inputs, None)
        if (logits := options.get("shared_logits")) is not None:
            shared = graph.mul(shared, graph.sigmoid(graph.floats(logits.reshape(tokens, 1))))
        total = graph.add(total, shared)
    return graph.result(total, plan.shape, plan.dtype)


def sum_over_experts(graph: Graph, results: Tensor) -> Tensor:
    """[tokens, k, hidden] -> [tokens, hidden]. All the views come first, so that the sums fuse."""
    (_, tokens, top_k, hidden), strides = shape_of(graph.expand(results)), results.contents.nb
    total, *others = [
        graph.expand(graph.view_2d(results, hidden, tokens, strides[2], slot * strides[1]))
        for slot in range(top_k)
    ]
    for view in others:
        total = graph.expand(graph.add(total, view))
    return total if others else graph.cont(total)


def _feed_forward(graph: Graph, plan: BankPlan, glu: Glu, x: Tensor, ids: Tensor) -> Tensor:
    """The routed experts, or without `ids` the shared one."""

    def project(name: str, inputs: Tensor, rows: slice = slice(None)) -> Tensor:
        product, bias = plan.products[name], plan.bank.projection(name)[1]
        w = product.parts[0].tensor
        *stack, height, width = w.shape
        if rows.step:
            w, height = select(w, np.arange(w.rows)[rows]), height // rows.step
        out = _product(
            graph, product, w.format, graph.weight(w, *stack, height, width), inputs, ids
        )
        if bias is None:
            return out
        biases = graph.floats(bias[..., rows])
        return graph.add(out, biases) if ids is None else graph.add_id(out, biases, ids)

    if plan.bank.interleaved:  # llama.cpp's converter takes such rows apart
        sides = [project("gate_up", x, slice(first, None, 2)) for first in (0, 1)]
    elif plan.bank.gate_up is not None:
        sides = _halves(graph, project("gate_up", x))
    else:
        sides = [project(name, x) for name in plan.bank.names[:-1]]
    return project("down", activate(graph, glu, *sides))


def _halves(graph: Graph, both: Tensor) -> list[Tensor]:
    (width, *sizes, _), (step, *strides, _) = both.contents.ne, both.contents.nb
    half = width // 2
    return [graph.view_3d(both, half, *sizes, *strides, start * step) for start in (0, half)]
