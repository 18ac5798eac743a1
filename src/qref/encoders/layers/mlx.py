"""MLX's grid, which has a code on the extreme of each group, and usually one on zero."""

import numpy as np

from qref.encoders.layers.arithmetic import first_extremes, in_groups
from qref.encoders.layers.declaration import Numbers, Rules, declared_rules
from qref.formats.mlx import Mlx
from qref.formats.options import DTYPE_NAMES
from qref.numerics import FLOAT32, Array, cast

_LEAST_SCALE = np.float32(1e-7)


@declared_rules.register
def _(format: Mlx) -> Rules:
    return {"mlx": mlx}


def mlx(format: Mlx, x: Array) -> Numbers:
    values = cast(x, FLOAT32)
    groups, top = in_groups(values, format.group_size), 2**format.bits - 1
    least, largest = first_extremes(groups)
    scales, biases = np.maximum((largest - least) / top, _LEAST_SCALE), least
    if format.bits > 1:
        scales, biases = _anchored(scales, least, largest)
    # The codes are chosen before the scale and the bias are rounded to their type.
    codes = np.rint((groups - biases) / scales).clip(0, top).astype(np.uint8)
    scales, biases = (cast(a[..., 0], DTYPE_NAMES[format.scale_type]) for a in (scales, biases))
    return {"codes": codes.reshape(values.shape), "scales": scales, "offsets": biases}


def _anchored(scales: Array, least: Array, largest: Array) -> tuple[Array, Array]:
    """Put code 0 on the extreme of larger magnitude, and fit a whole number of steps up to zero."""
    from_below = np.abs(least) > np.abs(largest)
    scales, edges = np.where(from_below, scales, -scales), np.where(from_below, least, largest)
    steps = np.rint(edges / scales)
    return np.where(steps == 0, scales, edges / steps), np.where(steps == 0, 0, edges)
