"""Many rows: weights are unpacked into scratch, and `tl.dot` takes the dots."""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.layers.tiles import in_matrix
from qref_triton.formats.octets import as_floats, as_rows, locate, read_octet
from qref_triton.ops.matmul.int8.terms import SEGMENT_GROUPS, group_term
from qref_triton.ops.matmul.results import store_result
from qref_triton.tiles import clamped, span


@triton.jit
def unpack_kernel(
    first_depth_tile: tl.int64,
    first_column_tile: tl.int64,
    data: tensor,
    row_stride: tl.int64,
    codebook: tensor,
    decoder: tl.constexpr,
    codes: tensor,
    scales: tensor,
    offsets: tensor,
    columns: tl.int64,
    groups: tl.int64,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Weights -> codes [columns, width], and scales and offsets [groups * parts, columns]."""
    start, count = span(first_depth_tile, 0, DEPTH // 32, groups)
    first_column, column_count = span(first_column_tile, 1, COLUMNS, columns)
    if decoder.is_layer:  # here a tile may have rows of several matrices
        row = (
            data.first_output + first_column.to(tl.int32) + clamped(COLUMNS, column_count)[None, :]
        )
        layer = in_matrix(data, (row // data.outputs)[:, :, None])
        w = (layer, row % data.outputs, 32 * start.to(tl.int32))
    else:
        w = locate(data, row_stride, first_column, column_count, 32 * start, COLUMNS, decoder)
    octet = clamped(DEPTH // 8, 4 * count)[:, None]
    first, second, scale, offset = read_octet(w, octet >> 2, octet & 3, codebook, decoder)

    column, k = tl.arange(0, COLUMNS)[:, None], tl.arange(0, DEPTH)[None, :]
    codes += 32 * ((first_column + column) * groups + start) + k
    values = as_rows(as_floats(tl.join(first, second))).to(tl.float16)
    tl.store(codes, values, (column < column_count) & (k < 32 * count))

    sharing: tl.constexpr = 4 // decoder.parts  # octets to a scale
    index = tl.arange(0, DEPTH // 8)[:, None]
    place = (start * decoder.parts + index // sharing) * columns + first_column + column.T
    is_first = (index % sharing == 0) & (index < 4 * count) & (column_count > column.T)
    tl.store(scales + place, scale, is_first)
    if decoder.has_offsets:
        tl.store(offsets + place, offset, is_first)


@triton.jit
def int8_many_rows_kernel(
    first_row_tile: tl.int64,
    first_column_tile: tl.int64,
    x_codes: tensor,
    x_scales: tensor,
    x_sums: tensor,
    pitch: tl.int64,
    w_codes: tensor,
    w_scales: tensor,
    w_offsets: tensor,
    parts: tl.constexpr,
    rows: tl.int64,
    columns: tl.int64,
    groups: tl.int64,
    bias: tensor,
    out: tensor,
    out_stride: tl.int64,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A tile of the result, from unpacked weights. `w_offsets` is None if there are none."""
    first_row, row_count = span(first_row_tile, 0, ROWS, rows)
    first_column, column_count = span(first_column_tile, 1, COLUMNS, columns)
    row = first_row + clamped(ROWS, row_count)[:, None]
    total = int8_tile_totals(
        row, (x_codes, x_scales, x_sums, pitch), (first_column, column_count),
        w_codes, w_scales, w_offsets, parts, columns, groups, COLUMNS,
    )  # fmt: skip
    store_result(total, (first_row, row_count), (first_column, column_count), bias, out, out_stride)


@triton.jit
def int8_tile_totals(
    row: tensor,
    quantized: tl.tuple,
    column_span: tl.tuple,
    w_codes: tensor,
    w_scales: tensor,
    w_offsets: tensor,
    parts: tl.constexpr,
    columns: tensor,
    groups: tensor,
    COLUMNS: tl.constexpr,
) -> tensor:
    """All of K, for the activations' rows `row` [rows, 1] -> [rows, COLUMNS].

    The codes are float16. Their dots stay below 2^19, so every card gets them exactly, and unlike
    an int8 `tl.dot` this one can be 16 long, compiles for Turing and needs no conversion after.
    """
    x_codes, x_scales, x_sums, pitch = quantized
    first_column, column_count = column_span
    x_start = row * pitch
    w_start = (first_column + clamped(COLUMNS, column_count)[None, :]) * groups
    x_codes += 32 * x_start + tl.arange(0, 32 // parts)[None, :]
    w_codes += 32 * w_start + tl.arange(0, 32 // parts)[:, None]
    column = tl.arange(0, COLUMNS)[None, :]

    total = tl.zeros([row.shape[0], COLUMNS], tl.float32)
    for first in range(0, groups, SEGMENT_GROUPS):
        chain = tl.zeros(total.shape, tl.float32)
        for group in range(first, tl.minimum(first + SEGMENT_GROUPS, groups)):
            dots: tl.tuple = ()
            scales: tl.tuple = ()
            offsets: tl.tuple = ()
            for part in tl.static_range(parts):
                k = 32 * group + 16 * part
                dots += (tl.dot(tl.load(x_codes + k), tl.load(w_codes + k)),)
                place = (parts * group + part) * columns + first_column
                scales += (tl.load(w_scales + place + column, column < column_count),)
                if w_offsets is not None:
                    offsets += (tl.load(w_offsets + place + column, column < column_count),)
            sums = x_sums + 2 * (x_start + group)
            term = group_term(dots, scales, offsets, (tl.load(sums), tl.load(sums + 1)))
            chain = tl.fma(tl.load(x_scales + x_start + group), term, chain)
        total += chain
    return total
