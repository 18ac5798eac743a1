"""BitNet b1.58. A byte has one code from each quarter of the outputs.

weight [N / 4, K]    weight_scale [1]
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.layers import Family
from qref_triton.formats.layers.reading import Layer, address, numbers, read_float
from qref_triton.formats.layers.terms import Decoded, less_zero


@triton.jit
def decode_bitnet(
    w: Layer, n: tensor, k: tensor, lane: tensor, format: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    quarter = w.outputs >> 2
    codes = numbers(address(w, w.parts.codes, n % quarter), k, lane, 8) >> 2 * (n // quarter) & 3
    scale = read_float(w, w.parts.scales, 0)
    return less_zero(codes, 1, tl.div_rn(1.0, scale) if format.scaling == "div" else scale, False)


BITNET = Family(("bitnet",), decode_bitnet, bands=lambda format: 4)
