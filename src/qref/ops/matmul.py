"""x @ w.T, with every rounding and the order of every sum fixed. See `spec/matmul.md`."""

from collections.abc import Iterator, Sequence

import numpy as np

from qref.arguments.matmul import MatmulPlan, plan_matmul
from qref.errors import QrefError
from qref.formats import BlockFormat, QTensor
from qref.formats.plain import F16
from qref.formats.tensor import host_bytes, select
from qref.numerics import FLOAT16, FLOAT32, Array, TensorCore, cast, dot, unify_nans
from qref.numerics.dots import Arithmetic
from qref.numerics.int8 import INT8_BLOCK, int8_chain
from qref.ops.dequantize import dequantize

# Work goes by slices, one segment at a time, which keeps scratch memory under 64 MiB.
_SLICE_ROWS = 2048  # of the weight, and of x
_SLICE_RESULTS = 2**17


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
    for name, array in (("x", x), ("bias", bias)):
        if array is not None and not isinstance(array, np.ndarray):
            raise QrefError(f"the reference reads NumPy arrays; {name} is a {type(array).__name__}")
    x = np.asarray(x).reshape(plan.rows, plan.width)
    out = np.empty((plan.rows, plan.columns), plan.dtype)
    for product in plan.products():
        row_slices = _cut(product.weight_rows, _SLICE_ROWS)
        column_slices = _cut(product.part.columns, _SLICE_ROWS)
        for weight_rows, columns in zip(row_slices, column_slices, strict=True):
            weights = select(product.part.tensor, weight_rows)
            biases = None if bias is None else bias[columns]
            for rows in _cut(product.rows, min(_SLICE_ROWS, _SLICE_RESULTS // weights.rows)):
                out[rows, columns] = _multiply(x[rows], weights, biases, plan)
    return out.reshape(plan.shape)


def _multiply(x: Array, w: QTensor, bias: Array | None, plan: MatmulPlan) -> Array:
    """[M, K], [N, K], [N] -> [M, N]: the segments left to right, then the bias, then one cast."""
    total = np.zeros((len(x), w.rows), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for segment in _cut(range(plan.width), plan.segment):
            total = total + _chain(x[:, segment], select(w, slice(None), segment), plan)
        if bias is not None:
            total = total + cast(bias, FLOAT32)
    return cast(unify_nans(total), plan.dtype)


def _chain(x: Array, w: QTensor, plan: MatmulPlan) -> Array:
    """One segment, from +0: [M, K], [N, K] -> float32 [M, N]."""
    if plan.arithmetic == "int8":
        return int8_chain(x, *_scaled_codes(w), np.zeros((len(x), w.rows), np.float32))
    if isinstance(plan.arithmetic, TensorCore):
        x = cast(x, plan.compute_dtype)
    # Widening changes no value, and `dot` is much faster when it can see two float16 operands.
    stays_narrow = w.format == F16 and plan.compute_dtype == FLOAT32
    weights = dequantize(w, FLOAT16 if stays_narrow else plan.compute_dtype)
    return dot(x, weights, arithmetic=plan.arithmetic)


def _scaled_codes(w: QTensor) -> tuple[Array, Array, Array | None]:
    """[N, K] -> codes [N, K], and the scales and offsets under each 32: [N, K / 32, 1 or 2]."""
    assert isinstance(w.format, BlockFormat)
    decoded = w.format.scaled_codes(host_bytes(w))
    repeats = max(w.format.group_size // INT8_BLOCK, 1)  # a long group is met once in each 32

    def under_each_32(values: Array) -> Array:
        return values.repeat(repeats, axis=1).reshape(w.rows, w.width // INT8_BLOCK, -1)

    offsets = None if decoded.offsets is None else under_each_32(decoded.offsets)
    return decoded.codes.reshape(w.shape), under_each_32(decoded.scales), offsets


def _cut(span: range, length: int) -> Iterator[slice]:
    for start in span[::length]:
        yield slice(start, min(start + length, span.stop))
