"""Checks on an array's shape and dtype, which it has on any device."""

from typing import Any, TypeVar

import numpy as np

from qref.errors import QrefError
from qref.numerics import FLOAT32, FLOATS, as_dtype, cast
from qref.numerics.dtypes import DType

Value = TypeVar("Value")


def shape_of(name: str, array: Any) -> tuple[int, ...]:
    if not (hasattr(array, "shape") and hasattr(array, "dtype")):
        raise QrefError(f"{name} must be an array, not {type(array).__name__}")
    return tuple(array.shape)


def float_dtype(name: str, given: object) -> DType:
    dtype = as_dtype(given)
    if dtype not in FLOATS:
        raise QrefError(f"{name} must be float32, float16 or bfloat16, not {dtype}")
    return dtype


def float_array(name: str, array: Any) -> tuple[tuple[int, ...], DType]:
    """The shape and dtype of a float array that has at least one axis."""
    shape = shape_of(name, array)
    if not shape:
        raise QrefError(f"{name} needs at least one axis")
    return shape, float_dtype(name, array.dtype)


def index_array(name: str, array: Any) -> tuple[int, ...]:
    """The shape of an array of indices. Floats are refused, because they round large ones."""
    shape = shape_of(name, array)
    if as_dtype(array.dtype) not in (np.int32, np.int64):
        raise QrefError(f"{name} must be int32 or int64, not {as_dtype(array.dtype)}")
    return shape


def require_floats(name: str, array: Any, shape: tuple[int, ...]) -> None:
    """Refuse anything but a float array of this shape."""
    if float_array(name, array)[0] != shape:
        raise QrefError(f"{name} must have shape {list(shape)}, not {list(array.shape)}")


def companion(name: str, array: Any, leader: str, shape: tuple[int, ...]) -> DType:
    """The dtype of a float array that must have the `shape` of the array called `leader`."""
    own_shape, dtype = float_array(name, array)
    if own_shape != shape:
        raise QrefError(f"{name} has shape {list(own_shape)}, and {leader} has {list(shape)}")
    return dtype


def result_dtype(requested: object, default: DType) -> DType:
    return default if requested is None else float_dtype("dtype", requested)


def convention(given: object, kind: type[Value]) -> Value:
    """The caller's `Attention`, `Glu`, `Norm` or `Rope`. None stands for its defaults."""
    if given is None:
        return kind()
    if not isinstance(given, kind):
        raise QrefError(f"expected a qref.{kind.__name__}, not {type(given).__name__}")
    return given


def constant(value: float, dtype: DType = FLOAT32) -> float:
    """`value` rounded to float32, and then to `dtype`."""
    return float(cast(np.array(value, np.float32), dtype))
