"""Building the CUDA sources without a GPU: by NVRTC for a card, or by g++ for the host."""

import subprocess

import cffi

from qref_cuda.runtime.compiler import SOURCES, compile_kernel

# Each generation that the kernels are compiled for, and the arithmetic of its tensor cores.
NATIVE = {75: "sm75", 80: "sm80", 89: "sm80", 90: "sm90", 120: "sm100"}
ARCHITECTURES = tuple(NATIVE)


def assert_compiles(kernel, arch):
    assert compile_kernel(kernel, arch).startswith(b"\x7fELF")


def host_library(folder, preamble, functions):
    """An FFI and a library of `functions`, which maps C declarations to their C++ bodies."""
    ffi, built = cffi.FFI(), folder / "library.so"
    ffi.cdef("".join(f"{declaration};" for declaration in functions))
    definitions = (f'extern "C" {each} {{ {body} }}\n' for each, body in functions.items())
    flags = ["-std=c++20", "-ffp-contract=off", "-fno-strict-aliasing", "-shared", "-fPIC"]
    command = ["g++", *flags, f"-I{SOURCES}", "-xc++", "-", "-o", built]
    subprocess.run(command, input=preamble + "".join(definitions), text=True, check=True)
    return ffi, ffi.dlopen(str(built))
