"""A product as an input transform, a dot and an output transform. Most are the dot alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from qref.arguments.matmul import MatmulPlan, Part
from qref_triton.ops.matmul import transforms
from qref_triton.ops.matmul.schedule import Schedule, takes_few_rows_kernel
from qref_triton.ops.matmul.scratch import Scratch
from qref_triton.runtime.launch import Launch
from qref_triton.runtime.layers import LayerWeights
from qref_triton.runtime.weights import AnyWeights
from qref_triton.runtime.workspace import Layout, carved, size_of


def product_bytes(plan: MatmulPlan) -> int:
    """The workspace that `product_launches` needs."""
    if not _has_transform(plan):
        return Scratch(plan, takes_few_rows_kernel(plan)).nbytes
    return max(size_of(_layout(_alone(plan, part))) for part in plan.parts)


def product_launches(
    plan: MatmulPlan,
    x: torch.Tensor,
    weights: Sequence[AnyWeights],
    bias: torch.Tensor | None,
    out: torch.Tensor,
    workspace: Any,
) -> list[Launch]:
    """x [rows, width] -> out [rows, columns], given the `weights` of each part."""
    if not _has_transform(plan):
        return _dot(plan, x, weights, bias, out, workspace)
    # The parts can no longer share a copy of x, so they take turns in the workspace.
    memory = carved({"all": ((product_bytes(plan),), torch.uint8)}, workspace)["all"]
    launches = []
    for part, each in zip(plan.parts, weights, strict=True):
        columns = slice(part.columns.start, part.columns.stop)
        own_bias = None if bias is None else bias[columns]
        launches += _transformed(_alone(plan, part), x, each, own_bias, out[:, columns], memory)
    return launches


def _has_transform(plan: MatmulPlan) -> bool:
    return any(transforms.has_transform(part.format) for part in plan.parts)


def _alone(plan: MatmulPlan, part: Part) -> MatmulPlan:
    columns = len(part.columns)
    parts = (replace(part, columns=range(columns)),)
    return replace(plan, shape=(*plan.shape[:-1], columns), parts=parts)


def _layout(plan: MatmulPlan) -> Layout:
    inner = transforms.inner_plan(plan)
    needed = Scratch(inner, takes_few_rows_kernel(inner)).nbytes
    return transforms.transform_layout(plan, plan.rows) | {"dot": ((needed,), torch.uint8)}


def _transformed(
    plan: MatmulPlan,
    x: torch.Tensor,
    weights: AnyWeights,
    bias: torch.Tensor | None,
    out: torch.Tensor,
    memory: torch.Tensor,
) -> list[Launch]:
    if not out.numel():
        return []
    own = carved(_layout(plan), memory)
    if "moved" not in own:
        return _dot(plan, x, [weights], bias, out, own["dot"])
    assert isinstance(weights, LayerWeights)
    chosen, inner = transforms.by_batch(plan), transforms.inner_plan(plan)
    ending = (None, own["totals"]) if "totals" in own else (bias, out)
    return [
        transforms.before(weights, chosen, x, own),
        *_dot(inner, own["moved"], [weights], *ending, own["dot"]),
        *transforms.after(weights, chosen, own, (bias, 0), out),
    ]


def _dot(
    plan: MatmulPlan,
    x: torch.Tensor,
    weights: Sequence[AnyWeights],
    bias: torch.Tensor | None,
    out: torch.Tensor,
    workspace: Any,
) -> list[Launch]:
    is_few = takes_few_rows_kernel(plan)
    scratch = Scratch(plan, is_few)
    views = carved(scratch.layout, workspace)
    return Schedule(plan, is_few, x, weights, bias, out, views, scratch.slice_columns).launches()
