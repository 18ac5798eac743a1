"""Some rows and columns of a tensor, still packed, and slices that cover one."""

from collections.abc import Iterator

import numpy as np

from qref.formats.caches import CacheFormat
from qref.formats.declaration import RowFormat
from qref.formats.layers import LayerFormat
from qref.formats.tensor import QTensor, host_bytes, host_part, layer_of, tensor_of
from qref.formats.window import Window
from qref.numerics import Array

_TILE = 128  # the side of the largest square of a layer that is decoded together


def select(w: QTensor, rows: slice | Array, columns: slice | Array = slice(None)) -> QTensor:
    """Some rows of a host tensor, still packed: [rows, columns].

    Where there are blocks, columns are a slice that cuts between them. A `LayerFormat`'s rows lie
    in one matrix, and anything less than that matrix is a `Window`, which only the reference reads.
    """
    if isinstance(w.format, LayerFormat):
        return _window(w, _indices(rows, w.rows), _indices(columns, w.width))
    assert isinstance(columns, slice)
    if isinstance(w.format, CacheFormat):
        return _of_cache(w, w.format, rows, columns)
    format, (start, stop, _) = w.row_format, columns.indices(w.width)
    data = host_bytes(w)[rows, format.row_bytes(start) : format.row_bytes(stop)]
    if format.header:
        data = np.hstack([host_bytes(w)[rows, : format.header_bytes], data])
    return QTensor(format, (len(data), stop - start), {"data": data}, w.name)


def _of_cache(w: QTensor, format: CacheFormat, rows: slice | Array, columns: slice) -> QTensor:
    start, stop, _ = columns.indices(w.width)
    parts, size = {name: host_part(w, name) for name in w.parts}, format.block_size
    for field in format.fields:
        matrix = parts[field.name].reshape(w.rows, w.width // size * field.count)
        parts[field.name] = matrix[rows, start // size * field.count : stop // size * field.count]
    return QTensor(format, (len(parts["codes"]), stop - start), parts, w.name)


def _indices(chosen: slice | Array, length: int) -> Array:
    return np.arange(*chosen.indices(length)) if isinstance(chosen, slice) else chosen


def _window(w: QTensor, rows: Array, columns: Array) -> QTensor:
    matrices, rows = np.divmod(rows.astype(np.int64), max(w.shape[-2], 1))
    if (matrices != matrices[:1]).any():
        raise w.error(f"the rows of {w.format} can be selected from one matrix at a time")
    layer = layer_of(w, int(matrices[0]) if len(rows) else 0)
    outputs, inputs = layer.shape
    if np.array_equal(rows, np.arange(outputs)) and np.array_equal(columns, np.arange(inputs)):
        return w if len(w.shape) == 2 else tensor_of(layer, w.name)
    window = Window(whole=layer, rows=rows, columns=columns)
    return QTensor(window, (len(rows), len(columns)), {}, w.name)


def slices(w: QTensor, limit: int) -> Iterator[tuple[slice, slice]]:
    """(rows, columns) that cover `w`, each of at most `limit` values or one block or tile."""
    if w.width == 0 or w.rows == 0:
        return
    # A slice is whole pieces of `tall` × `wide` values, from one matrix of `height` rows.
    if isinstance(w.format, RowFormat | CacheFormat):
        height, tall, wide = w.rows, 1, w.format.block_size
    else:
        height, tall, wide = w.shape[-2], _TILE, _TILE
    column_step = min(w.width, max(limit // min(tall, height) // wide, 1) * wide)
    row_step = max(limit // w.width // tall, 1) * tall
    for first in range(0, w.rows, height):
        for row in range(first, first + height, row_step):
            rows = slice(row, min(row + row_step, first + height))
            for column in range(0, w.width, column_step):
                yield rows, slice(column, column + column_step)
