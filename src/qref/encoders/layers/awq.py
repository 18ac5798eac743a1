"""AWQ's grid, without calibration: each weight goes to its nearest code."""

import numpy as np

from qref.encoders.layers.arithmetic import extremes, refusing_nan, rounding_to, spread
from qref.encoders.layers.declaration import Numbers, Rules, declared_rules
from qref.formats.awq import Awq
from qref.formats.options import DTYPE_NAMES
from qref.numerics import FLOAT16, Array, cast


@declared_rules.register
def _(format: Awq) -> Rules:
    return {"autoawq": autoawq}


def autoawq(format: Awq, x: Array) -> Numbers:
    """AutoAWQ's `pseudo_quantize_tensor`, with every step rounded to the type of the scales."""
    dtype = DTYPE_NAMES[format.scale_type]
    rounded, tile = rounding_to(dtype), (1, format.group_size or x.shape[1])
    values = rounded(x)
    low, high = extremes(values, tile)  # need not straddle 0
    scales = rounded(rounded(np.maximum(rounded(high - low), np.float32(1e-5))) / 15)
    zeros = np.clip(-np.rint(rounded(low / scales)), 0, 15).astype(np.uint8)
    steps = np.rint(rounded(values / spread(scales, tile, x.shape)))
    codes = np.clip(refusing_nan(steps) + spread(zeros, tile, x.shape), 0, 15).astype(np.uint8)
    offsets = cast(-(scales * zeros), FLOAT16)  # what the fast GEMV layout stores for a zero
    return {"codes": codes, "zeros": zeros, "scales": cast(scales, dtype), "offsets": offsets}
