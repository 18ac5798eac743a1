"""From a layer decoder to the tiles that kernels work on."""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.layers.reading import Layer, read_index
from qref_triton.formats.layers.terms import Decoded
from qref_triton.formats.words import Octet
from qref_triton.numerics import rounded
from qref_triton.tiles import unstack


@triton.jit
def in_matrix(w: Layer, matrix: tensor) -> Layer:
    """The layer so many matrices further along its stack."""
    return Layer(w.parts, w.outputs, w.inputs, w.matrix + matrix, w.first_output)


@triton.jit
def _decoded(
    w: Layer, n: tensor, first: tensor, decoder: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    """The 8 columns from `first` on, along the last axis. Those past K repeat earlier ones."""
    lane = tl.arange(0, 8)[None, None, :]
    if decoder.run == 8:
        k = tl.minimum(first, w.inputs - 8) & -8  # so the compiler knows the low bits
    else:
        k = tl.minimum(first + lane, w.inputs - 1)
        lane = tl.zeros([1, 1, 1], tl.int32)
    return decode_columns(w, n, k, lane, decoder, dtype)


@triton.jit
def decode_columns(
    w: Layer, n: tensor, k: tensor, lane: tensor, decoder: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    """The decoder's own call, but `k` is a column, wherever the layer stores it."""
    if decoder.is_indirect:
        k = read_index(w, w.parts.columns, k, w.inputs)
    format: tl.constexpr = decoder.format
    return decoder.decode(w, n, k, lane, format, dtype)


@triton.jit
def layer_values(
    w: Layer,
    n: tensor,
    start: tensor,
    COLUMNS: tl.constexpr,
    decoder: tl.constexpr,
    dtype: tl.constexpr,
) -> tensor:
    """The outputs `n` [rows] from column `start` on -> [rows, COLUMNS] of `dtype`.

    Triton lays threads along the first axis of a scattered load, so that is the axis along which
    the codes lie in memory.
    """
    first = start + 8 * tl.arange(0, COLUMNS // 8)
    if decoder.is_input_major:
        values = _decoded(w, n[:, None, None], first[None, :, None], decoder, dtype)[0]
    else:
        values = _decoded(w, n[None, :, None], first[:, None, None], decoder, dtype)[0]
        values = values.permute(1, 0, 2)
    return rounded(values, dtype).reshape(n.numel, COLUMNS)


@triton.jit
def layer_octet(w: Layer, n: tensor, first: tensor, decoder: tl.constexpr) -> Octet:
    """What a block's decoder gives, for outputs `n` [1, rows] and columns `first` [runs, 1]."""
    _, codes, scale, offset = _decoded(w, n[:, :, None], first[:, :, None], decoder, tl.float32)
    shifted = (codes & 255).to(tl.uint32) << 8 * (tl.arange(0, 8)[None, None, :] & 3)
    words = unstack(shifted)
    front = words[0] | words[1] | words[2] | words[3]
    back = words[4] | words[5] | words[6] | words[7]
    return front, back, _of_first_lane(scale, codes), _of_first_lane(offset, codes)


@triton.jit
def _of_first_lane(values: tensor, codes: tensor) -> tensor:
    return unstack(tl.broadcast(tl.cast(values, tl.float32), codes)[0])[0]
