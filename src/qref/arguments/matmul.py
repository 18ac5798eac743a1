"""The arguments of `matmul`, and the plain products that a fused or batched call comes down to.

Only shapes and dtypes are read, so the arrays may be on any device.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from qref.arguments.arrays import float_array, float_dtype, result_dtype, shape_of
from qref.errors import QrefError
from qref.formats import Format, PlainFormat, QTensor
from qref.formats.registry import plain_format_of
from qref.formats.tensor import MAX_ELEMENTS
from qref.numerics import FLOAT32, FLOATS, TensorCore, as_dtype
from qref.numerics.dots import Arithmetic, find_arithmetic
from qref.numerics.dtypes import DType
from qref.numerics.int8 import INT8_BLOCK

# K is cut into segments of this length. Each is a chain from +0, and they are added left to right.
FMA_SEGMENT = 256  # ieee and int8
TENSOR_CORE_SEGMENT = 1024


@dataclass(frozen=True, eq=False)
class Part:
    """One weight of a call, [*batch, N, K], and the N columns of the result that it fills.

    `source` is the QTensor or the plain array that the caller gave.
    """

    source: Any
    format: Format
    columns: range

    @cached_property
    def tensor(self) -> QTensor:
        """The weight as a QTensor, around the same memory if its rows are contiguous."""
        if isinstance(self.source, QTensor):
            return self.source
        return QTensor(self.format, self.source.shape, {"data": self.source})


@dataclass(frozen=True)
class Product:
    """out[rows, part.columns] = x[rows] @ part[weight_rows].T + bias[part.columns].

    x, the weight and out are each seen as a matrix, with their leading axes flattened.
    """

    part: Part
    weight_rows: range
    rows: range


@dataclass(frozen=True)
class MatmulPlan:
    """A checked call: x is [rows, width], and the result is [rows, columns] seen as `shape`."""

    arithmetic: Arithmetic  # "ieee", "int8" or a TensorCore
    x_dtype: DType
    compute_dtype: DType  # what weights are decoded to; in int8, the float32 of their scales
    dtype: DType
    shape: tuple[int, ...]
    width: int
    batch: int  # how many matrices each part holds
    parts: tuple[Part, ...]

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def columns(self) -> int:
        return self.shape[-1]

    @property
    def segment(self) -> int:
        return TENSOR_CORE_SEGMENT if isinstance(self.arithmetic, TensorCore) else FMA_SEGMENT

    def products(self) -> Iterator[Product]:
        """The products that fill the result. None has an empty result, but K may be 0."""
        for part in self.parts:
            if self.rows and part.columns:
                height, weight_height = self.rows // self.batch, len(part.columns)
                for index in range(self.batch):
                    weight_rows = range(index * weight_height, (index + 1) * weight_height)
                    yield Product(part, weight_rows, range(index * height, (index + 1) * height))


def plan_matmul(
    x: Any,
    w: Any,
    *,
    bias: Any = None,
    arithmetic: object = "ieee",
    compute_dtype: object = None,
    dtype: object = None,
) -> MatmulPlan:
    """Check the arguments of `qref.matmul`, and fill in its defaults."""
    x_shape, x_dtype = float_array("x", x)
    found = find_arithmetic(arithmetic)
    parts, batch_shape = _parts(w, x_shape, found)
    shape = (*x_shape[:-1], parts[-1].columns.stop)
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise QrefError(f"a result of shape {list(shape)} is past the limit of 2^60 elements")
    if bias is not None:
        if shape_of("bias", bias) != shape[-1:]:
            raise QrefError(f"bias must have shape [{shape[-1]}], not {list(bias.shape)}")
        float_dtype("bias", bias.dtype)
    return MatmulPlan(
        arithmetic=found,
        x_dtype=x_dtype,
        compute_dtype=checked_compute_dtype(found, "x", x_dtype, compute_dtype),
        dtype=result_dtype(dtype, x_dtype),
        shape=shape,
        width=x_shape[-1],
        batch=math.prod(batch_shape),
        parts=parts,
    )


def _parts(
    w: Any, x_shape: tuple[int, ...], arithmetic: Arithmetic
) -> tuple[tuple[Part, ...], tuple[int, ...]]:
    """Each weight with its columns, and the batch axes that they share."""
    fused = isinstance(w, list | tuple)
    if fused and not w:
        raise QrefError("w is an empty sequence: a fused projection needs at least one weight")
    parts: list[Part] = []
    for index, source in enumerate(w if fused else [w]):
        name = f"w[{index}]" if fused else "w"
        if isinstance(source, QTensor):
            name = f"tensor {source.name!r}" if source.name else name
            shape, format = source.shape, source.format
        else:
            shape, format = shape_of(name, source), plain_format(name, as_dtype(source.dtype))
        _check_shapes(name, shape, x_shape)
        if parts and shape[:-2] != tuple(parts[0].source.shape[:-2]):
            raise QrefError(f"{name} has shape {list(shape)}: its batch axes differ from w[0]'s")
        if arithmetic == "int8" and not format.int8_group:
            raise QrefError(f"{name} is {format}, and int8 needs integer codes with scales")
        if arithmetic == "int8" and shape[-1] % INT8_BLOCK:
            raise QrefError(f"{name} has {shape[-1]} inputs, and int8 needs a multiple of 32")
        first = parts[-1].columns.stop if parts else 0
        parts.append(Part(source, format, range(first, first + shape[-2])))
    return tuple(parts), shape[:-2]


def _check_shapes(name: str, shape: tuple[int, ...], x_shape: tuple[int, ...]) -> None:
    if len(shape) < 2:
        raise QrefError(f"{name} must be a matrix [N, K], not shape {list(shape)}")
    both = f"{name} has shape {list(shape)} and x has {list(x_shape)}"
    if shape[-1] != x_shape[-1]:
        raise QrefError(f"{both}: the last axes must match, because the product is x @ w.T")
    if len(shape) > 2 and shape[:-2] != x_shape[:-2]:
        raise QrefError(f"{both}: a weight [*batch, N, K] needs x [*batch, M, K]")


def checked_compute_dtype(
    arithmetic: Arithmetic, name: str, x_dtype: DType, requested: object
) -> DType:
    """What packed values are decoded to, given the dtype of the activations called `name`."""
    if arithmetic == "int8" and requested is not None:
        raise QrefError("int8 takes no compute_dtype, because it never rounds the weights")
    if not isinstance(arithmetic, TensorCore):
        return FLOAT32 if requested is None else float_dtype("compute_dtype", requested)
    choices = [dtype for dtype in arithmetic.operand_dtypes if dtype in FLOATS]
    if not choices:
        raise QrefError(f"matmul has no {arithmetic}: 8-bit operands are for numerics.dot alone")
    listed = " or ".join(map(str, choices))
    if requested is None and x_dtype not in choices:
        raise QrefError(f"{name} is {x_dtype}, so {arithmetic} needs a compute_dtype of {listed}")
    dtype = x_dtype if requested is None else as_dtype(requested)
    if dtype not in choices:
        raise QrefError(f"{arithmetic} needs a compute_dtype of {listed}, not {dtype}")
    return dtype


def plain_format(name: str, dtype: DType) -> PlainFormat:
    if format := plain_format_of(dtype):
        return format
    raise QrefError(f"{name} is {dtype}, which is no plain format; packed bytes go in a QTensor")
