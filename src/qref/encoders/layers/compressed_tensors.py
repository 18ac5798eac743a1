"""compressed-tensors' integers, with scales from each tile's least and greatest value.

On a CPU it rounds every step to the model's type, which is that of the scales.
"""

import numpy as np

from qref.encoders.layers.arithmetic import (
    epsilon_for_zero,
    extremes,
    largest,
    refusing_nan,
    rounding_to,
    spread,
)
from qref.encoders.layers.declaration import Numbers, Rules, declared_rules
from qref.formats.compressed_tensors import CtInt8, CtPacked
from qref.formats.options import DTYPE_NAMES
from qref.numerics import Array, cast


@declared_rules.register
def _(format: CtPacked) -> Rules:
    return {"compressed-tensors": packed}


@declared_rules.register
def _(format: CtInt8) -> Rules:
    return {"compressed-tensors": int8}


def packed(format: CtPacked, x: Array) -> Numbers:
    tile = (1, format.group_size or x.shape[1])
    numbers, middle = _integers(format, x, tile, format.bits), 2 ** (format.bits - 1)
    unsigned = {holds: numbers[holds] + middle for holds in ("codes", "zeros")}
    return {**numbers, **unsigned, "groups": format.group_of(np.arange(x.shape[1]))}


def int8(format: CtInt8, x: Array) -> Numbers:
    return _integers(format, x, format.tile_shape(*x.shape), bits=8)


def _integers(format: CtPacked | CtInt8, x: Array, tile: tuple[int, int], bits: int) -> Numbers:
    """Signed codes and zeros, as int16."""
    dtype = np.dtype(DTYPE_NAMES[format.scale_type])
    rounded, least, greatest = rounding_to(dtype), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    values = rounded(x)
    if format.has_zeros:
        low, high = extremes(values, tile)
        low, high = np.minimum(low, 0), np.maximum(high, 0)
        scales = rounded(rounded(high - low) / (greatest - least))
        zeros = np.rint(np.clip(rounded(least - rounded(low / scales)), least, greatest))
        zeros = np.where(np.isnan(zeros), 0, zeros)  # a tile of zeros
    else:
        scales = rounded(largest(values, tile) / ((greatest - least) / 2))
        zeros = np.zeros_like(scales)
    scales = epsilon_for_zero(scales, dtype)
    scaled = rounded(rounded(values / spread(scales, tile, x.shape)) + spread(zeros, tile, x.shape))
    codes = np.rint(np.clip(refusing_nan(scaled), least, greatest)).astype(np.int16)
    return {"codes": codes, "zeros": zeros.astype(np.int16), "scales": cast(scales, dtype)}
