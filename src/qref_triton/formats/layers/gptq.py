"""GPTQ.

qweight [K * bits / 32, N]    qzeros [groups, N * bits / 32]    scales [groups, N]    g_idx [K]
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref.formats.gptq import Gptq
from qref_triton.formats.layers import Family, Tile
from qref_triton.formats.layers.reading import (
    Layer,
    address,
    by_fours,
    numbers,
    read_float,
    read_index,
)
from qref_triton.formats.layers.terms import Decoded, less_zero


@triton.jit
def group_of(w: Layer, k: tensor, lane: tensor, format: tl.constexpr) -> tensor:
    """With act-order, each input of a run has its own."""
    if format.act_order:
        group = read_index(w, w.parts.groups, k + lane, (w.inputs - 1) // format.group_size + 1)
    else:
        group = k // format.group_size
    return group


@triton.jit
def _zero(zeros: tensor, n: tensor, bits: tl.constexpr, version: tl.constexpr) -> tensor:
    stored = by_fours(zeros, n, bits)
    if version == "v2":
        zero = stored
    elif version == "v1":
        zero = stored + 1
    elif version == "v1wrap" or bits == 3:
        zero = stored + 1 & 2**bits - 1
    else:  # 1 is added to every zero of the word in one sum
        word = tl.load(zeros + n // (32 // bits)) + (2**32 - 1) // (2**bits - 1)
        zero = word >> (n * bits & 31) & 2**bits - 1
    return zero


@triton.jit
def decode_gptq(
    w: Layer, n: tensor, k: tensor, lane: tensor, format: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    codes = numbers(address(w, w.parts.codes, 0, n), k, lane, format.bits, step=w.outputs)
    group = group_of(w, k, lane, format)
    zero = _zero(address(w, w.parts.zeros, group), n, format.bits, format.version)
    return less_zero(codes, zero, read_float(w, w.parts.scales, group, n), format.bits == 8)


def _tile(format: Gptq) -> Tile:
    if not format.act_order:
        return Tile(32, 128)
    return Tile(64, 64, across=4 if format.bits == 3 else 8)


GPTQ = Family(("gptq",), decode_gptq, is_input_major=True, tile=_tile)
