"""compressed-tensors' packed integers and lookup tables.

packed    weight_packed [N, K * bits / 32]    weight_zero_point [N * bits / 32, groups]
lut       weight_packed [N / 8, K / 64, 192]    weight_codebook [N / 8, K / 64, 8]
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.layers import Family, Tile
from qref_triton.formats.layers.gptq import group_of
from qref_triton.formats.layers.reading import Layer, address, number, numbers, read, read_float
from qref_triton.formats.layers.terms import Decoded, less_zero, without_codes
from qref_triton.formats.minifloats import minifloat


@triton.jit
def decode_ct_packed(
    w: Layer, n: tensor, k: tensor, lane: tensor, format: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    codes = numbers(address(w, w.parts.codes, n), k, lane, format.bits)
    group = group_of(w, k, lane, format)
    if format.has_zeros:
        zero = number(address(w, w.parts.zeros, 0, group), n, format.bits, step=w.parts.zeros.pitch)
    else:
        zero = 2 ** (format.bits - 1)
    return less_zero(codes, zero, read_float(w, w.parts.scales, n, group), format.bits == 8)


@triton.jit
def decode_ct_lut(
    w: Layer, n: tensor, k: tensor, lane: tensor, format: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    band, tile, row, column = n >> 3, k >> 6, n & 7, k & 63
    codes = numbers(address(w, w.parts.codes, band, 192 * tile), 64 * row + column, lane, 3)
    entries = minifloat(read(w, w.parts.tables, band, 8 * tile + codes), "e4m3")
    place = (8 * tile + row) // format.height * (64 // format.width) + column // format.width
    return without_codes(entries * read_float(w, w.parts.scales, band, place))


CT_PACKED = Family(("ct.packed",), decode_ct_packed)
CT_LUT = Family(
    ("ct.lut",),
    decode_ct_lut,
    tile=lambda format: Tile(8, 512),
    constants=lambda format: dict(zip(("height", "width"), format.scaled_shape, strict=True)),
    stretches=lambda format, *shape: format.scaled_shape[1:],
)
