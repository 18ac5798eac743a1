"""A tensor as it is stored: a format, a shape and packed bytes."""

import math
import operator
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from qref.errors import QrefError
from qref.formats.caches import CacheFormat
from qref.formats.declaration import Format, PlainFormat, RowFormat
from qref.formats.layers import Layer, LayerFormat
from qref.formats.registry import find_format, find_row_format
from qref.numerics import Array, as_dtype
from qref.numerics.dtypes import DType

# A pointer's range, with room for a float64 per value. An empty tensor's axes must fit it too.
MAX_ELEMENTS = 2**60 - 1
_MAX_AXES = 64  # as in NumPy


@dataclass(frozen=True, init=False, eq=False, repr=False)
class QTensor:
    """Packed values of `shape`. A weight is [out, in].

    A GGUF format has one part, "data", given as bytes or as any array of the right byte count. On
    the host it is kept as uint8 [rows, row bytes], without a copy where NumPy can view it so.
    Other formats have their parts under their on-disk names, dtypes and shapes, behind any leading
    axes of `shape`. A device array is kept as it is.
    """

    format: Format
    shape: tuple[int, ...]
    parts: Mapping[str, Any]
    name: str

    def __init__(
        self, format: str | Format, shape: Sequence[int], parts: Mapping[str, Any], name: str = ""
    ) -> None:
        object.__setattr__(self, "name", name)
        try:
            object.__setattr__(self, "format", find_format(format))
            object.__setattr__(self, "shape", checked_shape(shape))
            object.__setattr__(self, "parts", MappingProxyType(self._checked(parts)))
            self._check_contents()
        except QrefError as error:
            raise self.error(str(error)) from None

    def __repr__(self) -> str:
        name = f" {self.name!r}" if self.name else ""
        return f"<QTensor{name} {self.format} {list(self.shape)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """For `pickle` and `copy.deepcopy`, which cannot take the read-only view of `parts`."""
        return QTensor, (self.format.name, self.shape, dict(self.parts), self.name)

    @property
    def rows(self) -> int:
        """The product of every axis but the last."""
        return math.prod(self.shape[:-1])

    @property
    def width(self) -> int:
        return self.shape[-1]

    @property
    def row_format(self) -> RowFormat:
        """`format`, for work that only rows of blocks can serve. Any other is unsupported."""
        return find_row_format(self.format)

    @property
    def nbytes(self) -> int:
        if isinstance(self.format, RowFormat):
            return self.rows * self.format.row_bytes(self.width)
        return sum(int(part.nbytes) for part in self.parts.values())

    def error(self, cause: str) -> QrefError:
        """An error that names this tensor."""
        return QrefError(f"tensor {self.name!r}: {cause}" if self.name else cause)

    def _checked(self, parts: Mapping[str, Any]) -> dict[str, Any]:
        if isinstance(self.format, CacheFormat):
            declared = self.format.parts(self.shape)
        elif isinstance(self.format, LayerFormat):
            declared = {
                part.name: (np.dtype(part.dtype), (*self.shape[:-2], *part.shape))
                for part in self.format.checked_parts(self.shape)
            }
        else:
            return {"data": self._checked_data(parts)}
        if not isinstance(parts, Mapping) or set(parts) != set(declared):
            given = ", ".join(map(repr, parts)) if isinstance(parts, Mapping) else "no mapping"
            raise QrefError(f"the parts of {self.format} are {', '.join(declared)}, not {given}")
        return {name: self._checked_part(name, parts[name], *declared[name]) for name in declared}

    def _checked_part(self, name: str, array: Any, dtype: DType, shape: tuple[int, ...]) -> Any:
        if not (hasattr(array, "shape") and hasattr(array, "dtype")):
            raise QrefError(f"{name} must be an array, not {type(array).__name__}")
        needed = f"{dtype} {list(shape)}"
        if (given := f"{as_dtype(array.dtype)} {list(array.shape)}") != needed:
            raise QrefError(
                f"{name} is {given}, and {self.format} of shape {list(self.shape)} needs {needed}"
            )
        return np.asarray(array, order="C") if isinstance(array, np.ndarray | np.generic) else array

    def _check_contents(self) -> None:
        on_host = all(isinstance(part, np.ndarray) for part in self.parts.values())
        if isinstance(self.format, LayerFormat) and on_host and self.rows and self.width:
            for matrix in range(math.prod(self.shape[:-2])):
                self.format.check(layer_of(self, matrix))

    def _checked_data(self, parts: Mapping[str, Any]) -> Any:
        if not isinstance(parts, Mapping) or set(parts) != {"data"}:
            raise QrefError(f"the parts of {self.format} are one array, as in {{'data': raw}}")
        data = parts["data"]
        if isinstance(data, bytes | bytearray | memoryview):
            data = np.frombuffer(bytes(data) if isinstance(data, memoryview) else data, np.uint8)
        if not hasattr(data, "nbytes"):
            raise QrefError(f"data must be bytes or an array, not {type(data).__name__}")
        if data.nbytes != self.nbytes:
            raise QrefError(
                f"{self.format} of shape {list(self.shape)} takes {self.nbytes} bytes, "
                f"but the data has {data.nbytes}"
            )
        return self._as_byte_rows(data) if isinstance(data, np.ndarray) else data

    def _as_byte_rows(self, data: Array) -> Array:
        format = self.row_format
        if data.dtype != np.uint8:
            own = format.dtype if isinstance(format, PlainFormat) else format.layout
            if data.dtype not in (own, np.int8):
                choices = "uint8" if own.names else f"{own} or uint8"
                raise QrefError(f"{self.format} data must be {choices}, not {data.dtype}")
            contiguous_rows = data.ndim and data.strides[-1] == data.itemsize
            data = (data if contiguous_rows else np.ascontiguousarray(data)).view(np.uint8)
        return np.asarray(data).reshape(self.rows, format.row_bytes(self.width))


def checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    try:
        axes = tuple(map(operator.index, shape))
    except TypeError:
        given = reprlib.repr(shape).replace("\n", "")
        raise QrefError(f"a shape is a sequence of integers, not {given}") from None
    if len(axes) > _MAX_AXES:
        raise QrefError(f"a shape of {len(axes)} axes is past the limit of {_MAX_AXES}")
    if not axes or min(axes) < 0:
        raise QrefError(f"a shape needs at least one axis and no negative one, not {list(axes)}")
    if math.prod(filter(None, axes)) > MAX_ELEMENTS:
        raise QrefError(f"shape {list(axes)} is past the limit of 2^60 elements")
    return axes


def host_bytes(w: QTensor) -> Array:
    """uint8 [rows, row bytes] of a tensor on the host, in a `RowFormat`."""
    find_row_format(w.format)  # refuses any other
    return host_part(w, "data")


def layer_of(w: QTensor, matrix: int = 0) -> Layer:
    """One matrix of a tensor on the host, in a `LayerFormat`."""
    assert isinstance(w.format, LayerFormat)
    index: Any = (*np.unravel_index(matrix, w.shape[:-2]), ...)
    parts = {name: host_part(w, name)[index] for name in w.parts}
    return Layer(w.format, (w.shape[-2], w.width), parts)


def tensor_of(layer: Layer, name: str = "") -> QTensor:
    """The inverse of `layer_of`."""
    return QTensor(layer.format, layer.shape, layer.parts, name)


def host_part(w: QTensor, name: str) -> Array:
    data = w.parts[name]
    if not isinstance(data, np.ndarray):
        kind = type(data).__name__
        raise w.error(f"the reference reads NumPy arrays, and this {name} is a {kind}")
    return data
