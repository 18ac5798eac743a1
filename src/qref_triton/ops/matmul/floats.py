"""The "ieee" and tensor-core arithmetics. `tl.dot` is the chain, and its operand type picks which:
float32 is a chain of FMAs, and a 16-bit type goes to the tensor cores."""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.octets import column_offset, group_values
from qref_triton.numerics import rounded
from qref_triton.ops.matmul.results import store_result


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
    segment = first_segment + tl.program_id(0)
    column = (first_column_tile + tl.program_id(1)) * COLUMNS + tl.arange(0, COLUMNS)
    row = (first_row_tile + tl.program_id(2)) * ROWS + tl.arange(0, ROWS)
    length = tl.minimum(width - segment * SEGMENT, SEGMENT).to(tl.int32)
    x += row * x_stride + segment * SEGMENT
    data += tl.minimum(column, columns - 1) * row_stride + column_offset(segment * SEGMENT, decoder)

    # The weights are the left operand, whose tile must be tall.
    chain = tl.zeros([COLUMNS, ROWS], tl.float32)
    for start in range(0, length, DEPTH):
        k = start + tl.arange(0, DEPTH)
        inputs = tl.load(x[:, None] + k, (row < rows)[:, None] & (k < length), other=0.0)
        if decoder.is_plain:
            weights = decoder.decode(tl.load(data[:, None] + k, (k < length)[None, :], other=0))
        else:
            group = (start >> 5) + tl.arange(0, DEPTH // 32)[:, None]
            weights = group_values(data[None, :], group, length >> 5, codebook, decoder)
        weights = rounded(rounded(weights, compute_dtype), operand_dtype)
        chain = tl.dot(weights, rounded(inputs, operand_dtype).T, chain, input_precision="ieee")

    chains += (segment * rows + row[None, :]) * columns + column[:, None]
    tl.store(chains, chain, (row < rows)[None, :] & (column < columns)[:, None])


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
    FLAT: tl.constexpr,
) -> None:
    """A tile of the result, from x [rows, width] and decoded weights w [columns, width]."""
    row = (first_row_tile + tl.program_id(0)) * ROWS + tl.arange(0, ROWS)
    column = (first_column_tile + tl.program_id(1)) * COLUMNS + tl.arange(0, COLUMNS)
    k = tl.arange(0, DEPTH)
    x += tl.minimum(row, rows - 1)[:, None] * x_stride + k
    w += tl.minimum(column, columns - 1)[:, None] * w_stride + k

    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    if FLAT == 2:
        chain = tl.zeros([ROWS, COLUMNS], tl.float32)
        for start in range(0, width, DEPTH):
            inside = (k < tl.minimum(width - start, DEPTH).to(tl.int32))[None, :]
            inputs = rounded(tl.load(x + start, inside, other=0.0), operand_dtype)
            weights = rounded(tl.load(w + start, inside, other=0.0), operand_dtype)
            chain = tl.dot(inputs, weights.T, chain, input_precision="ieee")
            if (start + DEPTH) % SEGMENT == 0:
                total += chain
                chain = tl.zeros([ROWS, COLUMNS], tl.float32)
        total += chain
    else:
        for segment in tl.range(0, width, SEGMENT, flatten=FLAT == 1):
            chain = tl.zeros([ROWS, COLUMNS], tl.float32)
            length = tl.minimum(width - segment, SEGMENT).to(tl.int32)
            for start in range(0, SEGMENT if FLAT else length, DEPTH):
                inside = (k < length - start)[None, :]
                inputs = rounded(tl.load(x + segment + start, inside, other=0.0), operand_dtype)
                weights = rounded(tl.load(w + segment + start, inside, other=0.0), operand_dtype)
                chain = tl.dot(inputs, weights.T, chain, input_precision="ieee")
            total += chain
    store_result(total, row[:, None], column[None, :], rows, columns, bias, out, out_stride)
