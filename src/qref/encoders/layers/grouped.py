"""GPTQ's and AWQ's grids, without calibration: each weight goes to its nearest code."""

import numpy as np

from qref.encoders.layers.arithmetic import Numbers, extremes, numbers_only, rounding_to, spread
from qref.formats import pack, repack, unpack
from qref.formats.awq import Awq
from qref.formats.gptq import Gptq, GroupedFormat
from qref.formats.options import DTYPE_NAMES
from qref.numerics import FLOAT16, Array, cast


def autogptq(format: GroupedFormat, x: Array, symmetric: bool) -> Numbers:
    """AutoGPTQ's `Quantizer`, in float32, and then its `pack`."""
    dtype, greatest = DTYPE_NAMES[format.scale_type], 2**format.bits - 1
    rounded, tile = rounding_to(dtype), (1, format.group_size or x.shape[1])
    values = rounded(x)
    low, high = extremes(values, tile)
    low, high = np.minimum(low, 0), np.maximum(high, 0)
    if symmetric:  # a group with no negative value keeps 0 as its least, and its top half is cut
        high = np.maximum(-low, high)
        low = np.where(low < 0, -high, low)
    low, high = np.where(low == high, -1, low), np.where(low == high, 1, high)
    scales = (high - low) / greatest
    zeros = np.full_like(scales, (greatest + 1) // 2) if symmetric else np.rint(-low / scales)

    scale, zero = spread(scales, tile, x.shape), spread(zeros, tile, x.shape)
    codes = np.clip(np.rint(values / scale) + zero, 0, greatest)
    # The weight goes back into the model, and `pack` finds the codes again with the rounded scale.
    found = np.rint((rounded(scale * (codes - zero)) + zero * scale) / rounded(scale))
    codes = numbers_only(np.where(rounded(scale) == 0, codes, np.clip(found, 0, greatest)))

    plain = Gptq(
        bits=format.bits, group_size=format.group_size, scale_type=format.scale_type, version="v2"
    )
    numbers = {"codes": codes.astype(np.uint8), "zeros": zeros.astype(np.uint8)}
    return unpack(repack(pack(plain, x.shape, {**numbers, "scales": cast(scales, dtype)}), format))


def autoawq(format: Awq, x: Array) -> Numbers:
    """AutoAWQ's `pseudo_quantize_tensor`, with every step rounded to the type of the scales."""
    dtype = DTYPE_NAMES[format.scale_type]
    rounded, tile = rounding_to(dtype), (1, format.group_size or x.shape[1])
    values = rounded(x)
    low, high = extremes(values, tile)  # need not straddle 0
    scales = rounded(rounded(np.maximum(rounded(high - low), np.float32(1e-5))) / 15)
    zeros = np.clip(-np.rint(rounded(low / scales)), 0, 15).astype(np.uint8)
    steps = np.rint(rounded(values / spread(scales, tile, x.shape)))
    codes = np.clip(numbers_only(steps) + spread(zeros, tile, x.shape), 0, 15).astype(np.uint8)
    offsets = cast(-(scales * zeros), FLOAT16)  # what the fast GEMV layout stores for a zero
    return {"codes": codes, "zeros": zeros, "scales": cast(scales, dtype), "offsets": offsets}
