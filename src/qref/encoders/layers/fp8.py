"""FP8, as transformers and compressed-tensors encode it."""

import numpy as np

from qref.encoders.layers.arithmetic import (
    ceil_log2,
    e8m0,
    epsilon_for_zero,
    largest,
    nearest,
    power_of_two,
    rounding_to,
    spread,
    top,
)
from qref.encoders.layers.declaration import Numbers, Rules, declared_rules
from qref.errors import QrefError
from qref.formats.fp8 import Fp8
from qref.formats.options import DTYPE_NAMES
from qref.numerics import FLOAT32, Array, cast

_ONE = np.float32(1)


@declared_rules.register
def _(format: Fp8) -> Rules:
    rules: Rules = {}
    if format.scale_type in ("f32", "ue8m0"):
        rules["transformers"] = transformers
    if format.scale_type != "ue8m0":
        rules["compressed-tensors"] = compressed_tensors
    return rules


def transformers(format: Fp8, x: Array) -> Numbers:
    """It finds a multiplier, and stores the reciprocal: hence the name weight_scale_inv."""
    values, tile = cast(x, FLOAT32), format.tile_shape(*x.shape)
    peaks = largest(values, tile)
    # torch divides a number by a tensor as the tensor's reciprocal times the number.
    multipliers = np.where(peaks > 0, _ONE / peaks * top(format.element), _ONE)
    scales = _ONE / multipliers
    if format.scale_type == "ue8m0":
        exponents = np.maximum(ceil_log2(scales), -126)
        scales, multipliers = e8m0(exponents), power_of_two(-exponents)
    elif not scales.all():
        raise QrefError(f"the scale of a tile whose peak is {peaks[scales == 0][0]:.3g} vanishes")
    codes = nearest(values * spread(multipliers, tile, x.shape), format.element)
    return {"codes": codes, "scales": scales}


def compressed_tensors(format: Fp8, x: Array) -> Numbers:
    """Every step is rounded to the type of the scales."""
    dtype, tile = np.dtype(DTYPE_NAMES[format.scale_type]), format.tile_shape(*x.shape)
    rounded = rounding_to(dtype)
    values = rounded(x)
    scales = epsilon_for_zero(rounded(largest(values, tile) / top(format.element)), dtype)
    scaled = rounded(values / spread(scales, tile, x.shape)) + 0  # its zero point turns -0 to +0
    return {"codes": nearest(scaled, format.element), "scales": cast(scales, dtype)}
