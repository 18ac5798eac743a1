"""One ggml graph, from NumPy arrays to NumPy arrays."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import c_int64
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np

from qref.conformance.runtimes._ggml.library import Backend, InitParameters, Library
from qref.errors import QrefError, UnsupportedError
from qref.formats import Format, QTensor, RowFormat
from qref.formats.tensor import host_bytes
from qref.numerics import FLOAT32, Array, as_dtype
from qref.numerics.dtypes import DType

Tensor: TypeAlias = Any  # a pointer to a `TensorHead`

TYPE_OF_DTYPE = {"float32": 0, "float16": 1, "int32": 26, "bfloat16": 30}
_DTYPE_OF_TYPE = {type_id: as_dtype(name) for name, type_id in TYPE_OF_DTYPE.items()}
PRECISION_F32 = 10  # a ggml_prec
_WEIGHTS = 1  # a ggml_backend_buffer_usage
_CONTEXT_BYTES = 2**22  # for the descriptions of tensors, and not their data


def type_of(ggml: Library, format: Format) -> int:
    """ggml's number for a format. It aborts on a number that it lacks, so ask for a symbol."""
    if isinstance(format, RowFormat):
        name = format.name.removeprefix("ggml.").replace("_k", "_K")
        symbols = f"dequantize_row_{name}", f"quantize_row_{name}_ref"
        if format.ggml_type in _DTYPE_OF_TYPE or any(hasattr(ggml.symbols, s) for s in symbols):
            return format.ggml_type
    raise UnsupportedError("formats that it does not compute with")


def shape_of(tensor: Tensor) -> tuple[int, ...]:
    """Four axes, in NumPy's order."""
    return tuple(reversed(tensor.contents.ne))


class Graph:
    """Makes nodes as attributes: `graph.mul(a, b)` is `ggml_mul(context, a, b)`."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.ggml, self._cleanup = backend, backend.ggml, ExitStack()
        self._stored, self._working = (self._new_context() for _ in range(2))
        self.handle = self.ggml.new_graph(self._working)
        self._contents: list[tuple[Tensor, Array]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        return partial(getattr(self.ggml, name), self._working)

    def _new_context(self) -> int:
        context: int = self.ggml.init(InitParameters(_CONTEXT_BYTES, None, True))
        self._cleanup.callback(self.ggml.free, context)
        return context

    def empty(self, type_id: int, *shape: int, stored: bool = False) -> Tensor:
        context = self._stored if stored else self._working
        sizes = (c_int64 * len(shape))(*reversed(shape))
        return self.ggml.new_tensor(context, type_id, len(shape), sizes)

    def array(self, values: Array) -> Tensor:
        """An input in its own type. Integers are int32."""
        values = values.astype(np.int32) if values.dtype.kind == "i" else values
        tensor = self.empty(TYPE_OF_DTYPE[values.dtype.name], *values.shape)
        self._contents.append((tensor, np.ascontiguousarray(values)))
        return tensor

    def floats(self, values: Array) -> Tensor:
        """An input, widened to the float32 that llama.cpp keeps its activations in."""
        return self.array(values.astype(FLOAT32))

    def rows(self, values: Array) -> Tensor:
        """[..., width] -> float32 [rows, width]."""
        return self.floats(values.reshape(math.prod(values.shape[:-1]), values.shape[-1]))

    def weight(self, w: QTensor, *shape: int) -> Tensor:
        """An input that stays packed, in its own shape unless one is given."""
        type_id = type_of(self.ggml, w.format)
        if w.format.name in ("q8_1", "q8_k"):  # supports_op takes them, and then it crashes
            raise UnsupportedError("types that it keeps only activations in")
        tensor = self.empty(type_id, *shape or w.shape, stored=True)
        self._contents.append((tensor, np.ascontiguousarray(host_bytes(w))))
        return tensor

    def reshape(self, tensor: Tensor, *shape: int) -> Tensor:
        return self.reshape_4d(tensor, *reversed(shape), *[1] * (4 - len(shape)))

    def to(self, tensor: Tensor, dtype: DType) -> Tensor:
        type_id = TYPE_OF_DTYPE[dtype.name]
        return tensor if tensor.contents.type == type_id else self.cast(tensor, type_id)

    def expand(self, tensor: Tensor) -> Tensor:
        """Put the nodes that lead to `tensor` next. Backends fuse neighbours, so order counts."""
        self.ggml.build_forward_expand(self.handle, tensor)
        return tensor

    def load(self) -> None:
        """Refuse what the backend lacks, since it would abort; then give every tensor memory."""
        for index in range(self.ggml.graph_n_nodes(self.handle)):
            node = self.ggml.graph_node(self.handle, index)
            if not self.ggml.backend_supports_op(self.backend.handle, node):
                name = self.ggml.op_desc(node).decode()
                raise UnsupportedError(f"arguments that its {name} does not support")
        for context in (self._stored, self._working):  # views come after what they look at
            self.empty(0, 1, stored=context == self._stored)  # empty tensors alone get no buffer
            if not (buffer := self.ggml.backend_alloc_ctx_tensors(context, self.backend.handle)):
                raise QrefError("ggml has too little memory for this call")
            self._cleanup.callback(self.ggml.backend_buffer_free, buffer)
            if context == self._stored:
                self.ggml.backend_buffer_set_usage(buffer, _WEIGHTS)
            else:  # so that what a kernel leaves unwritten is NaN in every run
                self.ggml.backend_buffer_clear(buffer, 0xFF)
        for tensor, data in self._contents:
            self.ggml.backend_tensor_set(tensor, data.ctypes.data, 0, data.nbytes)

    def run(self, *outputs: Tensor) -> None:
        for output in outputs:
            self.expand(output)
        self.load()
        if status := self.ggml.backend_graph_compute(self.backend.handle, self.handle):
            raise QrefError(f"ggml's graph ended with status {status}")

    def read(self, tensor: Tensor, shape: tuple[int, ...], dtype: object = None) -> Array:
        """A contiguous tensor, in its own type unless one is given."""
        out = np.empty(shape, as_dtype(dtype or _DTYPE_OF_TYPE[tensor.contents.type]))
        self.ggml.backend_tensor_get(tensor, out.ctypes.data, 0, out.nbytes)
        return out

    def result(self, tensor: Tensor, shape: tuple[int, ...], dtype: DType) -> Array:
        """Run the graph of one output, which ggml casts to `dtype`."""
        self.run(tensor := self.to(tensor, dtype))
        return self.read(tensor, shape)
