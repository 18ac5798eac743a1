"""What a product does to each row before and after its dot, for the formats that need it.

An order of the inputs is a gather before. EXL3 rotates both before and after.
"""

from dataclasses import replace
from typing import Any

import torch
import triton
import triton.language as tl
from triton.language import tensor

from qref.arguments.matmul import MatmulPlan
from qref.formats import Format, LayerFormat
from qref.launch import ceil_div
from qref.numerics import FLOAT32
from qref_triton.formats.layers.reading import Layer, read_index
from qref_triton.formats.layers.tiles import in_matrix
from qref_triton.numerics import round_to, rounded, unify_nans
from qref_triton.ops.experts.tokens import expert_of
from qref_triton.ops.rotation import BLOCK, input_scales, output_scales, rotated
from qref_triton.runtime.arrays import torch_dtype
from qref_triton.runtime.launch import Launch
from qref_triton.runtime.layers import LayerWeights, padded_shape
from qref_triton.runtime.orders import is_ordered
from qref_triton.runtime.workspace import Layout, Views

_BLOCKS = tl.constexpr(8)  # to a program
_COLUMNS = _BLOCKS.value * BLOCK.value


def has_transform(format: Format) -> bool:
    return isinstance(format, LayerFormat) and (format.rotates or is_ordered(format))


def inner_plan(plan: MatmulPlan) -> MatmulPlan:
    """The product between the transforms, of a plan with one part."""
    (part,) = plan.parts
    if not (isinstance(part.format, LayerFormat) and part.format.rotates):
        return plan
    columns, width = padded_shape(part.format, plan.columns, plan.width)
    parts = (replace(part, columns=range(columns)),)
    return replace(plan, shape=(*plan.shape[:-1], columns), width=width, dtype=FLOAT32, parts=parts)


def transform_layout(plan: MatmulPlan, rows: int) -> Layout:
    """The inner product's `rows` of x and, if they are not yet the result, its totals."""
    if not has_transform(plan.parts[0].format):
        return {}
    inner = inner_plan(plan)
    layout: Layout = {"moved": ((rows, inner.width), torch_dtype(plan.x_dtype))}
    return layout if inner is plan else layout | {"totals": ((rows, inner.columns), torch.float32)}


def by_batch(plan: MatmulPlan) -> tuple[Any, ...]:
    """In the place of `choices`, for rows that take the matrices one after another."""
    return None, 0, plan.rows // max(plan.batch, 1), plan.batch


def before(weights: LayerWeights, chosen: tuple[Any, ...], x: torch.Tensor, own: Views) -> Launch:
    """Fill "moved". Several of its rows may come from each row of x."""
    moved = own["moved"]
    rows, width = moved.shape
    if weights.order is not None:
        weights = weights.with_columns(weights.order.inputs)
    format = weights.decoder.format if weights.format.rotates else None
    source = (rows // max(len(x), 1), x, x.stride(0), x.shape[1])
    arguments = (*chosen, weights.layer(), format, *source, moved)
    return Launch(before_kernel, (ceil_div(width, _COLUMNS), rows), arguments)


def after(
    weights: LayerWeights,
    chosen: tuple[Any, ...],
    own: Views,
    bias: tuple[torch.Tensor | None, int],
    out: torch.Tensor,
) -> list[Launch]:
    """Take "totals" to `out`, if there are any. `bias` comes with its stride between matrices."""
    if "totals" not in own:
        return []
    rows, columns = out.shape
    layer = (weights.layer(), weights.decoder.format)
    arguments = (*chosen, *layer, own["totals"], *bias, out, out.stride(0), columns)
    return [Launch(after_kernel, (ceil_div(columns, _COLUMNS), rows), arguments)]


@triton.jit
def _matrix_of(
    row: tensor, ids: tensor, ids_stride: tensor, top_k: tensor, experts: tensor
) -> tensor:
    return row // top_k if ids is None else expert_of(row, ids, ids_stride, top_k, experts)


@triton.jit
def _columns(first_tile: tensor) -> tensor:
    """This program's, as [blocks, 128]."""
    block = (first_tile + tl.program_id(0)) * _BLOCKS + tl.arange(0, _BLOCKS)[:, None]
    return block * BLOCK + tl.arange(0, BLOCK)[None, :]


@triton.jit
def before_kernel(
    first_tile: tl.int32,
    first_row: tl.int64,
    ids: tensor,
    ids_stride: tl.int64,
    top_k: tl.int64,
    experts: tl.int32,
    w: Layer,
    format: tl.constexpr,
    repeats: tl.int32,
    x: tensor,
    x_stride: tl.int64,
    width: tl.int32,
    moved: tensor,
) -> None:
    """x [rows, width] -> moved [rows * repeats, w.inputs]: rotated, or with no format gathered."""
    dtype: tl.constexpr = moved.dtype.element_ty
    row, k = first_row + tl.program_id(1), _columns(first_tile)
    w = in_matrix(w, _matrix_of(row, ids, ids_stride, top_k, experts))
    x += row // repeats * x_stride
    inside = tl.minimum(k, w.inputs - 1)
    if format is None:
        values = tl.load(x + read_index(w, w.parts.columns, inside, width))
    else:
        values = rounded(tl.load(x + k, k < width, other=0.0), tl.float32)
        values = rounded(rotated(round_to(values * input_scales(w, inside, format), dtype)), dtype)
    tl.store(moved + row * w.inputs + k, values, k < w.inputs)


@triton.jit
def after_kernel(
    first_tile: tl.int32,
    first_row: tl.int64,
    ids: tensor,
    ids_stride: tl.int64,
    top_k: tl.int64,
    experts: tl.int32,
    w: Layer,
    format: tl.constexpr,
    totals: tensor,
    bias: tensor,
    bias_stride: tl.int64,
    out: tensor,
    out_stride: tl.int64,
    columns: tl.int32,
) -> None:
    """float32 totals [rows, w.outputs] -> out [rows, columns]: rotated, scaled and finished."""
    row, n = first_row + tl.program_id(1), _columns(first_tile)
    matrix = _matrix_of(row, ids, ids_stride, top_k, experts)
    values = rotated(tl.load(totals + row * w.outputs + n, n < w.outputs, other=0.0))
    values *= output_scales(in_matrix(w, matrix), tl.minimum(n, w.outputs - 1), format)
    if bias is not None:
        values += rounded(tl.load(bias + matrix * bias_stride + n, n < columns), tl.float32)
    values = unify_nans(rounded(values, out.dtype.element_ty))
    tl.store(out + row * out_stride + n, values, n < columns)
