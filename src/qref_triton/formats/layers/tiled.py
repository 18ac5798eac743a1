"""FP8 and int8 under a scale for each tile.

weight [N, K]    weight_scale, weight_zero_point [N / height, K / width]
"""

from typing import Any

import triton
import triton.language as tl
from triton.language import tensor

from qref.formats.minifloats import TiledFormat
from qref_triton.formats.layers import MOST_SIDE, Family
from qref_triton.formats.layers.reading import (
    Layer,
    address,
    numbers,
    read,
    read_float,
    signed_bytes,
)
from qref_triton.formats.layers.terms import Decoded, less_float_zero, less_zero, without_codes
from qref_triton.formats.minifloats import minifloat
from qref_triton.numerics import round_to


def _tile_constants(format: TiledFormat) -> dict[str, Any]:
    height, width = (min(side, MOST_SIDE) for side in format.tile_shape(MOST_SIDE, MOST_SIDE))
    return {"height": height, "width": width}


def _stretches(format: TiledFormat, outputs: int, inputs: int) -> tuple[int, ...]:
    return format.tile_shape(outputs, inputs)[1:]


@triton.jit
def decode_fp8(
    w: Layer, n: tensor, k: tensor, lane: tensor, format: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    elements = minifloat(numbers(address(w, w.parts.codes, n), k, lane, 8), format.element)
    scale = read_float(w, w.parts.scales, n // format.height, k // format.width)
    if format.rounding == "twice":
        scale = round_to(scale, dtype)
    return without_codes(elements * scale)


@triton.jit
def decode_ct_int8(
    w: Layer, n: tensor, k: tensor, lane: tensor, format: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    codes = signed_bytes(address(w, w.parts.codes, n), k, lane)
    row, column = n // format.height, k // format.width
    scale = read_float(w, w.parts.scales, row, column)
    if format.has_zeros:
        zero = read(w, w.parts.zeros, row, column).to(tl.float32)
        decoded = less_float_zero(codes, zero, scale, 0)
    else:
        decoded = less_zero(codes, 0, scale, False)
    return decoded


FP8 = Family(("fp8",), decode_fp8, constants=_tile_constants, stretches=_stretches)
CT_INT8 = Family(("ct.int8",), decode_ct_int8, constants=_tile_constants, stretches=_stretches)
