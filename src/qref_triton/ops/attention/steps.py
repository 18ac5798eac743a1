"""A segment of keys, step by step. A step's 64 keys are taken `tile.keys` at a time.

`tl.dot` is the chain, and the type of its operands says which kind, as in matmul. The tuples are

    queries     pointers [rows, 1] and the first `tile.depth` channels that they point to
    cache       a KV head's first row, the page and slot strides, the codebook, and the sequence's
                row of the page table or None
    sight       the keys that each row sees, from low up to high [rows, 1], and then as two
                scalars those that all of them see
    scoring     the plan's factor and cap

An FP8 cache has its scale for a codebook. A rotated one has its codes and scales there, and its
rows are numbers in place of pointers, since each is in both arrays.
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref.arguments import attention
from qref_triton.formats.caches import rotated_values
from qref_triton.formats.octets import group_values
from qref_triton.functions import exp2, tanh
from qref_triton.instructions import opaque
from qref_triton.numerics import rounded
from qref_triton.ops.attention.softmax import INFINITY, LOWEST

_STEP = tl.constexpr(attention.STEP)
_ONES = tl.constexpr(8)  # a tensor core's least width, so the weights are summed eight times over


@triton.jit
def segment(
    span: tl.tuple,
    queries: tl.tuple,
    keys: tl.tuple,
    values: tl.tuple,
    first_column: tensor,
    sight: tl.tuple,
    scoring: tl.tuple,
    tile: tl.constexpr,
) -> tl.tuple:
    """The partial of the keys in `span`, a first and an end. No other slot is read."""
    first, end = span
    maximum = tl.full([tile.rows], LOWEST, tl.float32)
    weight = tl.zeros([tile.rows, _ONES], tl.float32)
    weighted = tl.zeros([tile.rows, tile.columns], tl.float32)
    ones = tl.full([tile.keys, _ONES], 1.0, tl.float32).to(tile.operand_dtype)
    for start in range(first // _STEP * _STEP, end, _STEP):
        key_rows = _rows(keys, start, first, end, tile)
        scores = _scores(_dots(queries, key_rows, keys[3], tile), start, sight, scoring, tile)
        previous = maximum
        for piece in tl.static_range(len(scores)):
            maximum = tl.maximum(maximum, tl.max(scores[piece], axis=1))
        factor = exp2(previous - maximum)[:, None]
        weight, weighted = weight * factor, weighted * factor

        value_rows = _rows(values, start, first, end, tile)
        for piece in tl.static_range(len(scores)):
            weights = exp2(scores[piece] - maximum[:, None]).to(tile.operand_dtype)
            value = _read_values(value_rows[piece], first_column, values[3], tile)
            weight = tl.dot(weights, ones, weight, input_precision="ieee")
            weighted = tl.dot(weights, value, weighted, input_precision="ieee")
    return maximum, tl.max(weight, axis=1), weighted


@triton.jit
def _scores(
    dots: tl.tuple, start: tensor, sight: tl.tuple, scoring: tl.tuple, tile: tl.constexpr
) -> tl.tuple:
    low, high, common_low, common_high = sight
    scores: tl.tuple = ()
    for piece in tl.static_range(len(dots)):
        score = dots[piece] * scoring[0]
        if tile.is_capped:
            score = tanh(score) * scoring[1]
        if (start < common_low) | (start + _STEP > common_high):
            key = start + piece * tile.keys + tl.arange(0, tile.keys)[None, :]
            score = tl.where((low <= key) & (key < high), score, -INFINITY)
        scores += (score,)
    return scores


@triton.jit
def _dots(queries: tl.tuple, rows: tl.tuple, codebook: tensor, tile: tl.constexpr) -> tl.tuple:
    """q · k [rows, keys] for each piece of a step. Queries wider than `depth` are read anew."""
    dots: tl.tuple = ()
    for _ in tl.static_range(len(rows)):
        dots += (tl.zeros([tile.rows, tile.keys], tl.float32),)
    if tile.head <= tile.depth:
        dots = _add_channels(dots, queries[1], rows, 0, codebook, tile)
    else:
        for channel in range(0, tile.head, tile.depth):
            query = read_queries(queries[0], channel, tile)
            dots = _add_channels(dots, query, rows, channel, codebook, tile)
    return dots


@triton.jit
def _add_channels(
    dots: tl.tuple,
    query: tensor,
    rows: tl.tuple,
    channel: tensor,
    codebook: tensor,
    tile: tl.constexpr,
) -> tl.tuple:
    longer: tl.tuple = ()
    for piece in tl.static_range(len(dots)):
        keys = _read_keys(rows[piece], channel, codebook, tile)
        longer += (tl.dot(query, keys.T, dots[piece], input_precision="ieee"),)
    return longer


@triton.jit
def _rows(
    cache: tl.tuple, start: tensor, first: tensor, end: tensor, tile: tl.constexpr
) -> tl.tuple:
    """Pointers [keys] for each piece of a step. Keys outside first to end repeat the nearest."""
    data, page_stride, slot_stride, _, pages = cache
    rows: tl.tuple = ()
    for offset in tl.static_range(0, _STEP, tile.keys):
        key = tl.minimum(tl.maximum(start + offset + tl.arange(0, tile.keys), first), end - 1)
        key = key.to(tl.uint32)  # unsigned division by a constant is a shift or a product
        if pages is None:
            rows += (data + key.to(tl.int64) * slot_stride,)
        else:
            page, slot = tl.load(pages + key // tile.page_size), key % tile.page_size
            rows += (data + page.to(tl.int64) * page_stride + slot.to(tl.int64) * slot_stride,)
    return rows


@triton.jit
def _read_keys(rows: tensor, first: tensor, codebook: tensor, tile: tl.constexpr) -> tensor:
    decoder: tl.constexpr = tile.key_decoder
    return _read(rows, first, codebook, decoder, tile.head, tile.depth, tile)


@triton.jit
def _read_values(rows: tensor, first: tensor, codebook: tensor, tile: tl.constexpr) -> tensor:
    decoder: tl.constexpr = tile.value_decoder
    return _read(rows, first, codebook, decoder, tile.value_head, tile.columns, tile)


@triton.jit
def _read(
    rows: tensor,
    first: tensor,
    codebook: tensor,
    decoder: tl.constexpr,
    size: tl.constexpr,
    COUNT: tl.constexpr,
    tile: tl.constexpr,
) -> tensor:
    """Operands [keys, COUNT] from channel `first` of `rows` on, and 0 from channel `size` on."""
    if decoder.is_cache:
        decoded = _from_cache(rows, first, codebook, decoder, size, COUNT)
    elif decoder.is_plain:
        stored = _channels(rows[:, None], first, size, COUNT)
        decoded = decoder.decode(stored)
    else:
        group = first // 32 + tl.arange(0, COUNT // 32)[:, None]
        decoded = group_values(rows[None, :], group, size // 32, codebook, decoder)
    operands = rounded(rounded(decoded, tile.compute_dtype), tile.operand_dtype)
    is_packed: tl.constexpr = decoder.is_cache or rows.dtype.element_ty.primitive_bitwidth == 8
    if is_packed and tile.operand_dtype != tl.float32:
        operands = opaque(operands)
    return operands


@triton.jit
def _from_cache(
    rows: tensor,
    first: tensor,
    parts: tensor,
    decoder: tl.constexpr,
    size: tl.constexpr,
    COUNT: tl.constexpr,
) -> tensor:
    if decoder.block_size == 1:
        decoded = decoder.decode(_channels(rows[:, None], first, size, COUNT), parts, decoder)
        if size % COUNT != 0:  # a scale that is not finite would spoil the padding
            decoded = tl.where(first + tl.arange(0, COUNT)[None, :] < size, decoded, 0.0)
    else:
        decoded = rotated_values(parts, rows, first, size, COUNT, decoder)
    return decoded


@triton.jit
def read_queries(rows: tensor, first: tensor, tile: tl.constexpr) -> tensor:
    return rounded(_channels(rows, first, tile.head, tile.depth), tile.operand_dtype)


@triton.jit
def _channels(rows: tensor, first: tensor, size: tl.constexpr, COUNT: tl.constexpr) -> tensor:
    channel = first + tl.arange(0, COUNT)[None, :]
    if size % COUNT == 0:
        stored = tl.load(rows + channel)
    else:
        stored = tl.load(rows + channel, channel < size, other=0.0)
    return stored
