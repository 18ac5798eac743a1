"""ggml's CUDA backend through ctypes, to be timed beside ours."""

import ctypes
from contextlib import ExitStack
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
from gpu_timing import seconds_per_run

F32, WEIGHTS = 0, 1  # a ggml_type and a ggml_backend_buffer_usage


class InitParameters(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


SIGNATURES = {
    "backend_cuda_init": [c_int],
    "init": [InitParameters],
    "free": [c_void_p],
    "new_tensor_2d": [c_void_p, c_int, c_int64, c_int64],
    "mul_mat": [c_void_p] * 3,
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
        (rows, width), tokens = weight.shape, len(x)
        data, out = weight.parts["data"], np.empty((tokens, rows), np.float32)
        with ExitStack() as cleanup:
            backend = self.backend_cuda_init(0)
            cleanup.callback(self.backend_free, backend)
            stored, working = (self.init(InitParameters(2**22, None, True)) for _ in range(2))
            graph, contents = self.new_graph(working), []
            for _ in range(copies):
                w = self.new_tensor_2d(stored, weight.format.ggml_type, width, rows)
                activations = self.new_tensor_2d(working, F32, width, tokens)
                product = self.mul_mat(working, w, activations)
                self.build_forward_expand(graph, product)
                contents += [(w, data), (activations, x)]
            for context in (working, stored):
                cleanup.callback(self.free, context)
                buffer = self.backend_alloc_ctx_tensors(context, backend)
                cleanup.callback(self.backend_buffer_free, buffer)
            self.backend_buffer_set_usage(buffer, WEIGHTS)
            for tensor, array in contents:
                self.backend_tensor_set(tensor, array.ctypes.data, 0, array.nbytes)

            def run():
                self.backend_graph_compute_async(backend, graph)

            for _ in range(3):  # ggml turns to a CUDA graph once it has seen the same work again
                run()
            seconds = seconds_per_run(run, lambda: self.backend_synchronize(backend))
            self.backend_tensor_get(product, out.ctypes.data, 0, out.nbytes)
        return seconds / copies, out
