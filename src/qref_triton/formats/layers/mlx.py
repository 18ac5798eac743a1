"""MLX's affine mode.

weight [N, K * bits / 32]    scales, biases [N, groups]
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.layers import Family
from qref_triton.formats.layers.reading import Layer, address, numbers, read_float
from qref_triton.formats.layers.terms import Decoded, round_step, with_offset


@triton.jit
def decode_mlx(
    w: Layer, n: tensor, k: tensor, lane: tensor, format: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    codes = numbers(address(w, w.parts.codes, n), k, lane, format.bits)
    group = k // format.group_size
    scale = read_float(w, w.parts.scales, n, group)
    offset = read_float(w, w.parts.offsets, n, group)
    stored: tl.constexpr = w.parts.scales.data.dtype.element_ty
    products = round_step(codes.to(tl.float32) * scale, stored, dtype)
    return with_offset(codes, products, scale, offset, format.bits == 8)


MLX = Family(("mlx",), decode_mlx)
