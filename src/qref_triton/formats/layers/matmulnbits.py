"""ONNX Runtime's MatMulNBits.

B [N, groups, group_size * bits / 8]    scales [N, groups]    zero_points, packed or as scales
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.layers import Family
from qref_triton.formats.layers.reading import Layer, address, number, numbers, read_float
from qref_triton.formats.layers.terms import Decoded, less_zero, with_offset


@triton.jit
def decode_matmulnbits(
    w: Layer, n: tensor, k: tensor, lane: tensor, format: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    codes = numbers(address(w, w.parts.codes, n), k, lane, format.bits)
    group = k // format.group_size
    scale = read_float(w, w.parts.scales, n, group)
    if format.zeros == "fzp":
        offset = scale * -1.0 * read_float(w, w.parts.zeros, n, group)
        decoded = with_offset(codes, codes.to(tl.float32) * scale, scale, offset, format.bits == 8)
    elif format.zeros == "zp":
        zero = number(address(w, w.parts.zeros, n), group, format.bits)
        decoded = less_zero(codes, zero, scale, format.bits == 8)
    else:
        decoded = less_zero(codes, 2 ** (format.bits - 1), scale, False)
    return decoded


MATMULNBITS = Family(("matmulnbits",), decode_matmulnbits)
