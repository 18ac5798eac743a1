"""`dequantize`, `gather` and `quantize`."""

import math

import numpy as np

from qref.arguments.decoding import checked_dtype, checked_row_ids
from qref.conformance.runtimes._ggml.graph import Graph, type_of
from qref.conformance.runtimes._ggml.library import Library
from qref.encoders.ggml import CACHE_RULE
from qref.errors import UnsupportedError
from qref.formats import PlainFormat, QTensor, RowFormat, find_format
from qref.numerics import Array


def dequantize(graph: Graph, w: QTensor, dtype: object = None) -> Array:
    """Every row through `get_rows`, the one operation that decodes each type on each backend."""
    return _rows(graph, w, np.arange(w.rows), dtype).reshape(w.shape)


def gather(graph: Graph, w: QTensor, ids: Array, dtype: object = None) -> Array:
    return _rows(graph, w, checked_row_ids(w, ids), dtype)


def _rows(graph: Graph, w: QTensor, ids: Array, dtype: object) -> Array:
    table, wanted = graph.weight(w, w.rows, w.width), checked_dtype(w, dtype)
    if w.format.name == "i32" and wanted.itemsize != 4:
        raise UnsupportedError("casts that it lacks")
    rows = graph.get_rows(table, graph.array(ids.reshape(-1)))
    return graph.result(rows, (*ids.shape, w.width), wanted)


def quantize(
    graph: Graph,
    x: Array,
    format: str,
    importance: Array | None = None,
    *,
    rule: str | None = None,
    scale: object = None,
) -> Array:
    """A file's types as llama-quantize makes them, and the others as a graph does."""
    target = find_format(format)
    type_id = type_of(graph.ggml, target)
    assert isinstance(target, RowFormat)
    in_a_file = rule != CACHE_RULE and target.name not in ("q8_1", "q8_k")
    if in_a_file and graph.backend.is_cpu:
        return encode_for_a_file(graph.ggml, x, target, importance)
    if in_a_file and not isinstance(target, PlainFormat):
        raise UnsupportedError("the encoders for files, which run on the CPU")
    rows, width = math.prod(x.shape[:-1]), x.shape[-1]
    cache = graph.empty(type_id, rows, width)
    graph.run(graph.set_rows(cache, graph.rows(x), graph.array(np.arange(rows))))
    return graph.read(cache, (rows, target.row_bytes(width)), np.uint8)


def encode_for_a_file(
    ggml: Library, x: Array, format: RowFormat, importance: Array | None = None
) -> Array:
    """uint8 [rows, row bytes]. `importance` is [width], or has a row for each matrix of x."""
    if importance is None and ggml.quantize_requires_imatrix(format.ggml_type):
        raise UnsupportedError("this type without an importance matrix")
    width = x.shape[-1]
    out = np.zeros((math.prod(x.shape[:-1]), format.row_bytes(width)), np.uint8)
    if not out.size:  # it divides by the width
        return out
    values = np.ascontiguousarray(x, np.float32)
    weights = [None] if importance is None else importance.astype(np.float32).reshape(-1, width)
    rows = len(out) // len(weights)
    for index, weight in enumerate(weights):
        ggml.quantize_chunk(
            format.ggml_type,
            values.ctypes.data,
            out.ctypes.data,
            index * rows * width,
            rows,
            width,
            None if weight is None else weight.ctypes.data,
        )
    return out
