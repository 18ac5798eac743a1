"""GPTQ's and Marlin's grid, without calibration: each weight goes to its nearest code."""

from functools import partial

import numpy as np

from qref.encoders.layers.arithmetic import extremes, refusing_nan, rounding_to, spread
from qref.encoders.layers.declaration import Numbers, Rules, declared_rules
from qref.formats import pack, repack, unpack
from qref.formats.gptq import Gptq
from qref.formats.marlin import Marlin
from qref.formats.options import DTYPE_NAMES
from qref.numerics import Array, cast


@declared_rules.register
def _(format: Gptq | Marlin) -> Rules:
    rules: Rules = {"autogptq": partial(autogptq, symmetric=True)}
    if isinstance(format, Gptq) or format.has_zeros:
        rules["autogptq-asymmetric"] = partial(autogptq, symmetric=False)
    return rules


def autogptq(format: Gptq | Marlin, x: Array, symmetric: bool) -> Numbers:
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
    codes = refusing_nan(np.where(rounded(scale) == 0, codes, np.clip(found, 0, greatest)))

    # Version 2 stores these numbers as they are, and `repack` knows every other layout.
    plain = Gptq(
        bits=format.bits, group_size=format.group_size, scale_type=format.scale_type, version="v2"
    )
    numbers = {"codes": codes.astype(np.uint8), "zeros": zeros.astype(np.uint8)}
    return unpack(repack(pack(plain, x.shape, {**numbers, "scales": cast(scales, dtype)}), format))
