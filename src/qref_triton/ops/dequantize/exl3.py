"""Decoding EXL3: each square of 128 by 128 is rotated both ways, as ExLlamaV3 rounds it."""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.layers.reading import Layer
from qref_triton.formats.layers.tiles import decode_columns, in_matrix
from qref_triton.instructions import count_ones
from qref_triton.numerics import missing, rounded, unify_nans
from qref_triton.ops.rotation import (
    BLOCK,
    NORMALIZER,
    butterfly_stages,
    input_scales,
    output_scales,
)


@triton.jit
def _fused(values: tensor, by_input: tensor, by_output: tensor) -> tensor:
    """All in float16, but for the first two strides along the outputs."""
    normalizer = tl.full((), NORMALIZER, tl.float32).to(tl.float16)
    values = butterfly_stages(butterfly_stages(values, 2) * normalizer, 5).T
    values = butterfly_stages(values.to(tl.float32), 2).to(tl.float16)
    return butterfly_stages(values * normalizer, 5).T * by_input * by_output


@triton.jit
def _chained(values: tensor) -> tensor:
    """float16 [128, 128] @ H, with a chain of FMAs for each element."""
    column = tl.arange(0, BLOCK)[None, :]
    bits = values.to(tl.int16, bitcast=True).to(tl.int32)
    chain = tl.zeros(values.shape, tl.float32)
    for j in range(BLOCK):
        chosen = tl.sum(tl.where(column == j, bits, 0), axis=1, keep_dims=True).to(tl.int16)
        row = tl.where(count_ones(column & j) & 1 == 0, NORMALIZER, -NORMALIZER)
        chain = tl.fma(chosen.to(tl.float16, bitcast=True).to(tl.float32), row, chain)
    return chain.to(tl.float16)


@triton.jit
def _unfused(values: tensor, by_input: tensor, by_output: tensor) -> tensor:
    return _chained((_chained(values) * by_input).T).T * by_output


@triton.jit
def exl3_kernel(
    first_column_tile: tl.int32,
    first_row_tile: tl.int64,
    first_matrix: tl.int32,
    w: Layer,
    decoder: tl.constexpr,
    ids: tensor,
    out: tensor,
    rows: tl.int64,
    width: tl.int32,
) -> None:
    """A block of out [matrices, rows, width], or with `ids` the one row of it that an id names."""
    dtype: tl.constexpr = out.dtype.element_ty
    index, matrix = tl.arange(0, BLOCK), first_matrix + tl.program_id(2)
    start, tile = (first_column_tile + tl.program_id(0)) * BLOCK, first_row_tile + tl.program_id(1)
    if ids is None:
        n = tile.to(tl.int32) * BLOCK + index
        first_row, row, is_wanted = tile * BLOCK, index, n < w.outputs
    else:
        source = tl.load(ids + tile)
        exists = (source >= 0) & (source < w.outputs)
        source = tl.where(exists, source, 0).to(tl.int32)
        n = (source & -BLOCK) + index
        first_row, row, is_wanted = tile, tl.zeros_like(n), n == source

    k = start + index[None, :]
    w = in_matrix(w, matrix)
    # The trellis is padded to whole blocks, so no input needs a clamp, which would hide its bits.
    runs, lane = start + 8 * tl.arange(0, BLOCK // 8)[None, :, None], tl.arange(0, 8)[None, None, :]
    values = decode_columns(w, n[:, None, None], runs, lane, decoder, tl.float16)[0]
    values = values.reshape(BLOCK, BLOCK)
    format: tl.constexpr = decoder.format
    # Loaded for the whole square, these give a thread one input of every output. The compiler
    # carries that layout back through the second rotation, which then needs no shared memory.
    by_input = input_scales(w, tl.broadcast_to(k.T, BLOCK, BLOCK), format).to(tl.float16).T
    by_output = output_scales(w, n[:, None], format).to(tl.float16)
    if format.rounding == "fused":
        values = _fused(values, by_input, by_output)
    else:
        values = _unfused(values, by_input, by_output)
    values = unify_nans(rounded(values, dtype))
    if ids is not None:
        values = tl.where(exists, values, missing(dtype))
    out += (matrix * rows + first_row) * width
    tl.store(out + (row[:, None] * width + k), values, is_wanted[:, None] & (k < width))
