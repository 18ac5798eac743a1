"""Marlin. `k` is a stored position, so with act-order the codes still come in runs.

B [K / 16, N * bits / 2]    s [groups, N]    zp [groups, N * bits / 32]
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.layers import Family, Tile
from qref_triton.formats.layers.awq import interleaved
from qref_triton.formats.layers.reading import Layer, address, number, read_float
from qref_triton.formats.layers.terms import Decoded, less_zero


@triton.jit
def decode_marlin(
    w: Layer, n: tensor, k: tensor, lane: tensor, format: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    group, k = k // format.group_size, k + lane
    # In a tile of 64 outputs and 16 inputs, a thread has four codes of every eighth output.
    # Its 32 codes are `bits` words, and the next pair of inputs is the next thread's.
    per_word: tl.constexpr = 32 // format.bits
    first_thread, four = 32 * (n >> 6) + 4 * (n & 7), 4 * (n >> 3 & 7)
    words = address(w, w.parts.codes, k >> 4, first_thread * format.bits + four // per_word)
    word = tl.load(words + (k >> 1 & 3) * format.bits)
    slot = interleaved(four | 2 * (k >> 3 & 1) | k & 1, per_word) & per_word - 1
    codes = word >> slot * format.bits & 2**format.bits - 1

    # Each 64 scales of a group are transposed as 8 by 8. A lone group's are dealt out in pairs.
    square = n & -64 | (n & 7) << 3 | n >> 3 & 7
    in_pairs = n & -32 | (n & 6) << 2 | n >> 2 & 6 | n & 1
    scale = read_float(
        w, w.parts.scales, group, tl.where(w.inputs > format.group_size, square, in_pairs)
    )
    if format.has_zeros:
        slot = interleaved(square, per_word)
        zero = number(address(w, w.parts.zeros, group), slot, format.bits)
    else:
        zero = 2 ** (format.bits - 1)
    return less_zero(codes, zero, scale, format.bits == 8)


MARLIN = Family(
    ("marlin",),
    decode_marlin,
    is_input_major=True,
    tile=lambda format: Tile(64, 64, across=4 if format.act_order else 1),
)
