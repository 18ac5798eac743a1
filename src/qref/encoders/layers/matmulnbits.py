"""MatMulNBits, as ONNX Runtime's quantizer encodes it."""

import numpy as np

from qref.encoders.layers.arithmetic import first_extremes, in_groups
from qref.encoders.layers.declaration import Numbers, Rules, declared_rules
from qref.formats.matmulnbits import MatMulNBits
from qref.formats.options import DTYPE_NAMES
from qref.numerics import FLOAT32, Array, cast


@declared_rules.register
def _(format: MatMulNBits) -> Rules:
    return {} if format.zeros == "fzp" else {"onnxruntime": onnxruntime}  # it writes no float zeros


def onnxruntime(format: MatMulNBits, x: Array) -> Numbers:
    values = cast(x, FLOAT32)
    groups, top = in_groups(values, format.group_size), 2**format.bits - 1
    least, largest = first_extremes(groups)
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
