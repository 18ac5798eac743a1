"""A tensor as it is stored: a format, a shape and packed bytes."""

import math
import operator
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from qref.errors import QrefError
from qref.formats.declaration import Format, PlainFormat
from qref.formats.registry import find_format
from qref.numerics import Array

# A pointer's range, with room for a float64 per value. An empty tensor's axes must fit it too.
MAX_ELEMENTS = 2**60 - 1
_MAX_AXES = 64  # as in NumPy


@dataclass(frozen=True, init=False, eq=False, repr=False)
class QTensor:
    """Packed values of `shape`, in blocks along the last axis. A weight is [out, in].

    `parts["data"]` may be given as bytes or as any array of the right byte count. On the host it
    is kept as uint8 [rows, row bytes], without a copy where NumPy can view it so; a device array
    is kept as it is.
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
            object.__setattr__(self, "shape", _checked_shape(shape))
            object.__setattr__(self, "parts", MappingProxyType({"data": self._checked(parts)}))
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
    def nbytes(self) -> int:
        return self.rows * self.format.row_bytes(self.width)

    def error(self, cause: str) -> QrefError:
        """An error that names this tensor."""
        return QrefError(f"tensor {self.name!r}: {cause}" if self.name else cause)

    def _checked(self, parts: Mapping[str, Any]) -> Any:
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
        if data.dtype != np.uint8:
            own = self.format.dtype if isinstance(self.format, PlainFormat) else self.format.layout
            if data.dtype not in (own, np.int8):
                choices = "uint8" if own.names else f"{own} or uint8"
                raise QrefError(f"{self.format} data must be {choices}, not {data.dtype}")
            contiguous_rows = data.ndim and data.strides[-1] == data.itemsize
            data = (data if contiguous_rows else np.ascontiguousarray(data)).view(np.uint8)
        return np.asarray(data).reshape(self.rows, self.format.row_bytes(self.width))


def _checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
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
    """uint8 [rows, row bytes] of a tensor on the host."""
    data = w.parts["data"]
    if not isinstance(data, np.ndarray):
        raise w.error(f"the reference reads NumPy arrays, and this data is a {type(data).__name__}")
    return data


def select(w: QTensor, rows: slice | Array, columns: slice = slice(None)) -> QTensor:
    """Some rows of a host tensor, still packed: [rows, columns]. Columns are cut between blocks."""
    start, stop, _ = columns.indices(w.width)
    data = host_bytes(w)[rows, w.format.row_bytes(start) : w.format.row_bytes(stop)]
    return QTensor(w.format, (len(data), stop - start), {"data": data}, w.name)


def slices(w: QTensor, limit: int) -> Iterator[tuple[slice, slice]]:
    """(rows, columns) that cover `w` in order, each of at most `limit` values or one block."""
    if w.width == 0:
        return
    block_size = w.format.block_size
    column_step = min(w.width, max(limit // block_size, 1) * block_size)
    row_step = max(limit // w.width, 1)
    for row in range(0, w.rows, row_step):
        for column in range(0, w.width, column_step):
            yield slice(row, row + row_step), slice(column, column + column_step)
