"""Kernels loaded into a context, and the packing of their arguments."""

import struct
from functools import cache
from typing import Any, NamedTuple

from qref_cuda.runtime.compiler import Kernel, compile_kernel
from qref_cuda.runtime.driver import Gpu, ask, call
from qref_cuda.runtime.libraries import ffi

_SHARED_BYTES, _MAX_DYNAMIC_SHARED_BYTES = 1, 8  # CUfunction_attribute


class Function(NamedTuple):
    """`offsets` says where each parameter starts, and the last one ends, with no padding."""

    handle: Any
    offsets: tuple[int, ...]

    def launch(self, config: Any, words: tuple[int, ...]) -> None:
        """`words` are the 64-bit members of all the parameters, in order."""
        packed = ffi().from_buffer(struct.pack(f"<{self.offsets[-1] // 8}q", *words))
        parameters = [packed + offset for offset in self.offsets[:-1]]
        call("cuLaunchKernelEx", config, self.handle, parameters, ffi().NULL)


@cache
def load(gpu: Gpu, kernel: Kernel, arch: int, word_count: int) -> Function:
    image = compile_kernel(kernel, arch, ptx=arch != gpu.device.arch)
    module = ask("cuModuleLoadData", "handle", image)
    handle = ask("cuModuleEnumerateFunctions", "handle", 1, module)
    call("cuFuncLoad", handle)
    static_bytes = ask("cuFuncGetAttribute", "int", _SHARED_BYTES, handle)
    call(
        "cuFuncSetAttribute",
        handle,
        _MAX_DYNAMIC_SHARED_BYTES,
        gpu.device.shared_bytes - static_bytes,
    )
    offsets, padded_offset, size = [0], ffi().new("size_t *"), ffi().new("size_t *")
    while offsets[-1] < 8 * word_count:
        call("cuFuncGetParamInfo", handle, len(offsets) - 1, padded_offset, size)
        offsets.append(offsets[-1] + size[0])
    return Function(handle, tuple(offsets))
