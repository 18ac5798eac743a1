"""Few rows: weights are decoded as they are read, and `dp4a` takes the dots."""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.octets import locate, read_group
from qref_triton.formats.words import load_pair
from qref_triton.instructions import dot_bytes
from qref_triton.ops.matmul.int8.activations import RUN_GROUPS
from qref_triton.ops.matmul.int8.terms import SEGMENT_GROUPS, group_term
from qref_triton.tiles import clamped, span, unstack


@triton.jit
def int8_few_rows_kernel(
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
        terms = _by_segment(group_term(dots, scales, offsets, sums))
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
