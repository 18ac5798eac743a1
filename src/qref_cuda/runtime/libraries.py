"""Opening the driver and NVRTC, or saying what to install."""

from functools import cache
from importlib.metadata import PackageNotFoundError, files
from pathlib import Path
from typing import Any

from qref.errors import UnsupportedError

_INSTALL = "install qref-llm with its [cuda] extra"


@cache
def ffi() -> Any:
    try:
        import cffi
    except ImportError:
        raise UnsupportedError(f"the CUDA backend needs cffi: {_INSTALL}") from None
    interface = cffi.FFI()
    interface.cdef(Path(__file__).with_name("libraries.h").read_text())
    return interface


@cache
def nvrtc() -> Any:
    try:
        shipped = {file.name: str(file.locate()) for file in files("nvidia-cuda-nvrtc") or []}
    except PackageNotFoundError:
        raise UnsupportedError(f"the CUDA backend needs NVRTC: {_INSTALL}") from None
    # NVRTC opens its builtins by bare name, which works only if they are loaded already.
    builtins = next(name for name in shipped if name.startswith("libnvrtc-builtins.so"))
    ffi().dlopen(shipped[builtins], ffi().RTLD_NODELETE | ffi().RTLD_NOW)
    return ffi().dlopen(shipped["libnvrtc.so.13"])


@cache
def driver() -> Any:
    try:
        library = ffi().dlopen("libcuda.so.1")
    except OSError:
        raise UnsupportedError(
            "no NVIDIA driver: the CUDA backend needs Linux, a GPU from Turing on and driver 580"
        ) from None
    if status := library.cuInit(0):
        raise UnsupportedError(f"no usable NVIDIA GPU: {describe(library, status)}")
    version = ffi().new("int *")
    library.cuDriverGetVersion(version)
    if version[0] < 13000:
        raise UnsupportedError("the NVIDIA driver predates CUDA 13: install driver 580 or later")
    return library


def describe(library: Any, status: int) -> str:
    text = ffi().new("const char **")
    return f"error {status}" if library.cuGetErrorString(status, text) else decode(text[0])


def decode(text: Any) -> str:
    return str(ffi().string(text).decode())
