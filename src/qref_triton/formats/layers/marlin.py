"""Marlin. `k` is a stored position, so with act-order the codes still come in runs.

B [K / 16, N * bits / 2]    s [groups, N]    zp [groups, N * bits / 32]
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.layers import Family
from qref_triton.formats.layers.awq import interleaved
from qref_triton.formats.layers.reading import Layer, address, number, read_float
from qref_triton.formats.layers.terms import Decoded, less_zero


@triton.jit
def decode_marlin(
    w: Layer, n: tensor, k: tensor, lane: tensor, format: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    group, k = k // format.group_size, k + lane
    # In a tile of 64 outputs and 16 inputs, a thread has four codes of every eighth output.
    thread = 4 * (n & 7) + (k >> 1 & 3)
    own = 4 * (n >> 3 & 7) + 2 * (k >> 3 & 1) + (k & 1)
    slot = 1024 * (n >> 6) + 32 * thread + interleaved(own, 32 // format.bits)
    codes = number(address(w, w.parts.codes, k >> 4), slot, format.bits)

    square = n & -64 | (n & 7) << 3 | n >> 3 & 7
    in_pairs = n & -32 | (n & 6) << 2 | n >> 2 & 6 | n & 1
    scale = read_float(
        w, w.parts.scales, group, tl.where(w.inputs > format.group_size, square, in_pairs)
    )
    if format.has_zeros:
        slot = interleaved(square, 32 // format.bits)
        zero = number(address(w, w.parts.zeros, group), slot, format.bits)
    else:
        zero = 2 ** (format.bits - 1)
    return less_zero(codes, zero, scale, format.bits == 8)


MARLIN = Family(("marlin",), decode_marlin, is_input_major=True)
