"""From a decoder's codes and scales to float32 values, for any block format."""

from typing import TypeAlias

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.layers.tiles import in_matrix, layer_octet
from qref_triton.formats.words import EACH, Octet, load_half, load_word
from qref_triton.instructions import permute
from qref_triton.tiles import clamped, stack

# Some rows of a weight, from a column on. What that takes depends on the format:
#     plain            pointers [rows, 1] to the numbers
#     blocks           pointers [1, rows] to the blocks
#     with a header    those pointers, and the rows' scales
#     a layer          the layer, the rows' outputs [1, rows], and the column
WeightRows: TypeAlias = tl.tuple


@triton.jit
def column_offset(column: tensor, decoder: tl.constexpr) -> tensor:
    """What to add to a row's pointer to reach `column`, at which a block starts."""
    return column if decoder.is_plain else column // decoder.block_size * decoder.block_bytes


@triton.jit
def with_header(blocks: tensor, column: tensor, decoder: tl.constexpr) -> WeightRows:
    """Pointers that are `column_offset(column)` into their rows -> `WeightRows`."""
    if decoder.header_bytes == 0:
        rows = blocks
    else:
        header = blocks - column_offset(column, decoder)
        if decoder.header_bytes == 2:
            scale = load_half(header)
        else:
            scale = load_word(header, 4).to(tl.float32, bitcast=True)
        rows = (blocks + decoder.header_bytes, scale)
    return rows


@triton.jit
def locate(
    data: tensor,
    row_stride: tensor,
    first_row: tensor,
    count: tensor,
    column: tensor,
    ROWS: tl.constexpr,
    decoder: tl.constexpr,
) -> WeightRows:
    """`count` rows from `first_row` on, at `column`. In a layer they lie in one matrix."""
    if decoder.is_layer:
        row = data.first_output + first_row
        n = (row % data.outputs).to(tl.int32) + clamped(ROWS, count)
        rows = (in_matrix(data, row // data.outputs), n[None, :], column.to(tl.int32))
    else:
        data += first_row * row_stride + column_offset(column, decoder)
        if decoder.is_plain:
            rows = (data + clamped(ROWS, count) * row_stride)[:, None]
        else:
            rows = with_header(data + clamped(ROWS, count)[None, :] * row_stride, column, decoder)
    return rows


@triton.jit
def read_octet(
    row: WeightRows,
    group: tensor,
    octet: tensor,
    codebook: tensor,
    decoder: tl.constexpr,
    keeps_minus_zero: tl.constexpr = False,
) -> Octet:
    """Decode an octet of the `group`th 32 values after `row`."""
    if decoder.is_layer:
        decoded = layer_octet(row[0], row[1], row[2] + 32 * group + 8 * octet, decoder)
    else:
        blocks = row if decoder.header_bytes == 0 else row[0]
        first, second, scale, offset = _in_block(blocks, group, octet, codebook, decoder)
        if decoder.has_minus_zero and not keeps_minus_zero:
            first, second = _without_minus_zero(first), _without_minus_zero(second)
        if decoder.header_bytes != 0:
            scale = tl.broadcast(row[1] * scale, first)[0]
        decoded = (first, second, scale, offset)
    return decoded


@triton.jit
def _without_minus_zero(codes: tensor) -> tensor:
    """A byte keeps its top bit only if adding 127 to the others carries into it."""
    return codes & ((codes & EACH * 127) + EACH * 127 | EACH * 127)


@triton.jit
def _in_block(
    row: tensor, group: tensor, octet: tensor, codebook: tensor, decoder: tl.constexpr
) -> Octet:
    groups: tl.constexpr = decoder.block_size // 32
    group = group.to(tl.uint32)  # unsigned division is a shift
    block = row + (group // groups * decoder.block_bytes).to(tl.int32)
    return decoder.decode(block, (group % groups).to(tl.int32), octet, codebook)


@triton.jit
def read_group(row: WeightRows, group: tensor, codebook: tensor, decoder: tl.constexpr) -> tl.tuple:
    """All of a group: its eight words of codes, and the scale and offset of each half."""
    words: tl.tuple = ()
    scales: tl.tuple = ()
    offsets: tl.tuple = ()
    for octet in tl.static_range(4):
        first, second, scale, offset = read_octet(row, group, octet, codebook, decoder)
        words += (first, second)
        if octet % 2 == 0:
            scales += (scale,)
            offsets += (offset,)
    return words, scales, offsets


@triton.jit
def as_floats(words: tensor) -> tensor:
    """Words of int8 [...] -> float32 [..., 4].

    Placing code + 128 in the fraction of 2^23 is several times faster than a conversion.
    """
    biased = words ^ EACH * 128
    bits: tl.tuple = ()
    for byte in tl.static_range(4):
        bits += (permute(0x4B000000, biased, 0x3004 + byte),)
    return stack(bits).to(tl.float32, bitcast=True) - (2.0**23 + 128)


@triton.jit
def as_rows(values: tensor) -> tensor:
    """[runs, rows, words, 4] -> [rows, runs * words * 4].

    Decoders work on [runs, rows], because Triton lays threads along the first axis of a
    scattered load, and neighbouring threads should read neighbouring bytes.
    """
    rows: tl.constexpr = values.shape[1]
    return values.permute(1, 0, 2, 3).reshape(rows, values.numel // rows)


@triton.jit
def _values(words: tl.tuple, scales: tl.tuple, offsets: tl.tuple, decoder: tl.constexpr) -> tensor:
    """Words [runs, rows], with a scale and an offset for each -> float32 [rows, values]."""
    codes, scale = as_floats(stack(words)), stack(scales)[:, :, :, None]
    if decoder.has_minus_zero:
        codes = tl.where(codes == -128, codes * 0.0, codes)
    if decoder.has_offsets:
        # These formats' products fit in 24 bits, so fusing skips a rounding that does nothing.
        values = tl.fma(codes, scale, stack(offsets)[:, :, :, None])
    else:
        values = codes * scale  # adding 0 would lose the sign of -0
    return as_rows(values)


@triton.jit
def octet_values(row: WeightRows, index: tensor, codebook: tensor, decoder: tl.constexpr) -> tensor:
    """Octets `index` [count, 1] after pointers `row` [1, rows] -> float32 [rows, 8 * count]."""
    first, second, scale, offset = read_octet(row, index >> 2, index & 3, codebook, decoder, True)
    return _values((first, second), (scale, scale), (offset, offset), decoder)


@triton.jit
def group_values(
    row: WeightRows, group: tensor, groups: tensor, codebook: tensor, decoder: tl.constexpr
) -> tensor:
    """Groups [count, 1] after `row` [1, rows] -> float32 [rows, 32 * count], 0 from `groups` on."""
    words, scales, offsets = read_group(row, tl.minimum(group, groups - 1), codebook, decoder)
    word_scales: tl.tuple = ()
    word_offsets: tl.tuple = ()
    for word in tl.static_range(8):
        word_scales += (tl.where(group < groups, scales[word // 4], 0.0),)
        word_offsets += (tl.where(group < groups, offsets[word // 4], 0.0),)
    return _values(words, word_scales, word_offsets, decoder)
