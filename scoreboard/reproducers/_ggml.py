"""Just enough of ggml's C interface for a reproducer. QREF_GGML names the libraries' folder."""

import ctypes
import os
import sys
from ctypes import c_bool, c_float, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np

TYPES = {"float32": 0, "float16": 1, "q4_1": 3, "q8_0": 8, "q4_k": 12, "q8_k": 15}
TYPES |= {"iq2_xxs": 16, "int32": 26, "mxfp4": 39}


class _InitParameters(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


class Ggml:
    """`g.mul(a, b)` is `ggml_mul(context, a, b)`. A C float must be given as a Python float."""

    def __init__(self, backend):
        folder = Path(os.environ.get("QREF_GGML", "unset"))
        if not (path := folder / f"libggml-{backend}.so").exists():
            sys.exit(77)
        ctypes.CDLL(folder / "libggml-base.so")
        self.library, self.inputs = ctypes.CDLL(path), []
        self.backend = self.call(f"backend_{backend}_init", *[0] * (backend == "cuda"))
        if not self.backend:
            sys.exit(77)
        self.context = self.call("init", _InitParameters(2**22, None, True))

    def call(self, name, *arguments):
        function = getattr(self.library, f"ggml_{name}")
        function.restype, wrap = c_void_p, {int: c_int64, float: c_float}
        wrapped = (wrap[type(each)](each) if type(each) in wrap else each for each in arguments)
        return c_void_p(function(*wrapped))

    def __getattr__(self, name):
        return lambda *arguments: self.call(name, self.context, *arguments)

    def tensor(self, values, type="float32"):
        """An input. ggml encodes it if the type has blocks."""
        data = np.ascontiguousarray(values, "float32" if type.startswith("q") else type)
        sizes = (c_int64 * data.ndim)(*reversed(data.shape))
        tensor = self.new_tensor(TYPES[type], data.ndim, sizes)
        if type.startswith("q"):
            floats, data = data, np.empty(self.call("nbytes", tensor).value, np.uint8)
            rows = floats.size // sizes[0]
            self.call(
                "quantize_chunk", TYPES[type], floats.ctypes, data.ctypes, 0, rows, sizes[0], None
            )
        self.inputs.append((tensor, data))
        return tensor

    def packed(self, row, type, width):
        """An input of one row, from its bytes."""
        self.inputs.append((self.new_tensor_2d(TYPES[type], width, 1), np.array(row, np.uint8)))
        return self.inputs[-1][0]

    def run(self, *nodes, dtype="float32"):
        """The last node's values, flat."""
        graph = self.new_graph()
        for node in nodes:
            self.call("build_forward_expand", graph, node)
        self.backend_alloc_ctx_tensors(self.backend)
        for tensor, data in self.inputs:
            self.call("backend_tensor_set", tensor, data.ctypes, 0, data.nbytes)
        self.call("backend_graph_compute", self.backend, graph)
        out = np.empty(self.call("nbytes", node).value, np.uint8)
        self.call("backend_tensor_get", node, out.ctypes, 0, out.nbytes)
        return out.view(dtype)

    def attend(self, q, k, v, mask=None):
        """[queries, head], [keys, head] twice, [queries, keys] -> [queries, head].

        Four query heads share the keys, as is usual, and the first one's result comes back.
        """
        mask = np.zeros((len(q), len(k))) if mask is None else mask
        halves = (self.tensor(each, "float16") for each in (k, v, mask))
        node = self.flash_attn_ext(self.tensor([q] * 4), *halves, 1.0, 0.0, 0.0)
        self.call("prec_set_acc", node, 10)  # GGML_PREC_F32, as llama.cpp asks
        return self.run(node).reshape(len(q), 4, -1)[:, 0]


def present(*backends):
    """Those of the backends whose libraries are there."""
    folder = Path(os.environ.get("QREF_GGML", "unset"))
    return [
        Ggml(each) for each in backends if (folder / f"libggml-{each}.so").exists()
    ] or sys.exit(77)
