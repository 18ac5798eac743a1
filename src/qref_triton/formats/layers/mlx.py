"""MLX's affine mode.

weight [N, K * bits / 32]    scales, biases [N, groups]
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.layers import Family
from qref_triton.formats.layers.reading import Layer, address, numbers, read_float
from qref_triton.formats.layers.terms import Decoded, step_for, with_offset


@triton.jit
def decode_mlx(
    w: Layer, n: tensor, k: tensor, lane: tensor, format: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    codes, group = (
        numbers(address(w, w.parts.codes, n), k, lane, format.bits),
        k // format.group_size,
    )
    scale, offset = (
        read_float(w, w.parts.scales, n, group),
        read_float(w, w.parts.offsets, n, group),
    )
    stored: tl.constexpr = w.parts.scales.data.dtype.element_ty
    products = step_for(codes.to(tl.float32) * scale, stored, dtype)
    return with_offset(codes, products, scale, offset, format.bits == 8)


MLX = Family(("mlx",), decode_mlx)
