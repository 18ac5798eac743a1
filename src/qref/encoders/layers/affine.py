"""The uniform grids of HQQ, MLX, ONNX Runtime and BitNet. Each works in float32."""

import numpy as np

from qref.encoders.layers.arithmetic import Numbers, in_groups
from qref.errors import QrefError
from qref.formats.bitnet import BitNet
from qref.formats.hqq import Hqq
from qref.formats.matmulnbits import MatMulNBits
from qref.formats.mlx import Mlx
from qref.formats.options import DTYPE_NAMES
from qref.numerics import FLOAT32, Array, cast, pairwise_sum

_HQQ_LEAST_RANGE = np.float32(1e-4)
_HQQ_MOST_STEPS_PER_UNIT = 20_000
_MLX_LEAST_SCALE = np.float32(1e-7)
_BITNET_LEAST_MEAN = np.float32(1e-5)


def hqq(format: Hqq, x: Array) -> Numbers:
    """Where HQQ starts from, before its solver moves the zeros."""
    values = cast(x, FLOAT32)
    groups, top = values.reshape(format.grouped_shape(*values.shape)), 2**format.bits - 1
    least, largest = _first_extremes(groups, format.axis)
    ranges = largest - least
    inverses = np.where(np.abs(ranges) <= _HQQ_LEAST_RANGE, 1, 1 / ranges * top)
    inverses = np.minimum(inverses, _HQQ_MOST_STEPS_PER_UNIT)
    zeros = np.rint(-least * inverses) if format.bits == 4 else -least * inverses
    codes = np.rint(groups * inverses + zeros).clip(0, top).astype(np.uint8)
    scales, zeros = (cast(a, DTYPE_NAMES[format.scale_type]) for a in (1 / inverses, zeros))
    return {"codes": codes.reshape(values.shape), "scales": scales, "zeros": zeros}


def mlx(format: Mlx, x: Array) -> Numbers:
    values = cast(x, FLOAT32)
    groups, top = in_groups(values, format.group_size), 2**format.bits - 1
    least, largest = _first_extremes(groups)
    scales, biases = np.maximum((largest - least) / top, _MLX_LEAST_SCALE), least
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


def onnxruntime(format: MatMulNBits, x: Array) -> Numbers:
    values = cast(x, FLOAT32)
    groups, top = in_groups(values, format.group_size), 2**format.bits - 1
    least, largest = _first_extremes(groups)
    zeros: Array | int = format.middle
    if format.zeros:
        least, largest = np.where(least > 0, 0, least), np.where(largest < 0, 0, largest)
        scales = (largest - least) / top
        zeros = _nearest_code(np.where(scales == 0, 0, -least / scales), top)
    else:  # the extreme of larger magnitude gets code 0, which is the farthest from the middle
        scales = -np.where(np.abs(largest) > np.abs(least), largest, least) / format.middle
    stored = cast(scales, DTYPE_NAMES[format.scale_type])
    inverses = np.where(stored == 0, 0, 1 / cast(stored, FLOAT32))
    codes = _nearest_code(groups * inverses + zeros, top)
    codes = codes.reshape(len(values), -1)[:, : values.shape[1]]
    numbers = {"codes": codes, "scales": stored[..., 0]}
    if isinstance(zeros, np.ndarray):
        padding = ((0, 0), (0, -zeros.shape[1] % (8 // format.bits)))
        numbers["zeros"] = np.pad(zeros[..., 0], padding, constant_values=format.middle)
    return numbers


def _nearest_code(values: Array, top: int) -> Array:
    """uint8, with ties going up. float64 holds the sum exactly, and a NaN gives 0."""
    return np.asarray(np.floor(np.fmax(values, 0).clip(0, top).astype(np.float64) + 0.5), np.uint8)


def bitnet(format: BitNet, x: Array) -> Numbers:
    """Round in units of the mean magnitude."""
    values = cast(x, FLOAT32)
    mean = pairwise_sum(np.abs(values).reshape(1, -1)) / np.float32(values.size)
    inverse = 1 / np.maximum(mean, _BITNET_LEAST_MEAN)
    codes = (np.rint(values * inverse).clip(-1, 1) + 1).astype(np.uint8)
    floats = DTYPE_NAMES[format.scale_type]
    scale = cast(inverse if format.scaling == "div" else 1 / inverse, floats)
    if scale[0] == 0:
        raise QrefError(f"{format} cannot hold x: 1 / its mean magnitude is 0 in {floats}")
    return {"codes": codes, "scales": scale}


def _first_extremes(groups: Array, axis: int = -1) -> tuple[Array, Array]:
    """The least and the largest of each group, with `axis` kept. Of two zeros, the first wins."""
    least, largest = (find(groups, axis, keepdims=True) for find in (np.argmin, np.argmax))
    return np.take_along_axis(groups, least, axis), np.take_along_axis(groups, largest, axis)
