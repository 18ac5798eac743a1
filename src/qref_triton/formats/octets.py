"""From a decoder's codes and scales to float32 values, for any block format."""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.words import EACH, Octet
from qref_triton.instructions import permute


@triton.jit
def column_offset(column: tensor, decoder: tl.constexpr) -> tensor:
    """What to add to a row's pointer to reach `column`, at which a block starts."""
    return column if decoder.is_plain else column // decoder.block_size * decoder.block_bytes


@triton.jit
def read_octet(
    row: tensor, group: tensor, octet: tensor, codebook: tensor, decoder: tl.constexpr
) -> Octet:
    """Decode an octet of the `group`th 32 values after `row`, which points to a block."""
    groups: tl.constexpr = decoder.block_size // 32
    group = group.to(tl.uint32)  # unsigned division is a shift
    block = row + (group // groups * decoder.block_bytes).to(tl.int32)
    return decoder.decode(block, (group % groups).to(tl.int32), octet, codebook)


@triton.jit
def code_as_float(codes: tensor, byte: tl.constexpr) -> tensor:
    """One int8 of a word. Placing code + 128 in the fraction of 2^23 beats a conversion."""
    biased = permute(0x4B000000, codes ^ EACH * 128, 0x3004 + byte)
    return biased.to(tl.float32, bitcast=True) - (2.0**23 + 128)


@triton.jit
def octet_values(row: tensor, index: tensor, codebook: tensor, decoder: tl.constexpr) -> tensor:
    """Octets `index` [count, 1] after pointers `row` [1, rows] -> float32 [rows, 8 * count].

    Octets come first because Triton lays threads along the first axis of a scattered load.
    """
    first, second, scale, offset = read_octet(row, index >> 2, index & 3, codebook, decoder)
    words = tl.join(first, second)
    by_byte = ()
    for byte in tl.static_range(4):
        value = tl.join(scale, scale) * code_as_float(words, byte)
        if decoder.has_offsets:  # adding 0 would lose the sign of -0
            value += tl.join(offset, offset)
        by_byte += (value,)
    # Each join adds a last axis within the thread, so no value moves between threads.
    values = tl.join(tl.join(by_byte[0], by_byte[2]), tl.join(by_byte[1], by_byte[3]))
    return values.permute(1, 0, 2, 3, 4).reshape(row.shape[1], 8 * index.shape[0])
