"""Between tokens and pairs: whose expert is which, weighting an input, and the sum of results."""

from typing import Any

import torch
import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.functions import sigmoid
from qref_triton.numerics import missing, rounded, unify_nans
from qref_triton.tiles import span

COLUMNS = tl.constexpr(512)
_AT_ONCE = tl.constexpr(8)


def strided(rows: torch.Tensor | None) -> tuple[torch.Tensor | None, int]:
    """A kernel's pointer and row stride, for a small matrix that may be absent."""
    return rows, 0 if rows is None else rows.stride(0)


def choices(ids: torch.Tensor, experts: int) -> tuple[Any, ...]:
    """A kernel's `ids, ids_stride, top_k, experts`."""
    return *strided(ids), ids.shape[1], experts


@triton.jit
def expert_of(
    pair: tensor, ids: tensor, ids_stride: tensor, top_k: tensor, experts: tensor
) -> tensor:
    """A bad id is run as expert 0, so that all reads stay inside. `sum_kernel` then gives NaN."""
    expert = tl.load(ids + pair // top_k * ids_stride + pair % top_k)
    return tl.where((expert >= 0) & (expert < experts), expert, 0).to(tl.int64)


@triton.jit
def weigh_kernel(
    first_column_tile: tl.int64,
    first_pair: tl.int32,
    x: tensor,
    x_stride: tl.int64,
    weights: tensor,
    weights_stride: tl.int64,
    top_k: tl.int32,
    out: tensor,
    hidden: tl.int64,
) -> None:
    """out [pairs, hidden] = each pair's token, times its weight."""
    first_column, column_count = span(first_column_tile, 0, COLUMNS, hidden)
    pair = first_pair + tl.program_id(1)
    token, column = pair // top_k, first_column + tl.arange(0, COLUMNS)
    inside = tl.arange(0, COLUMNS) < column_count
    weight = rounded(tl.load(weights + token * weights_stride + pair % top_k), tl.float32)
    values = rounded(tl.load(x + token * x_stride + column, inside), tl.float32) * weight
    tl.store(out + pair * hidden + column, rounded(values, out.dtype.element_ty), inside)


@triton.jit
def sum_kernel(
    first_column_tile: tl.int64,
    first_token: tl.int64,
    results: tensor,
    ids: tensor,
    ids_stride: tl.int64,
    top_k: tl.int32,
    experts: tl.int32,
    weights: tensor,
    weights_stride: tl.int64,
    shared: tensor,
    shared_logits: tensor,
    logits_stride: tl.int64,
    out: tensor,
    hidden: tl.int64,
) -> None:
    """out [tokens, hidden] = the `results` [pairs, hidden] of each token, added in its order.

    `weights`, `shared` [tokens, hidden] and `shared_logits` may each be None.
    """
    first_column, column_count = span(first_column_tile, 0, COLUMNS, hidden)
    token, column = first_token + tl.program_id(1), first_column + tl.arange(0, COLUMNS)
    inside = tl.arange(0, COLUMNS) < column_count
    total, is_bad = tl.zeros([COLUMNS], tl.float32), tl.full((), False, tl.int1)
    for first in range(0, top_k, _AT_ONCE):  # to have many loads in flight; +0 is harmless
        for i in tl.static_range(_AT_ONCE):
            slot = first + i
            exists = slot < top_k
            expert = tl.load(ids + token * ids_stride + slot, exists, other=0)
            is_bad |= (expert < 0) | (expert >= experts)
            result = tl.load(results + (token * top_k + slot) * hidden + column, inside & exists, 0)
            if weights is not None:
                weight = tl.load(weights + token * weights_stride + slot, exists, other=0)
                result *= rounded(weight, tl.float32)
            total += result

    if shared is not None:
        addend = tl.load(shared + token * hidden + column, inside)
        if shared_logits is not None:
            addend *= sigmoid(rounded(tl.load(shared_logits + token * logits_stride), tl.float32))
        total += addend
    total = tl.where(is_bad, missing(tl.float32), total)
    tl.store(
        out + token * hidden + column, unify_nans(rounded(total, out.dtype.element_ty)), inside
    )
