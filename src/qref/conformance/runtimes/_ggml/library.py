"""ggml's shared libraries, through ctypes."""

import ctypes
import os
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_uint8, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from qref.errors import UnsupportedError

FOLDER_VARIABLE = "QREF_GGML"


class InitParameters(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


class TensorHead(ctypes.Structure):
    """How `struct ggml_tensor` starts. `ne` and `nb` are sizes and strides, last axis first."""

    _fields_ = (
        ("type", c_int),
        ("buffer", c_void_p),
        ("ne", c_int64 * 4),
        ("nb", c_size_t * 4),
        ("op", c_int),
        ("op_params", c_float * 16),
    )


class CpuTraits(ctypes.Structure):
    """How `struct ggml_type_traits_cpu` starts."""

    _fields_ = (("from_float", c_void_p), ("vec_dot", c_void_p), ("vec_dot_type", c_int))


_TENSOR, _HANDLE = POINTER(TensorHead), c_void_p
_ROTATION = [c_int, c_int, *[c_float] * 6]

# Each takes a context and these, and returns a new node.
_NODES: dict[str, list[Any]] = {
    "cont gelu relu sigmoid silu soft_max softplus sqr sqrt sum_rows tanh": [_TENSOR],
    "add div get_rows mul mul_mat": [_TENSOR] * 2,
    "geglu_split geglu_erf_split reglu_split swiglu_split": [_TENSOR] * 2,
    "add_id mul_mat_id set_rows": [_TENSOR] * 3,
    "fill l2_norm norm rms_norm scale": [_TENSOR, c_float],
    "clamp scale_bias": [_TENSOR, c_float, c_float],
    "argsort_top_k cast": [_TENSOR, c_int],
    "concat": [_TENSOR, _TENSOR, c_int],
    "flash_attn_ext": [_TENSOR] * 4 + [c_float] * 3,
    "new_tensor": [c_int, c_int, POINTER(c_int64)],
    "permute": [_TENSOR, *[c_int] * 4],
    "repeat_4d reshape_4d": [_TENSOR, *[c_int64] * 4],
    "rope_ext rope_ext_back": [*[_TENSOR] * 3, c_int, *_ROTATION],
    "rope_multi": [*[_TENSOR] * 3, c_int, POINTER(c_int), *_ROTATION],
    "swiglu_clamp": [_TENSOR, _TENSOR, c_float],
    "swiglu_oai": [_TENSOR, _TENSOR, c_float, c_float],
    "view_2d": [_TENSOR, *[c_int64] * 2, *[c_size_t] * 2],
    "view_3d": [_TENSOR, *[c_int64] * 3, *[c_size_t] * 3],
    "xielu": [_TENSOR, *[c_float] * 4],
}

# What each returns, and then what it takes.
_FUNCTIONS: dict[str, list[Any]] = {
    **{names: [_TENSOR, _HANDLE, *parameters] for names, parameters in _NODES.items()},
    "version": [c_char_p],
    "type_name": [c_char_p, c_int],
    "init": [_HANDLE, InitParameters],
    "free backend_buffer_free backend_synchronize backend_free": [None, _HANDLE],
    "new_graph backend_get_device": [_HANDLE, _HANDLE],
    "build_forward_expand": [None, _HANDLE, _TENSOR],
    "graph_n_nodes": [c_int, _HANDLE],
    "graph_node": [_TENSOR, _HANDLE, c_int],
    "op_desc": [c_char_p, _TENSOR],
    "prec_set_acc": [c_bool, _TENSOR, c_int],
    "prec_set_src": [c_bool, _TENSOR, c_int, c_int],
    "rope_set_offset": [_TENSOR, _TENSOR, c_int],
    "rope_set_truncate": [_TENSOR, _TENSOR, c_bool],
    "flash_attn_ext_add_sinks": [None, _TENSOR, _TENSOR],
    "quantize_requires_imatrix": [c_bool, c_int],
    "quantize_chunk": [c_size_t, c_int, c_void_p, c_void_p, *[c_int64] * 3, c_void_p],
    "get_type_traits_cpu": [POINTER(CpuTraits), c_int],
    "cpu_has_avx2 cpu_has_avx512 cpu_has_neon": [c_int],
    "backend_cpu_init": [_HANDLE],
    "backend_cpu_set_n_threads backend_buffer_set_usage": [None, _HANDLE, c_int],
    "backend_cuda_init": [_HANDLE, c_int],
    "backend_dev_description": [c_char_p, _HANDLE],
    "backend_supports_op": [c_bool, _HANDLE, _TENSOR],
    "backend_alloc_ctx_tensors": [_HANDLE, _HANDLE, _HANDLE],
    "backend_buffer_clear": [None, _HANDLE, c_uint8],
    "backend_tensor_set backend_tensor_get": [None, _TENSOR, c_void_p, c_size_t, c_size_t],
    "backend_graph_compute backend_graph_compute_async": [c_int, _HANDLE, _HANDLE],
}
_SIGNATURES = {name: types for names, types in _FUNCTIONS.items() for name in names.split()}


class Library:
    """libggml-base.so and one `part` beside it. ggml's functions are attributes, unprefixed."""

    def __init__(self, folder: str | Path, part: str = "base") -> None:
        try:
            # A backend names the base library as a dependency, and finds it once it is loaded.
            self.symbols = ctypes.CDLL(str(Path(folder, "libggml-base.so").absolute()))
            self.symbols = ctypes.CDLL(str(Path(folder, f"libggml-{part}.so").absolute()))
        except OSError as error:
            raise UnsupportedError(f"cannot load ggml: {error}") from None

    def __getattr__(self, name: str) -> Any:
        if name not in _SIGNATURES:
            raise AttributeError(name)
        if not hasattr(self.symbols, f"ggml_{name}"):
            raise UnsupportedError(f"a ggml without ggml_{name}")
        function = self.symbols[f"ggml_{name}"]
        function.restype, *function.argtypes = _SIGNATURES[name]
        return function


class Backend:
    """The "cpu" or "cuda" backend of the libraries in `folder`."""

    def __init__(self, folder: str | Path, name: str) -> None:
        self.ggml, self.is_cpu = Library(folder, name), name == "cpu"
        self.handle = (
            self.ggml.backend_cpu_init() if self.is_cpu else self.ggml.backend_cuda_init(0)
        )
        if not self.handle:
            raise UnsupportedError(f"ggml finds no {name} device")
        if self.is_cpu:  # its threads spin while they wait, and their number changes its sums
            self.ggml.backend_cpu_set_n_threads(self.handle, 1)

    def version(self) -> str:
        """With the instruction set or the card, which choose the kernels."""
        if self.is_cpu:
            sets = ("avx512", "avx2", "neon")
            kernels = next((s for s in sets if getattr(self.ggml, f"cpu_has_{s}")()), "generic")
        else:
            device = self.ggml.backend_get_device(self.handle)
            kernels = self.ggml.backend_dev_description(device).decode()
        return f"{self.ggml.version().decode()} ({kernels})"

    def close(self) -> None:
        self.ggml.backend_free(self.handle)


@cache
def installed(name: str) -> Backend:
    """The backend in the folder that the environment names."""
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        raise UnsupportedError(
            f"set {FOLDER_VARIABLE} to the folder that holds libggml-base.so and libggml-{name}.so"
        )
    return Backend(folder, name)
