"""The "ieee" and tensor-core arithmetics.

`tl.dot` is the chain, and the type of its operands says which kind: float32 makes it a chain of
FMAs, and a 16-bit type sends it to the tensor cores. Both operands are 0 past the end of K.
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.layers.tiles import layer_values
from qref_triton.formats.octets import WeightRows, group_values, locate
from qref_triton.instructions import opaque
from qref_triton.numerics import rounded
from qref_triton.ops.matmul.results import store_result
from qref_triton.tiles import clamped, span


@triton.jit
def few_rows_kernel(
    first_segment: tl.int64,
    first_column_tile: tl.int64,
    first_row_tile: tl.int64,
    x: tensor,
    x_stride: tl.int64,
    data: tensor,
    row_stride: tl.int64,
    codebook: tensor,
    decoder: tl.constexpr,
    chains: tensor,
    rows: tl.int64,
    columns: tl.int64,
    width: tl.int64,
    compute_dtype: tl.constexpr,
    operand_dtype: tl.constexpr,
    SEGMENT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """One segment's chains, from weights decoded on the way: chains [segments, rows, columns].

    A few rows make too few tiles to fill a GPU, but segments are independent.
    """
    first_k, length = span(first_segment, 0, SEGMENT, width)
    first_column, column_count = span(first_column_tile, 1, COLUMNS, columns)
    first_row, row_count = span(first_row_tile, 2, ROWS, rows)
    x += first_row * x_stride + first_k
    x += clamped(ROWS, row_count) * x_stride
    w = locate(data, row_stride, first_column, column_count, first_k, COLUMNS, decoder)
    chain = segment_chains(
        x, w, codebook, decoder, length, compute_dtype, operand_dtype, COLUMNS, DEPTH
    )

    row, column = tl.arange(0, ROWS)[None, :], tl.arange(0, COLUMNS)[:, None]
    chains += (first_k // SEGMENT * rows + first_row) * columns + first_column
    tl.store(chains + row * columns + column, chain, (row < row_count) & (column < column_count))


@triton.jit
def segment_chains(
    x: tensor,
    w: WeightRows,
    codebook: tensor,
    decoder: tl.constexpr,
    length: tensor,
    compute_dtype: tl.constexpr,
    operand_dtype: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tensor:
    """`length` values from the pointers x [rows] and the weights w on -> [columns, rows]."""
    ROWS: tl.constexpr = x.shape[0]
    # Tensor cores want the tall tile on the left. FMAs are faster with it on the right.
    is_fma: tl.constexpr = operand_dtype == tl.float32
    chain = tl.zeros([ROWS, COLUMNS] if is_fma else [COLUMNS, ROWS], tl.float32)
    for start in range(0, length, DEPTH):
        k = start + tl.arange(0, DEPTH)[None, :]
        inputs = rounded(tl.load(x[:, None] + k, k < length, other=0.0), operand_dtype)
        if decoder.is_plain:
            weights = decoder.decode(tl.load(w + k, k < length, other=0))
        elif decoder.is_layer:
            n = w[1].reshape(COLUMNS)
            weights = layer_values(w[0], n, w[2] + start, DEPTH, decoder, compute_dtype)
            weights = tl.where(k < length, weights, 0.0)
        else:
            group = (start >> 5) + tl.arange(0, DEPTH // 32)[:, None]
            weights = group_values(w, group, length >> 5, codebook, decoder)
        weights = rounded(rounded(weights, compute_dtype), operand_dtype)
        if is_fma:
            chain = tl.dot(inputs, weights.T, chain, input_precision="ieee")
        else:
            chain = tl.dot(opaque(weights), inputs.T, chain)
    return chain.T if is_fma else chain


@triton.jit
def many_rows_kernel(
    first_row_tile: tl.int64,
    first_column_tile: tl.int64,
    x: tensor,
    x_stride: tl.int64,
    w: tensor,
    w_stride: tl.int64,
    rows: tl.int64,
    columns: tl.int64,
    width: tl.int64,
    bias: tensor,
    out: tensor,
    out_stride: tl.int64,
    operand_dtype: tl.constexpr,
    SEGMENT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """A tile of the result, from x [rows, width] and decoded weights w [columns, width]."""
    first_row, row_count = span(first_row_tile, 0, ROWS, rows)
    first_column, column_count = span(first_column_tile, 1, COLUMNS, columns)
    k = tl.arange(0, DEPTH)[None, :]
    x += (first_row + clamped(ROWS, row_count)[:, None]) * x_stride + k
    w += (first_column + clamped(COLUMNS, column_count)[:, None]) * w_stride + k
    total = tile_totals(x, w, width, operand_dtype, SEGMENT)
    store_result(total, (first_row, row_count), (first_column, column_count), bias, out, out_stride)


@triton.jit
def tile_totals(
    x: tensor, w: tensor, width: tensor, operand_dtype: tl.constexpr, SEGMENT: tl.constexpr
) -> tensor:
    """All of K, from the pointers x [rows, depth] and w [columns, depth] on -> [rows, columns]."""
    DEPTH: tl.constexpr = x.shape[1]
    k = tl.arange(0, DEPTH)[None, :]
    total = tl.zeros([x.shape[0], w.shape[0]], tl.float32)
    for segment in range(0, width, SEGMENT):
        chain = tl.zeros(total.shape, tl.float32)
        length = tl.minimum(width - segment, SEGMENT).to(tl.int32)
        for start in range(0, length, DEPTH):
            inside = k < length - start
            inputs = rounded(tl.load(x + (segment + start), inside, other=0.0), operand_dtype)
            weights = rounded(tl.load(w + (segment + start), inside, other=0.0), operand_dtype)
            chain = tl.dot(inputs, weights.T, chain, input_precision="ieee")
        total += chain
    return total
