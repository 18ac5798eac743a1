"""Few tokens: each pair is a one-row matmul on its expert's packed weights.

The products fill chains [segments, pairs, columns], and `finish_kernel` adds them up. Pair p reads
row p // `pairs_per_row` of x: its token's, or its own.
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.layers.tiles import in_matrix
from qref_triton.formats.octets import locate
from qref_triton.ops.experts.tokens import expert_of
from qref_triton.ops.matmul.floats import segment_chains
from qref_triton.ops.matmul.int8.few_rows import store_chains
from qref_triton.ops.matmul.results import add_segments_kernel
from qref_triton.tiles import span


@triton.jit
def floats_kernel(
    first_segment: tl.int64,
    first_column_tile: tl.int64,
    first_pair: tl.int32,
    ids: tensor,
    ids_stride: tl.int64,
    top_k: tl.int32,
    experts: tl.int32,
    pairs_per_row: tl.int32,
    x: tensor,
    x_stride: tl.int64,
    data: tensor,
    row_stride: tl.int64,
    codebook: tensor,
    decoder: tl.constexpr,
    chains: tensor,
    pairs: tl.int64,
    columns: tl.int64,
    width: tl.int64,
    compute_dtype: tl.constexpr,
    operand_dtype: tl.constexpr,
    SEGMENT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """One segment of one pair. If the dot needs several `ROWS`, they all repeat the pair's."""
    first_k, length = span(first_segment, 0, SEGMENT, width)
    first_column, column_count = span(first_column_tile, 1, COLUMNS, columns)
    pair = first_pair + tl.program_id(2)
    x += pair // pairs_per_row * x_stride + first_k + tl.zeros([ROWS], tl.int32)
    first_row = expert_of(pair, ids, ids_stride, top_k, experts) * columns + first_column
    w = locate(data, row_stride, first_row, column_count, first_k, COLUMNS, decoder)
    chain = segment_chains(
        x, w, codebook, decoder, length, compute_dtype, operand_dtype, COLUMNS, DEPTH
    )

    row, column = tl.arange(0, ROWS)[None, :], tl.arange(0, COLUMNS)[:, None]
    chains += (first_k // SEGMENT * pairs + pair) * columns + first_column
    tl.store(chains + row * columns + column, chain, (row == 0) & (column < column_count))


@triton.jit
def int8_kernel(
    first_run: tl.int64,
    first_column_tile: tl.int64,
    first_pair: tl.int32,
    ids: tensor,
    ids_stride: tl.int64,
    top_k: tl.int32,
    experts: tl.int32,
    pairs_per_row: tl.int32,
    x_codes: tensor,
    x_scales: tensor,
    x_sums: tensor,
    pitch: tl.int64,
    data: tensor,
    row_stride: tl.int64,
    codebook: tensor,
    decoder: tl.constexpr,
    chains: tensor,
    pairs: tl.int64,
    columns: tl.int64,
    groups: tl.int64,
    COLUMNS: tl.constexpr,
) -> None:
    """One run of one pair."""
    pair = first_pair + tl.program_id(2)
    start = pair // pairs_per_row * pitch
    quantized = (x_codes + 32 * start, x_scales + start, x_sums + 2 * start, pitch)
    expert = expert_of(pair, ids, ids_stride, top_k, experts)
    w = in_matrix(data, expert) if decoder.is_layer else data + expert * columns * row_stride
    chains += pair * columns
    tile, sizes = (first_run, first_column_tile, 1), (pairs, columns, groups)
    store_chains(tile, quantized, w, row_stride, codebook, decoder, chains, sizes, COLUMNS)


@triton.jit
def finish_kernel(
    first_column_tile: tl.int64,
    first_pair: tl.int32,
    ids: tensor,
    ids_stride: tl.int64,
    top_k: tl.int32,
    experts: tl.int32,
    chains: tensor,
    segments: tl.int32,
    pairs: tl.int64,
    columns: tl.int64,
    bias: tensor,
    bias_stride: tl.int64,
    out: tensor,
    out_stride: tl.int64,
    COLUMNS: tl.constexpr,
    AT_ONCE: tl.constexpr,
) -> None:
    """As matmul finishes its chains, but each pair has its expert's row of `bias`."""
    if bias is not None:
        pair = first_pair + tl.program_id(1)
        bias += expert_of(pair, ids, ids_stride, top_k, experts) * bias_stride
    add_segments_kernel(
        first_column_tile, first_pair, chains, segments, pairs, columns,
        bias, out, out_stride, COLUMNS, AT_ONCE,
    )  # fmt: skip
