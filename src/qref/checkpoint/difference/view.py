"""A stored tensor as rows of numbers, which are decoded only when they are asked for."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qref.checkpoint.conversion.transforms import Transform
from qref.formats import Format, PlainFormat, QTensor
from qref.formats.selection import select
from qref.numerics import FLOAT32, Array
from qref.ops.dequantize import dequantize

CHUNK = 2**19  # the most values that are decoded at once, unless one row has more
_TILE = 128  # some formats decode this many rows for the price of one
_WIDE = ("int32", "int64", "float64")


@dataclass(frozen=True, eq=False)
class View:
    """[matrices, height, width], with rows numbered straight through. A vector is one column.

    stored: one tensor, or one for each expert.
    within: the rows of each stored matrix that belong to it.
    scales: factors for the rows [matrices, height] and the columns [matrices, width], if any.
    """

    stored: tuple[QTensor, ...]
    within: range
    transforms: tuple[Transform, ...] = ()
    scales: tuple[Array | None, Array | None] = (None, None)

    @staticmethod
    def of(*tensors: QTensor, within: range | None = None) -> "View":
        stored = tuple(map(_as_matrices, tensors))
        return View(stored, range(stored[0].shape[-2]) if within is None else within)

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        first = self.stored[0]
        return len(self.stored) * math.prod(first.shape[:-2]), len(self.within), first.width

    @property
    def rows(self) -> int:
        return self.shape[0] * self.shape[1]

    @cached_property
    def format(self) -> Format:
        """Where experts differ, the coarsest."""
        return min(self.stored, key=lambda w: w.nbytes).format

    def then(self, *transforms: Transform) -> "View":
        return replace(self, transforms=(*self.transforms, *transforms))

    def chunks(self, matrix: int | None = None) -> Iterator[Array]:
        """The rows of one matrix or of all, a few at a time."""
        matrices, height, width = self.shape
        step = max(CHUNK // max(width, 1), 1)
        step -= step % _TILE if step > _TILE else 0
        for each in range(matrices) if matrix is None else [matrix]:
            for start in range(0, height if width else 0, step):
                yield each * height + np.arange(start, min(start + step, height))

    def read(self, rows: Array) -> Array:
        """[len(rows), width] in float32, or in float64 if the stored numbers need it."""
        matrices, inner = np.divmod(rows, self.shape[1])
        row_order, column_order = self._orders
        inner = inner if row_order is None else row_order[inner]
        if (matrices == matrices[0]).all():
            values = self._decoded(int(matrices[0]), inner)
        else:
            pairs = zip(matrices, inner[:, None], strict=True)
            values = np.concatenate([self._decoded(int(matrix), row) for matrix, row in pairs])
        values = values if column_order is None else values[:, column_order]
        for transform in self.transforms:
            values = transform.forward(values)
        of_rows, of_columns = self.scales
        values = values if of_rows is None else values * of_rows.reshape(-1)[rows, None]
        return values if of_columns is None else values * of_columns[matrices]

    @cached_property
    def _orders(self) -> tuple[Array | None, Array | None]:
        """Where each row and each column comes from, after all the transforms."""
        rows = columns = None
        for transform in self.transforms:
            rows = _composed(rows, transform.rows(self.shape[1]))
            columns = _composed(columns, transform.columns(self.shape[2]))
        return rows, columns

    def _decoded(self, matrix: int, rows: Array) -> Array:
        w = self.stored[matrix if len(self.stored) > 1 else 0]
        first = 0 if len(self.stored) > 1 else matrix * w.shape[-2]
        piece = select(w, first + self.within.start + rows)
        if isinstance(w.format, PlainFormat) and w.format.dtype.name in _WIDE:
            return dequantize(piece, w.format.dtype).astype(np.float64)
        return dequantize(piece, FLOAT32)


def _composed(first: Array | None, second: Array | None) -> Array | None:
    """One order and then another. None leaves everything in its place."""
    if first is None or second is None:
        return first if second is None else second
    return first[second]


def _as_matrices(w: QTensor) -> QTensor:
    if len(w.shape) > 1:
        return w
    if isinstance(w.format, PlainFormat):
        return QTensor(w.format, (w.width, 1), w.parts, w.name)
    return QTensor("f32", (w.width, 1), {"data": dequantize(w)}, w.name)


def spread(rows: Array, most: int) -> Array:
    """At most `most` of them, evenly spaced from the first to the last."""
    return rows.take(np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(np.int64))


def lengths(values: Array) -> Array:
    """float64 [rows]: the Euclidean length of each row."""
    return np.asarray(np.sqrt(dots(values, values)))


def dots(first: Array, second: Array) -> Array:
    """float64 [rows]. These sums only feed a verdict with a wide margin, so any order will do."""
    return np.asarray(np.einsum("ij,ij->i", first, second), np.float64)
