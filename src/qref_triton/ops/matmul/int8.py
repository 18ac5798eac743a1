"""The "int8" arithmetic: exact integer dots over each 32 values, then scales in a fixed order.

Quantized activations are three arrays, whose rows are padded with zeros to `pitch` groups of 32:
codes [rows, 32 * pitch], scales [rows, pitch] and the sums of each 16 codes [rows, 2 * pitch].
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref.arguments.matmul import FMA_SEGMENT
from qref_triton.formats.layers.tiles import in_matrix
from qref_triton.formats.octets import as_floats, as_rows, locate, read_group, read_octet
from qref_triton.formats.words import load_pair
from qref_triton.instructions import dot_bytes
from qref_triton.numerics import missing, rounded
from qref_triton.ops.matmul.results import store_result
from qref_triton.tiles import clamped, span, unstack

SEGMENT_GROUPS = tl.constexpr(FMA_SEGMENT // 32)

# The few-rows kernel gives each thread of a warp one group. So that they read neighbouring bytes,
# its codes come in runs of this many groups: all the first octets, then all the second ones...
RUN_GROUPS = tl.constexpr(32)


@triton.jit
def quantize_kernel(
    first_group_tile: tl.int64,
    first_row: tl.int64,
    x: tensor,
    x_stride: tl.int64,
    codes: tensor,
    scales: tensor,
    sums: tensor,
    pitch: tl.int64,
    groups: tl.int64,
    GROUPS: tl.constexpr,
    IN_RUNS: tl.constexpr,
) -> None:
    """x [rows, 32 * groups] -> quantized activations."""
    group = (first_group_tile + tl.program_id(0)) * GROUPS + tl.arange(0, GROUPS)[:, None]
    row = first_row + tl.program_id(1)
    k = 32 * group + tl.arange(0, 32)
    values = rounded(tl.load(x + row * x_stride + k, group < groups, other=0.0), tl.float32)

    # As integers, magnitudes keep their order, and infinity and NaN come last.
    largest = tl.max(values.to(tl.int32, bitcast=True) & 0x7FFFFFFF, axis=1, keep_dims=True)
    scale = tl.div_rn(largest.to(tl.float32, bitcast=True), 127.0)
    scale = tl.where(largest < 0x7F800000, scale, missing(tl.float32))
    quotients = tl.minimum(tl.maximum(tl.div_rn(values, scale), -127.0), 127.0)
    # A float32 as large as 1.5 * 2^23 has no fraction, so adding it rounds, ties to even.
    whole = tl.where(scale > 0, quotients + 1.5 * 2**23 - 1.5 * 2**23, 0.0)

    if IN_RUNS:
        run, octet = group // RUN_GROUPS, tl.arange(0, 32) // 8
        k = 8 * ((4 * run + octet) * RUN_GROUPS + group % RUN_GROUPS) + tl.arange(0, 32) % 8
    tl.store(codes + row * 32 * pitch + k, whole.to(codes.dtype.element_ty))
    tl.store(scales + row * pitch + group, scale)
    halves = tl.sum(whole.reshape(GROUPS, 2, 16), axis=2)  # exact in any order
    tl.store(sums + 2 * (row * pitch + group) + tl.arange(0, 2), halves)


@triton.jit
def _term(dots: tl.tuple, scales: tl.tuple, offsets: tl.tuple, sums: tl.tuple) -> tensor:
    """What 32 values add, before the activations' scale.

    There is a dot for each of their one or two scales, and as many offsets or none.
    """
    term = scales[0] * dots[0]
    if len(dots) == 2:
        term = tl.fma(scales[1], dots[1], term)
    if len(offsets) == 1:
        term = tl.fma(offsets[0], sums[0] + sums[1], term)
    if len(offsets) == 2:
        term = tl.fma(offsets[1], sums[1], tl.fma(offsets[0], sums[0], term))
    return term


@triton.jit
def few_rows_kernel(
    first_run: tl.int64,
    first_column_tile: tl.int64,
    x_codes: tensor,
    x_scales: tensor,
    x_sums: tensor,
    pitch: tl.int64,
    data: tensor,
    row_stride: tl.int64,
    codebook: tensor,
    decoder: tl.constexpr,
    chains: tensor,
    rows: tl.int64,
    columns: tl.int64,
    groups: tl.int64,
    COLUMNS: tl.constexpr,
) -> None:
    """The chains of one run's segments: chains [segments, rows, columns]."""
    quantized = (x_codes, x_scales, x_sums, pitch)
    tile, sizes = (first_run, first_column_tile, rows), (rows, columns, groups)
    store_chains(tile, quantized, data, row_stride, codebook, decoder, chains, sizes, COLUMNS)


@triton.jit
def store_chains(
    tile: tl.tuple,
    quantized: tl.tuple,
    data: tensor,
    row_stride: tensor,
    codebook: tensor,
    decoder: tl.constexpr,
    chains: tensor,
    sizes: tl.tuple,
    COLUMNS: tl.constexpr,
) -> None:
    """Fill the first `row_count` rows of `chains`. Runs and columns are the grid's first axes.

    Each thread decodes whole groups of weights into registers, and every row then meets them.
    """
    first_run, first_column_tile, row_count = tile
    x_codes, x_scales, x_sums, pitch = quantized
    rows, columns, groups = sizes
    start, count = span(first_run, 0, RUN_GROUPS, groups)
    first_column, column_count = span(first_column_tile, 1, COLUMNS, columns)
    index, group = tl.arange(0, RUN_GROUPS)[:, None], clamped(RUN_GROUPS, count)[:, None]
    w = locate(data, row_stride, first_column, column_count, 32 * start, COLUMNS, decoder)
    words, scales, offsets = read_group(w, group, codebook, decoder)
    # Past the end of K these may be NaN, which the activations' zeros would not cancel.
    scales = (tl.where(index < count, scales[0], 0.0), tl.where(index < count, scales[1], 0.0))
    offsets = (tl.where(index < count, offsets[0], 0.0), tl.where(index < count, offsets[1], 0.0))
    offsets = offsets[: decoder.parts * decoder.has_offsets]

    segment = tl.arange(0, RUN_GROUPS // SEGMENT_GROUPS)[:, None]
    column = tl.arange(0, COLUMNS)[None, :]
    # From here on the activations' pointers count bytes.
    x_codes = x_codes.to(tl.pointer_type(tl.uint8)) + 32 * start + 8 * index
    x_sums = (x_sums + 2 * start + 2 * index).to(tl.pointer_type(tl.uint8))
    x_scales = (x_scales + start + SEGMENT_GROUPS * segment).to(tl.pointer_type(tl.uint8))
    chains += (start // SEGMENT_GROUPS + segment) * rows * columns + first_column + column
    for _ in range(row_count):
        dots = _group_dots(words, x_codes, decoder.parts)
        sums = _load_floats(x_sums, 0)
        factors: tl.tuple = ()
        for i in tl.static_range(SEGMENT_GROUPS // 2):
            factors += _load_floats(x_scales, i)
        terms = _by_segment(_term(dots, scales, offsets, sums))
        chain = tl.zeros(terms[0].shape, tl.float32)
        for i in tl.static_range(SEGMENT_GROUPS):
            chain = tl.fma(factors[i], terms[i], chain)
        tl.store(chains, chain, (SEGMENT_GROUPS * segment < count) & (column < column_count))
        x_codes += 32 * pitch
        x_sums += 8 * pitch
        x_scales += 4 * pitch
        chains += columns


@triton.jit
def _load_floats(array: tensor, index: tl.constexpr) -> tl.tuple:
    first, second = load_pair(array, index, 8)
    return first.to(tl.float32, bitcast=True), second.to(tl.float32, bitcast=True)


@triton.jit
def _group_dots(words: tl.tuple, x_codes: tensor, parts: tl.constexpr) -> tl.tuple:
    """The dots of each of the `parts` of a group with the activations' group, as float32."""
    dots: tl.tuple = ()
    for part in tl.static_range(parts):
        dot: tensor = 0
        for octet in tl.static_range(4 // parts * part, 4 // parts * (part + 1)):
            first, second = load_pair(x_codes, RUN_GROUPS * octet, 8)
            dot = dot_bytes(words[2 * octet + 1], second, dot_bytes(words[2 * octet], first, dot))
        dots += (dot.to(tl.float32),)
    return dots


@triton.jit
def _by_segment(tile: tensor) -> tl.tuple:
    """[segments * 8, columns] -> eight tiles [segments, columns]: a thread has a whole chain."""
    segments: tl.constexpr = tile.shape[0] // SEGMENT_GROUPS
    return unstack(tile.reshape(segments, SEGMENT_GROUPS, tile.shape[1]).permute(0, 2, 1))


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
def many_rows_kernel(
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
    total = tile_totals(
        row, (x_codes, x_scales, x_sums, pitch), (first_column, column_count),
        w_codes, w_scales, w_offsets, parts, columns, groups, COLUMNS,
    )  # fmt: skip
    store_result(total, (first_row, row_count), (first_column, column_count), bias, out, out_stride)


@triton.jit
def tile_totals(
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
            term = _term(dots, scales, offsets, (tl.load(sums), tl.load(sums + 1)))
            chain = tl.fma(tl.load(x_scales + x_start + group), term, chain)
        total += chain
    return total
