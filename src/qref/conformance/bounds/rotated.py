"""How far a right EXL3 matmul can stray if it rotates the activations.

A radius taken through a rotation grows by sqrt(128), though the error's length stays as it is. So
each rounding goes to the output in one step, through the exact product of the matrices after it.
"""

import math

import numpy as np

from qref.arguments.matmul import MatmulPlan
from qref.conformance.bounds.estimate import ROUNDOFF, Estimate
from qref.conformance.bounds.sums import LEAST_SUBNORMAL, summing_error
from qref.formats import QTensor
from qref.formats.exl3 import BLOCK, Exl3, padded, rotated
from qref.formats.tensor import layer_of, tensor_of
from qref.formats.window import Window
from qref.numerics import Array, TensorCore
from qref.numerics.dtypes import DType, float_info
from qref.ops.dequantize import dequantize


def rotated_estimate(x: Estimate, w: QTensor, bias: Array, plan: MatmulPlan) -> Estimate:
    """[M, K], [N, K], [N] -> the float64 product and the error of its float32 total, [M, N]."""
    layer, rows = layer_of(w), np.arange(w.rows)
    if isinstance(w.format, Window):
        layer, rows = w.format.whole, w.format.rows
    format = layer.format
    assert isinstance(format, Exl3)
    input_scales = format.scales(layer, "input", np.arange(padded(w.width))).astype(np.float64)
    output_scales = format.scales(layer, "output", rows).astype(np.float64)
    inner = tensor_of(format.rotation(layer).inner)
    values = dequantize(inner).astype(np.float64)
    from_rotated = rotated(values.T).T  # H · T
    from_scaled = rotated(from_rotated)  # H · T · H

    padding = (0, 0), (0, len(input_scales) - w.width)
    x = Estimate(np.pad(x.value, padding), np.pad(x.radius, padding))
    scaled = Estimate(x.value * input_scales, x.radius * np.abs(input_scales))
    scaled = scaled.widened(_rounding(scaled.size, plan.x_dtype))

    x_size = np.abs(rotated(scaled.value)) + _spread(scaled.radius)
    x_error = _rotation_error(scaled.size)
    x_error += _rounding(x_size + x_error, plan.x_dtype)
    if isinstance(plan.arithmetic, TensorCore) and plan.compute_dtype != plan.x_dtype:
        x_error += _rounding(x_size + x_error, plan.compute_dtype)
    x_size += x_error
    radius = scaled.radius @ np.abs(from_scaled).T + x_error @ np.abs(from_rotated).T

    w_error = np.abs(dequantize(inner, plan.compute_dtype).astype(np.float64) - values)
    total_error = x_size @ w_error.T + summing_error(x_size, np.abs(values) + w_error, 0, plan)
    total_size = np.abs(rotated(scaled.value) @ values.T) + total_error
    total_size += scaled.radius @ np.abs(rotated(values)).T + x_error @ np.abs(values).T
    total_error += _rounding(total_size, plan.x_dtype)
    radius += _spread(total_error) + _rotation_error(total_size + total_error)

    result = Estimate(scaled.value @ from_scaled.T, radius)[:, rows]
    result = result.widened(_rounding(result.size, plan.x_dtype))
    result = Estimate(result.value * output_scales, result.radius * np.abs(output_scales))
    result = result.widened(_rounding(result.size, plan.x_dtype))
    return Estimate(result.value + bias, result.radius + ROUNDOFF * (result.size + np.abs(bias)))


def _rounding(size: Array, dtype: DType) -> Array:
    """What rounding to float32 and then to `dtype` may lose."""
    info = float_info(dtype)
    return np.asarray(np.maximum(size, float(info.tiny)) * (float(info.eps) / 2 + 2 * ROUNDOFF))


def _spread(sizes: Array) -> Array:
    """sizes @ |H|"""
    sums = sizes.reshape(len(sizes), -1, BLOCK).sum(axis=-1)
    return np.asarray(sums.repeat(BLOCK, axis=1) / math.sqrt(BLOCK))


def _rotation_error(sizes: Array) -> Array:
    """In float32, in any order: 127 additions, a product and the rounding of its constant."""
    growth = math.expm1((BLOCK + 1) * math.log1p(ROUNDOFF))
    return np.asarray(growth * _spread(sizes) + BLOCK * LEAST_SUBNORMAL)
