"""A program of one warp holds all of one token's logits.

Tiles are [1, experts] or [1, top_k], padded to a power of two.
"""

import math

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.functions import at_least, exp, log, negated, sigmoid
from qref_triton.numerics import missing
from qref_triton.ops.activation.formulas import capped, relu
from qref_triton.ops.rows import Tile, load, pointers, store, tile_at, tile_sum
from qref_triton.runtime.rows import Rows

_INFINITY = tl.constexpr(math.inf)


@triton.jit
def _largest(keys: tensor, among: tensor) -> tensor:
    """A NaN is passed over: it spoils the token by other ways."""
    return tl.max(tl.where(among & (keys == keys), keys, -_INFINITY))


@triton.jit
def _best(keys: tensor, among: tensor) -> tl.tuple:
    """The largest key, and the lowest index that has it."""
    key, index = _largest(keys, among), tl.arange(0, keys.shape[1])[None, :]
    return key, tl.min(tl.where(among & (keys == key), index, keys.shape[1]))


@triton.jit
def _any(flags: tensor) -> tensor:
    return tl.max(flags.to(tl.int32)) != 0


@triton.jit
def _scores(x: tensor, inside: tensor, STEPS: tl.constexpr) -> tensor:
    if STEPS.score == "softmax":
        powers = exp(x - _largest(x, inside))
        result = tl.div_rn(powers, tile_sum(powers, inside))
    elif STEPS.score == "sigmoid":
        result = sigmoid(x)
    else:
        small = exp(negated(tl.abs(x)))
        near_one = 1.0 + small
        tail = tl.where(near_one == 1.0, small, log(near_one) * tl.div_rn(small, near_one - 1.0))
        result = tl.sqrt_rn(relu(x) + tail)
    return result


@triton.jit
def _group_ranks(keys: tensor, group: tensor, groups: tensor, STEPS: tl.constexpr) -> tensor:
    """Each expert gets the rank of its `group`."""
    ranks = tl.zeros(keys.shape, tl.float32)
    for each in range(groups):
        rank, first = _best(keys, group == each)
        if STEPS.top_two:
            rank += _largest(keys, (group == each) & (tl.arange(0, keys.shape[1]) != first))
        ranks = tl.where(group == each, rank, ranks)
    return ranks


@triton.jit
def _dropped(ranks: tensor, inside: tensor, group_size: tensor, top_groups: tensor) -> tensor:
    """The experts that are left when the best groups have been taken."""
    group, left = tl.arange(0, ranks.shape[1])[None, :] // group_size, inside
    for _ in range(top_groups):
        left &= group != _best(ranks, left)[1] // group_size
    return left


@triton.jit
def _top(keys: tensor, inside: tensor, slots: Tile, top_k: tensor) -> tensor:
    """Where the `top_k` largest keys are, best first."""
    ids, left = tl.zeros(slots.column.shape, tl.int32), inside
    for slot in range(top_k):
        expert = _best(keys, left)[1]
        ids = tl.where(slots.column == slot, expert, ids)
        left &= tl.arange(0, keys.shape[1])[None, :] != expert
    return ids


@triton.jit
def _sparsemixer(
    logits: tensor, inside: tensor, slots: Tile, top_k: tensor, band: tensor
) -> tensor:
    """Each choice's share of a softmax over the logits that are near it and not yet chosen."""
    shares, left = tl.zeros(slots.column.shape, tl.float32), inside
    for slot in range(top_k):
        best, expert = _best(logits, left)
        is_far = tl.div_rn(best - logits, at_least(tl.abs(logits), best)) > band
        powers = tl.where(left & ~is_far, exp(logits - best), 0.0)
        shares = tl.where(slots.column == slot, tl.div_rn(1.0, tile_sum(powers, inside)), shares)
        left &= tl.arange(0, logits.shape[1])[None, :] != expert
    return shares


@triton.jit
def _listed(
    token_ids: Rows, table: Rows, vocabulary: tensor, slots: Tile, experts: tensor
) -> tl.tuple:
    """The token's row of the table, and whether that row or any expert in it does not exist."""
    token_id = tl.load(pointers(token_ids, tile_at(slots.row, True, 0, 1, 1, 1), 1)).to(tl.int64)
    exists = slots.inside & (token_id >= 0) & (token_id < vocabulary)
    ids = tl.load(pointers(table, Tile(token_id, 0, slots.column, exists), 1), exists, other=-1)
    return ids.to(tl.int32), _any(slots.inside & ((ids < 0) | (ids >= experts)))


@triton.jit
def route_kernel(
    first_token: tl.int64,
    logits: Rows,
    bias: Rows,
    token_ids: Rows,
    table: Rows,
    expert_scale: Rows,
    out_ids: Rows,
    out_weights: Rows,
    vocabulary: tl.int64,
    experts: tl.int32,
    top_k: tl.int32,
    groups: tl.int32,
    top_groups: tl.int32,
    logit_scale: tl.float32,
    softcap: tl.float32,
    band: tl.float32,
    eps: tl.float32,
    floor: tl.float32,
    scale: tl.float32,
    STEPS: tl.constexpr,
    EXPERTS: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    """The steps of `spec/routing.md`, in their order. Arrays that were not given are None."""
    first_row = tl.zeros([1, 1], tl.int64)
    token = first_row + first_token + tl.program_id(0)
    row = tile_at(token, True, 0, experts, EXPERTS, 1)
    slots = tile_at(token, True, 0, top_k, SLOTS, 1)

    values = load(logits, row, 1) * logit_scale
    if STEPS.softcap:
        values = capped(values, softcap, tl.float32)
    if not STEPS.choose_first and STEPS.score != "sparsemixer":
        values = _scores(values, row.inside, STEPS)
    keys = values
    if bias is not None:
        keys += load(bias, Tile(first_row, 0, row.column, row.inside), 1)
    is_spoiled = _any(row.inside & (keys != keys))
    if STEPS.grouped:
        ranks = _group_ranks(keys, row.column // (experts // groups), groups, STEPS)
        is_spoiled |= _any(ranks != ranks)
        dropped = _dropped(ranks, row.inside, experts // groups, top_groups)
        keys = tl.where(dropped, 0.0 if STEPS.zero_dropped else -_INFINITY, keys)

    if table is None:
        ids = _top(keys, row.inside, slots, top_k)
    else:
        ids, is_bad = _listed(token_ids, table, vocabulary, slots, experts)
        is_spoiled |= is_bad
    ids = tl.where(is_spoiled | ~slots.inside, slots.column, ids)

    if STEPS.score == "sparsemixer":
        weights = _sparsemixer(values, row.inside, slots, top_k, band)
    else:
        weights = tl.gather(values, ids, axis=1)
        if STEPS.choose_first:
            weights = _scores(weights, slots.inside, STEPS)
    if STEPS.normalize:
        weights = tl.div_rn(weights, at_least(tile_sum(weights, slots.inside) + eps, floor))
    weights *= scale
    if expert_scale is not None:
        weights *= load(expert_scale, Tile(first_row, 0, ids, slots.inside), 1)
    tl.store(pointers(out_ids, slots, 1), ids, slots.inside)
    store(out_weights, slots, tl.where(is_spoiled, missing(tl.float32), weights), 1)
