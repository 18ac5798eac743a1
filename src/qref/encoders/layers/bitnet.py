"""BitNet b1.58, as transformers encodes it."""

import numpy as np

from qref.encoders.layers.declaration import Numbers, Rules, declared_rules
from qref.errors import QrefError
from qref.formats.bitnet import BitNet
from qref.formats.options import DTYPE_NAMES
from qref.numerics import FLOAT32, Array, cast, pairwise_sum

_LEAST_MEAN = np.float32(1e-5)


@declared_rules.register
def _(format: BitNet) -> Rules:
    return {"transformers": transformers}


def transformers(format: BitNet, x: Array) -> Numbers:
    """Round in units of the mean magnitude."""
    values = cast(x, FLOAT32)
    mean = pairwise_sum(np.abs(values).reshape(1, -1)) / np.float32(values.size)
    inverse = 1 / np.maximum(mean, _LEAST_MEAN)
    codes = (np.rint(values * inverse).clip(-1, 1) + 1).astype(np.uint8)
    floats = DTYPE_NAMES[format.scale_type]
    scale = cast(inverse if format.scaling == "div" else 1 / inverse, floats)
    if scale[0] == 0:
        raise QrefError(f"{format} cannot hold x: 1 / its mean magnitude is 0 in {floats}")
    return {"codes": codes, "scales": scale}
