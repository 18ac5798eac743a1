"""The MX formats and NVFP4.

weight [N, K * bits / 8]    weight_scale [N, blocks], or swizzled [N / 128, blocks / 4, 512]
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.layers import Family
from qref_triton.formats.layers.reading import (
    Layer,
    address,
    numbers,
    read,
    read_float,
    signed_bytes,
)
from qref_triton.formats.layers.terms import Decoded, scaled
from qref_triton.formats.minifloats import fp4, minifloat


@triton.jit
def _scale_place(n: tensor, block: tensor, is_swizzled: tl.constexpr) -> tl.tuple:
    if is_swizzled:
        place = (n >> 7, 512 * (block >> 2) + 16 * (n & 31) + 4 * (n >> 5 & 3) + (block & 3))
    else:
        place = (n, block)
    return place


@triton.jit
def decode_mx(
    w: Layer, n: tensor, k: tensor, lane: tensor, format: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    row, column = _scale_place(n, k >> 5, format.is_swizzled)
    stream, scale = address(w, w.parts.codes, n), read_float(w, w.parts.scales, row, column)
    if format.element == "int8":
        decoded = scaled(signed_bytes(stream, k, lane).to(tl.float32) * (1 / 64), scale, 1 / 64)
    elif format.element == "e2m1":
        decoded = scaled(fp4(numbers(stream, k, lane, 4), format.zero_sign), scale, 1 / 2)
    else:  # of these, "int8" takes E2M3 alone
        elements = minifloat(numbers(stream, k, lane, format.bits), format.element)
        decoded = scaled(elements, scale, 1 / 8)
    return decoded


@triton.jit
def _with_global(w: Layer, values: tensor, division: tl.constexpr) -> tensor:
    whole = read_float(w, w.parts.global_, 0)
    if division == "divide":
        result = tl.div_rn(values, whole)
    else:
        result = values * (tl.div_rn(1.0, whole) if division == "reciprocal" else whole)
    return result


@triton.jit
def decode_nvfp4(
    w: Layer, n: tensor, k: tensor, lane: tensor, format: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    elements = fp4(numbers(address(w, w.parts.codes, n), k, lane, 4), format.zero_sign)
    row, column = _scale_place(n, k >> 4, format.is_swizzled)
    own = minifloat(read(w, w.parts.scales, row, column), "e4m3")
    values, codes, scale, offset = scaled(elements, _with_global(w, own, format.division), 1 / 2)
    if format.scale_order == "element":
        values = _with_global(w, elements * own, format.division)
    return values, codes, scale, offset


MX = Family(
    ("ocp.mxfp4", "ocp.mxfp6", "ocp.mxfp8", "ocp.mxint8"),
    decode_mx,
    constants=lambda format: {"bits": format.element_bits},
)
CT_NVFP4 = Family(("ct.nvfp4",), decode_nvfp4)
MODELOPT_NVFP4 = Family(("modelopt.nvfp4",), decode_nvfp4, constants=lambda _: {"division": "none"})
