"""HQQ's grid, which spans each group from its least value to its largest."""

import numpy as np

from qref.encoders.layers.arithmetic import first_extremes
from qref.encoders.layers.declaration import Numbers, Rules, declared_rules
from qref.formats.hqq import Hqq
from qref.formats.options import DTYPE_NAMES
from qref.numerics import FLOAT32, Array, cast

_LEAST_RANGE = np.float32(1e-4)
_MOST_STEPS_PER_UNIT = 20_000


@declared_rules.register
def _(format: Hqq) -> Rules:
    return {"hqq": hqq}


def hqq(format: Hqq, x: Array) -> Numbers:
    """Where HQQ starts from, before its solver moves the zeros."""
    values = cast(x, FLOAT32)
    groups, top = values.reshape(format.grouped_shape(*values.shape)), 2**format.bits - 1
    least, largest = first_extremes(groups, format.axis)
    ranges = largest - least
    inverses = np.where(np.abs(ranges) <= _LEAST_RANGE, 1, 1 / ranges * top)
    inverses = np.minimum(inverses, _MOST_STEPS_PER_UNIT)
    zeros = np.rint(-least * inverses) if format.bits == 4 else -least * inverses
    codes = np.rint(groups * inverses + zeros).clip(0, top).astype(np.uint8)
    scales, zeros = (cast(a, DTYPE_NAMES[format.scale_type]) for a in (1 / inverses, zeros))
    return {"codes": codes.reshape(values.shape), "scales": scales, "zeros": zeros}
