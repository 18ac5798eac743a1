"""x @ w.T, with every rounding and the order of every sum fixed. See `spec/matmul.md`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from qref.arguments.matmul import MatmulPlan, plan_matmul
from qref.formats import BlockFormat, LayerFormat, QTensor
from qref.formats.plain import F16
from qref.formats.selection import select
from qref.formats.tensor import host_bytes, layer_of, tensor_of
from qref.numerics import FLOAT16, FLOAT32, Array, TensorCore, cast, dot
from qref.numerics.dots import Arithmetic
from qref.numerics.int8 import INT8_BLOCK, int8_chain
from qref.ops.dequantize import dequantize
from qref.ops.rows import cut, finished, require_host

# Work goes by slices, which keeps scratch memory under 64 MiB. Their sizes change no result.
_SLICE_ROWS = 2048  # of the weight, and of x
_SLICE_RESULTS = 2**17  # of one dot
_SLICE_VALUES = 2**21  # of x and of the result, whose rows the transforms take whole


def matmul(
    x: Array,
    w: QTensor | Array | Sequence[QTensor | Array],
    *,
    bias: Array | None = None,
    arithmetic: Arithmetic = "ieee",
    compute_dtype: object = None,
    dtype: object = None,
) -> Array:
    """x @ w.T + bias: [..., K], [N, K], [N] -> [..., N], in `dtype` or else in x's.

    `w` is a QTensor or a plain array. A sequence of them is a fused projection: each multiplies
    in its own format, and the results are joined. A weight [*batch, N, K] takes x [*batch, M, K].

    `compute_dtype` is what the decoded weights are rounded to. In "ieee" it defaults to float32.
    A tensor-core arithmetic rounds the activations to it too, and defaults to their 16-bit type.
    """
    plan = plan_matmul(
        x, w, bias=bias, arithmetic=arithmetic, compute_dtype=compute_dtype, dtype=dtype
    )
    require_host(x=x, bias=bias)
    x = np.asarray(x).reshape(plan.rows, plan.width)
    out = np.empty((plan.rows, plan.columns), plan.dtype)
    for product in plan.products():
        weight_rows, columns = _as_slice(product.weight_rows), _as_slice(product.part.columns)
        factors = factored(select(product.part.tensor, weight_rows))
        biases = None if bias is None else bias[columns]
        for rows in cut(product.rows, _rows_at_once(*factors.inner.shape)):
            out[rows, columns] = _multiply(x[rows], factors, biases, plan)
    return out.reshape(plan.shape)


class Factors(NamedTuple):
    """x @ w.T as an input transform, a dot and an output transform: after(before(x) @ inner.T)."""

    inner: QTensor
    before: Callable[[Array], Array] = lambda x: x
    after: Callable[[Array], Array] = lambda totals: totals


def factored(w: QTensor) -> Factors:
    """The factors of a matrix. For most formats both transforms are empty.

    EXL3 rotates the inputs and the outputs. EXL2 and act-order GPTQ sum in an order of their own.
    """
    if isinstance(w.format, LayerFormat):
        layer = layer_of(w)
        if rotation := w.format.rotation(layer):
            return Factors(tensor_of(rotation.inner, w.name), rotation.before, rotation.after)
        if (order := w.format.order(layer)) is not None:
            return Factors(select(w, slice(None), order), lambda x: x[:, order])
    return Factors(w)


@np.errstate(over="ignore", invalid="ignore")
def _multiply(x: Array, factors: Factors, bias: Array | None, plan: MatmulPlan) -> Array:
    """[M, K], [N, K], [N] -> [M, N]: the dot between its transforms, the bias, then one cast."""
    x, w = factors.before(x), factors.inner
    dots = [_dot(x, select(w, rows), plan) for rows in cut(range(w.rows), _SLICE_ROWS)]
    total = factors.after(np.hstack(dots))
    if bias is not None:
        total = total + cast(bias, FLOAT32)
    return finished(total, plan.dtype)


def _dot(x: Array, w: QTensor, plan: MatmulPlan) -> Array:
    """[M, K], [N, K] -> float32 [M, N]: the segments, added left to right."""
    total = np.zeros((len(x), w.rows), np.float32)
    for segment in cut(range(w.width), plan.segment):
        total = total + _chain(x[:, segment], select(w, slice(None), segment), plan)
    return total


def _chain(x: Array, w: QTensor, plan: MatmulPlan) -> Array:
    """One segment, from +0: [M, K], [N, K] -> float32 [M, N]."""
    if plan.arithmetic == "int8":
        return int8_chain(x, *int8_operands(w), np.zeros((len(x), w.rows), np.float32))
    if isinstance(plan.arithmetic, TensorCore):
        x = cast(x, plan.compute_dtype)
    # Widening changes no value, and `dot` is much faster when it can see two float16 operands.
    stays_narrow = w.format == F16 and plan.compute_dtype == FLOAT32
    weights = dequantize(w, FLOAT16 if stays_narrow else plan.compute_dtype)
    return dot(x, weights, arithmetic=plan.arithmetic)


def int8_operands(w: QTensor) -> tuple[Array, Array, Array | None]:
    """[N, K] -> codes [N, K], and the scales and offsets under each 32: [N, K / 32, 1 or 2]."""
    if isinstance(w.format, BlockFormat):
        decoded = w.format.scaled_codes(host_bytes(w))
        repeats = max(w.format.group_size // INT8_BLOCK, 1)  # the runs of 32 in a group
    else:
        assert w.format.int8_group
        decoded, repeats = layer_of(w).terms().scaled_codes(w.format.int8_group), 1

    def under_each_32(values: Array) -> Array:
        return values.repeat(repeats, axis=1).reshape(w.rows, w.width // INT8_BLOCK, -1)

    offsets = None if decoded.offsets is None else under_each_32(decoded.offsets)
    return decoded.codes.reshape(w.shape), under_each_32(decoded.scales), offsets


def _rows_at_once(outputs: int, inputs: int) -> int:
    """How many rows of x to multiply at a time by a weight of this shape."""
    by_results = _SLICE_RESULTS // min(outputs, _SLICE_ROWS)
    by_values = _SLICE_VALUES // max(outputs, inputs)
    return max(min(by_results, by_values, _SLICE_ROWS), 1)


def _as_slice(span: range) -> slice:
    return slice(span.start, span.stop)
