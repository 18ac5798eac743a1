"""ggml's CUDA backend through ctypes, to be timed beside ours."""

import ctypes
from contextlib import ExitStack
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from functools import partial
from pathlib import Path

import numpy as np
from gpu_timing import seconds_per_run

WEIGHTS = 1  # a ggml_backend_buffer_usage
GGML_TYPES = {"float32": 0, "int32": 26}


class InitParameters(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


SIGNATURES = {
    "backend_cuda_init": [c_int],
    "init": [InitParameters],
    "free": [c_void_p],
    "new_tensor": [c_void_p, c_int, c_int, c_void_p],
    "view_2d": [c_void_p, c_void_p, c_int64, c_int64, c_size_t, c_size_t],
    "mul_mat_id": [c_void_p] * 4,
    **{name: [c_void_p] * 3 for name in ("mul_mat", "swiglu_split", "mul", "add")},
    "new_graph": [c_void_p],
    "build_forward_expand": [c_void_p] * 2,
    "backend_alloc_ctx_tensors": [c_void_p] * 2,
    "backend_buffer_set_usage": [c_void_p, c_int],
    "backend_buffer_free": [c_void_p],
    "backend_tensor_set": [c_void_p, c_void_p, c_size_t, c_size_t],
    "backend_tensor_get": [c_void_p, c_void_p, c_size_t, c_size_t],
    "backend_graph_compute_async": [c_void_p] * 2,
    "backend_synchronize": [c_void_p],
    "backend_free": [c_void_p],
}


class GgmlCuda:
    """Has ggml's functions as attributes, without their prefix."""

    def __init__(self, folder):
        ctypes.CDLL(str(Path(folder) / "libggml-base.so"), ctypes.RTLD_GLOBAL)
        library = ctypes.CDLL(str(Path(folder) / "libggml-cuda.so"))
        for name, parameters in SIGNATURES.items():
            function = getattr(library, f"ggml_{name}")
            function.argtypes, function.restype = parameters, c_void_p
            setattr(self, name, function)

    def time_matmul(self, x, weight, copies):
        """Seconds for one x @ w.T, from a graph over `copies` of the weight, and the result."""

        def build(context, tensor, expand):
            for _ in range(copies):
                expand(product := self.mul_mat(context, tensor(weight), tensor(x)))
            return product

        seconds, out = self._time(build, (len(x), weight.shape[0]))
        return seconds / copies, out

    def time_experts(self, x, routings, bank):
        """Seconds for a layer, from a graph of one for each (ids, weights), and the last result.

        The nodes are llama.cpp's, in its order, so that ggml fuses what it does there.
        """
        tokens, hidden = x.shape

        def build(context, tensor, expand):
            gate, up, down = tensor(bank.gate), tensor(bank.up), tensor(bank.down)
            for ids, weights in routings:
                inputs, chosen, k = tensor(x[:, None]), tensor(ids), ids.shape[1]
                sides = [self.mul_mat_id(context, w, inputs, chosen) for w in (gate, up)]
                results = self.mul_mat_id(context, down, self.swiglu_split(context, *sides), chosen)
                expand(results := self.mul(context, results, tensor(weights[..., None])))
                layout = (context, results, hidden, tokens, 4 * hidden * k)
                total, *others = views = [self.view_2d(*layout, 4 * hidden * n) for n in range(k)]
                for view in views:
                    expand(view)
                for view in others:
                    expand(total := self.add(context, total, view))
            return total

        seconds, out = self._time(build, x.shape)
        return seconds / len(routings), out

    def _time(self, build, shape):
        """Seconds for the graph that `build` makes, and the float32 tensor that it returns."""
        with ExitStack() as cleanup:
            backend = self.backend_cuda_init(0)
            cleanup.callback(self.backend_free, backend)
            stored, working = (self.init(InitParameters(2**22, None, True)) for _ in range(2))
            graph, contents = self.new_graph(working), []

            def tensor(value):
                if isinstance(value, np.ndarray):
                    context, kind, data = working, GGML_TYPES[value.dtype.name], value
                else:
                    context, kind, data = stored, value.format.ggml_type, value.parts["data"]
                axes = (c_int64 * len(value.shape))(*reversed(value.shape))
                contents.append((self.new_tensor(context, kind, len(axes), axes), data))
                return contents[-1][0]

            result = build(working, tensor, partial(self.build_forward_expand, graph))
            for context in (working, stored):
                cleanup.callback(self.free, context)
                buffer = self.backend_alloc_ctx_tensors(context, backend)
                cleanup.callback(self.backend_buffer_free, buffer)
            self.backend_buffer_set_usage(buffer, WEIGHTS)
            for target, data in contents:
                array = np.ascontiguousarray(data)
                self.backend_tensor_set(target, array.ctypes.data, 0, array.nbytes)

            def run():
                self.backend_graph_compute_async(backend, graph)

            for _ in range(3):  # ggml turns to a CUDA graph once it has seen the same work again
                run()
            seconds = seconds_per_run(run, lambda: self.backend_synchronize(backend))
            out = np.empty(shape, np.float32)
            self.backend_tensor_get(result, out.ctypes.data, 0, out.nbytes)
        return seconds, out


def require_same_work(out, expected, products=1):
    """ggml rounds in its own way, so each product is allowed the error that its own tests allow."""
    expected = expected.astype(np.float64)
    error = np.sum((out - expected) ** 2) / np.sum(expected**2)
    if not error < 5e-4 * products:
        raise SystemExit(f"ggml-cuda is not computing the same thing: its error is {error:.2g}")
