"""GPTQ (Frantar, Ashkboos, Hoefler and Alistarh, 2022): a grid for each group, and feedback."""

import numpy as np

from qref.encoders.calibrated.feedback import feedback_matrix, on_grid, round_in_turn
from qref.encoders.calibrated.hessian import by_importance
from qref.encoders.calibrated.scales import stored_scales
from qref.formats.gptq import Gptq
from qref.formats.options import DTYPE_NAMES
from qref.numerics import Array


def encode_gptq(
    weights: Array, format: Gptq, hessian: Array, damping: float = 0.01, symmetric: bool = False
) -> dict[str, Array]:
    """[K, N], [K, K] -> the numbers for `pack`."""
    inputs = len(weights)
    order = by_importance(hessian) if format.act_order else np.arange(inputs)
    weights, feedback = weights[order], feedback_matrix(hessian[np.ix_(order, order)], damping)
    size, codes, scales, zeros = format.group_size or inputs, [], [], []
    for start in range(0, inputs, size):
        # The grid fits the weights as the errors of earlier groups have left them.
        scale, zero = _grid(weights[start : start + size], format, symmetric)
        group = range(start, min(start + size, inputs))
        codes.append(round_in_turn(weights, feedback, group, on_grid(scale, zero, format.bits)))
        scales.append(scale)
        zeros.append(zero if format.version == "v2" else zero - 1)
    positions = np.argsort(order)
    numbers = {
        "codes": np.vstack(codes)[positions].T,
        "zeros": np.stack(zeros, axis=1),
        "scales": np.stack(scales, axis=1),
    }
    return numbers | {"groups": format.group_of(positions)} if format.act_order else numbers


def _grid(group: Array, format: Gptq, symmetric: bool) -> tuple[Array, Array]:
    """[size, N] -> the scales and zeros [N] of grids that span the weights and hold 0."""
    top, dtype = 2**format.bits - 1, DTYPE_NAMES[format.scale_type]
    low, high = np.minimum(group.min(axis=0), 0), np.maximum(group.max(axis=0), 0)
    if symmetric:
        scales = stored_scales(2 * np.maximum(-low, high) / top, dtype)
        return scales, np.full(len(scales), (top + 1) // 2)
    least_zero = 0 if format.version == "v2" else 1  # version 1 stores zero - 1
    if least_zero:  # where the zero would round to 0, the grid is given one step below it
        low = np.where(-low * 2 * top <= high - low, -high / (top - 1), low)
    scales = stored_scales((high - low) / top, dtype)
    zeros = np.clip(np.rint(-low / scales.astype(np.float64)), least_zero, top)
    return scales, zeros.astype(np.int64)
