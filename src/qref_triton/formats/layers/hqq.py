"""HQQ. The matrix is reshaped to have a group in each row (axis 1) or column (axis 0).

W_q [rows / slabs, columns]    scale, zero [rows, 1] or [1, columns]
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.layers import Family, Tile
from qref_triton.formats.layers.reading import Layer, address, numbers, read_float, read_run
from qref_triton.formats.layers.terms import Decoded, less_float_zero, round_step
from qref_triton.numerics import rounded


@triton.jit
def decode_hqq(
    w: Layer, n: tensor, k: tensor, lane: tensor, format: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    part, flat = w.parts.codes, (n * w.inputs + k).to(tl.uint32)  # unsigned divides faster
    size = part.size.to(tl.uint32)
    slab = flat // size
    place, slab = (flat - slab * size).to(tl.int32), slab.to(tl.int32)
    start = address(w, part, 0)
    if format.bits == 3:
        words = read_run(start + place, lane, format)
    else:
        words = numbers(start + place, 0 * place, lane, 8)
    codes = words >> format.bits * (format.slabs - 1 - slab) & 2**format.bits - 1

    if format.axis == 1:
        row = (flat // format.group_size).to(tl.int32)
        scale, zero = read_float(w, w.parts.scales, 0, row), read_float(w, w.parts.zeros, 0, row)
    else:
        column = (flat % part.pitch.to(tl.uint32)).to(tl.int32)
        scale = rounded(read_run(address(w, w.parts.scales, 0, column), lane, format), tl.float32)
        zero = rounded(read_run(address(w, w.parts.zeros, 0, column), lane, format), tl.float32)
    stored: tl.constexpr = w.parts.scales.data.dtype.element_ty
    values = round_step(codes.to(tl.float32) - zero, stored, dtype) * scale
    _, codes, scale, offset = less_float_zero(codes, zero, scale, 128 if format.bits == 8 else 0)
    return values, codes, scale, offset


HQQ = Family(
    ("hqq",),
    decode_hqq,
    tile=lambda format: Tile(4, 512 if format.bits == 3 else 1024),
    reads_runs=True,
    bands=lambda format: format.slabs if format.axis == 1 else min(format.group_size, 128),
    # A group may span rows, so its size is kept whole, however large.
    constants=lambda format: {"slabs": format.slabs, "group_size": format.group_size},
    stretches=lambda format, *shape: format.grouped_shape(*shape)[1:],
)
