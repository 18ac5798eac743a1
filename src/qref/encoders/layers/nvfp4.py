"""NVFP4, as ModelOpt, torchao and compressed-tensors encode it.

The matrix's own scale is chosen so that the largest block scale is the largest E4M3.
"""

import numpy as np

from qref.encoders.layers.arithmetic import largest, nearest, rounding_to, spread, top
from qref.encoders.layers.declaration import Numbers, Rules, declared_rules
from qref.formats.nvfp4 import BLOCK, CtNvfp4, ModeloptNvfp4
from qref.numerics import FLOAT32, Array, cast
from qref.numerics.dtypes import float_info

_TILE = (1, BLOCK)
_ONE = np.float32(1)


@declared_rules.register
def _(format: ModeloptNvfp4) -> Rules:
    return {"modelopt": modelopt, "torchao": torchao}


@declared_rules.register
def _(format: CtNvfp4) -> Rules:
    return {"compressed-tensors": compressed_tensors}


def modelopt(format: ModeloptNvfp4, x: Array) -> Numbers:
    values = cast(x, FLOAT32)
    peaks = largest(values, _TILE)
    global_scale = peaks.max() / (top("e2m1") * top("e4m3"))
    wanted = peaks / (top("e2m1") * global_scale)
    scales = nearest(np.maximum(np.where(wanted == 0, _ONE, wanted), 2**-9), "e4m3")
    scaled = values / spread(cast(scales, FLOAT32) * global_scale, _TILE, x.shape)
    codes = nearest(scaled + 0, "e2m1")  # adding 0 takes the sign from -0
    return {"codes": codes, "scales": scales, "global": np.asarray(global_scale)}


def torchao(format: ModeloptNvfp4, x: Array) -> Numbers:
    """It multiplies by reciprocals where ModelOpt divides, and keeps its scales normal."""
    values = cast(x, FLOAT32)
    peaks = largest(values, _TILE)
    global_scale = peaks.max() / (top("e2m1") * top("e4m3"))
    scales = nearest(np.maximum(peaks / top("e2m1") / global_scale, 2**-6), "e4m3")
    scaled = values * spread(_ONE / global_scale / cast(scales, FLOAT32), _TILE, x.shape)
    return {"codes": nearest(scaled, "e2m1"), "scales": scales, "global": np.asarray(global_scale)}


def compressed_tensors(format: CtNvfp4, x: Array) -> Numbers:
    """Its global scale is the reciprocal of the others', and is worked out in the type of `x`."""
    values, rounded = cast(x, FLOAT32), rounding_to(x.dtype)
    peaks = largest(values, _TILE)
    peak = np.maximum(peaks.max(keepdims=True), np.float32(float_info(x.dtype).smallest_normal))
    # torch divides a number by a tensor as the tensor's reciprocal times the number.
    global_scale = rounded(rounded(1 / peak) * (top("e2m1") * top("e4m3")))
    global_scale[np.isinf(global_scale)] = 1
    scales = nearest(global_scale * rounded(peaks / top("e2m1")), "e4m3")
    scales[scales == 0] = 1 / 8
    scaled = values / spread(cast(scales, FLOAT32) / global_scale, _TILE, x.shape) + 0
    return {"codes": nearest(scaled, "e2m1"), "scales": scales, "global": global_scale.reshape(())}
