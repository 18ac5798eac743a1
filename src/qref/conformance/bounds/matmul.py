"""How far from the float64 product a right matmul can be. `spec/matmul.md` has the derivation.

A call's `arithmetic` and `compute_dtype` declare its precision. The order of its sums is free.
"""

import numpy as np

from qref.arguments.matmul import MatmulPlan, plan_matmul
from qref.conformance.bounds.estimate import ROUNDOFF, Estimate, exact
from qref.conformance.bounds.rotated import rotated_estimate
from qref.conformance.bounds.sums import LEAST_SUBNORMAL, summing_error
from qref.conformance.case import Bound, Call
from qref.formats import BlockFormat, LayerFormat, QTensor, ScaledCodes
from qref.formats.selection import select
from qref.formats.tensor import host_bytes, layer_of
from qref.numerics import FLOAT32, Array, TensorCore, cast
from qref.numerics.dtypes import float_info
from qref.numerics.int8 import INT8_BLOCK
from qref.ops.dequantize import dequantize
from qref.ops.matmul import factored


def matmul_bounds(call: Call) -> list[Bound]:
    """The bound of each output element. It is not finite where an operand is not."""
    plan = plan_matmul(*call.inputs.values(), **call.options)
    x = call.inputs["x"].reshape(plan.rows, plan.width)
    if (bias := call.options.get("bias")) is None:
        bias = np.zeros(plan.columns, np.float32)
    value, radius = np.zeros((2, plan.rows, plan.columns))
    with np.errstate(all="ignore"):
        for product in plan.products():
            rows, columns = _span(product.rows), _span(product.part.columns)
            w = select(product.part.tensor, _span(product.weight_rows))
            total = product_estimate(exact(x[rows]), w, bias[columns].astype(np.float64), plan)
            value[rows, columns], radius[rows, columns] = total.value, total.radius
        if plan.dtype != FLOAT32:
            info = float_info(plan.dtype)
            radius += np.maximum(np.abs(value) + radius, float(info.tiny)) * float(info.eps) / 2
    # An infinite radius would accept anything. NaN accepts only what the reference gives.
    radius[np.isinf(radius)] = np.nan
    return [Bound(value.reshape(plan.shape), radius.reshape(plan.shape))]


def product_estimate(x: Estimate, w: QTensor, bias: Array, plan: MatmulPlan) -> Estimate:
    """[M, K], [N, K], [N] -> the float64 product and the error of its float32 total, [M, N]."""
    x = Estimate(*np.broadcast_arrays(x.value, x.radius))
    if isinstance(w.format, LayerFormat) and w.format.rotation(layer_of(w)):
        # A kernel may rotate the activations, or multiply by the full weight.
        rotating, dense = rotated_estimate(x, w, bias, plan), _dot_estimate(x, w, bias, plan)
        reach = np.abs(dense.value - rotating.value) + dense.radius
        return Estimate(rotating.value, np.maximum(rotating.radius, reach))
    w, reordered, _ = factored(w)  # int8's runs of 32 follow the order of the sum
    return _dot_estimate(Estimate(reordered(x.value), reordered(x.radius)), w, bias, plan)


def _dot_estimate(x: Estimate, w: QTensor, bias: Array, plan: MatmulPlan) -> Estimate:
    activations, weights = x.value, dequantize(w, FLOAT32).astype(np.float64)
    x_error = x.radius + _activation_error(x, plan)
    x_size, w_size = np.abs(activations) + x_error, _weight_sizes(w, weights)
    from_operands = x_error @ w_size.T
    if plan.compute_dtype != FLOAT32:
        w_error = np.abs(dequantize(w, plan.compute_dtype).astype(np.float64) - weights)
        from_operands, w_size = from_operands + x_size @ w_error.T, w_size + w_error

    from_sums = summing_error(x_size, w_size, bias, plan)
    return Estimate(activations @ weights.T + bias, from_operands + from_sums)


def _activation_error(x: Estimate, plan: MatmulPlan) -> Array:
    """How far each activation may move before it is multiplied: float64 [M, K]."""
    if isinstance(plan.arithmetic, TensorCore):
        known = np.abs(cast(x.value, plan.compute_dtype).astype(np.float64) - x.value)
        return np.where(x.radius == 0, known, x.rounded(plan.compute_dtype).radius - x.radius)
    if plan.arithmetic == "ieee":
        return np.zeros_like(x.value)
    sizes = x.size.reshape(-1, INT8_BLOCK)
    largest = sizes.max(axis=1, keepdims=True)
    # The nearest code is at most half a step away, and no further than the code 0. The scale,
    # its reciprocal and the quotient are rounded, and 127 steps of a subnormal scale fall short.
    error = np.minimum(largest / 254, sizes) + 4 * ROUNDOFF * largest + 64 * LEAST_SUBNORMAL
    return np.asarray(error).reshape(x.value.shape)


def _weight_sizes(w: QTensor, weights: Array) -> Array:
    """|scale * code| + |offset|, since a kernel may sum the two apart: float64 [N, K]."""
    if isinstance(w.format, LayerFormat):
        return layer_of(w).terms().sizes()
    if not isinstance(w.format, BlockFormat):
        return np.asarray(np.abs(weights))
    decoded = w.format.scaled_codes(host_bytes(w))
    offsets = None if decoded.offsets is None else np.abs(decoded.offsets)
    sizes = ScaledCodes(np.abs(decoded.codes.astype(np.int16)), np.abs(decoded.scales), offsets)
    return sizes.values().astype(np.float64).reshape(w.shape)


def _span(indices: range) -> slice:
    return slice(indices.start, indices.stop)
