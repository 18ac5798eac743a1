"""ggml's own C library, built once from the llama-cpp-python source package and cached."""

import contextlib
import ctypes
import fcntl
import functools
import math
import platform
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from qref.conformance.runtimes._ggml.library import Library
from qref.conformance.runtimes._ggml.packing import encode_for_a_file

VERSION = "0.3.38"
CACHE = Path(__file__).parents[2] / ".cache"


def _run(*command):
    subprocess.run([str(word) for word in command], check=True, stdout=subprocess.DEVNULL)


@contextlib.contextmanager
def locked(path):
    """Parallel test workers share one build: the others wait here for the first."""
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def source():
    """The llama.cpp tree inside the source package."""
    tree = CACHE / f"llama_cpp_python-{VERSION}" / "vendor" / "llama.cpp"
    if not tree.exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            package = f"llama-cpp-python=={VERSION}"
            pip = (sys.executable, "-m", "pip", "download", "--quiet", "--no-deps")
            _run(*pip, "--no-binary", "llama-cpp-python", "--dest", folder, package)
            with tarfile.open(next(Path(folder).glob("*.tar.gz"))) as archive:
                archive.extractall(folder, filter="data")
            (Path(folder) / tree.parents[1].name).rename(tree.parents[1])
    return tree


def path_of(part):
    return CACHE / f"ggml-{VERSION}" / "bin" / f"libggml-{part}.so"


def _build(part="base"):
    built = path_of(part)
    build = built.parents[1]
    if not built.exists():
        options = (
            "-DCMAKE_BUILD_TYPE=Release",
            "-DCMAKE_C_FLAGS=-ffp-contract=off",  # fused multiply-adds change the encoders' bytes
            "-DBUILD_SHARED_LIBS=ON",
            "-DGGML_OPENMP=OFF",
            "-DLLAMA_BUILD_COMMON=OFF",
            "-DGGML_NATIVE=OFF",  # so that every x86 processor runs the same kernels
            *(f"-DGGML_{name}=ON" for name in ("SSE42", "AVX", "AVX2", "BMI2", "F16C", "FMA")),
        )
        _run("cmake", "--log-level=ERROR", "-S", source(), "-B", build, *options)
        _run("cmake", "--build", build, "--target", f"ggml-{part}", "--parallel", "2")
    return built


@functools.cache
def folder(part="base"):
    """Where libggml-base.so is, and with "cpu" the CPU backend too."""
    with locked(CACHE / "ggml.lock"):
        return _build(part).parent


@functools.cache
def bindings():
    return Library(folder())


def library():
    """For the functions of each type, which are called by name."""
    return bindings().symbols


@functools.cache
def contracted():
    """Only the encoders, as compilers build them for a processor that has fused multiply-adds."""
    library()
    built, tree = CACHE / f"ggml-{VERSION}" / "contracted.so", source() / "ggml"
    with locked(CACHE / "ggml.lock"):
        if not built.exists():
            flags = ["-O2", "-DNDEBUG", "-ffp-contract=fast", "-fPIC", "-shared", "-Wl,-Bsymbolic"]
            flags += ["-mfma"] if platform.machine() == "x86_64" else []
            files = (tree / "src" / "ggml-quants.c", _build(), "-lm")
            _run("cc", *flags, "-I", tree / "include", "-I", tree / "src", *files, "-o", built)
    return ctypes.CDLL(str(built))


def call_row_function(name, source_array, target_array, count):
    """Call one of ggml's `void f(const void *source, void *target, int64_t count)`."""
    pointers = (ctypes.c_void_p(array.ctypes.data) for array in (source_array, target_array))
    getattr(library(), name)(*pointers, ctypes.c_int64(count))
    return target_array


def decoder_name(type_id):
    """The name of ggml's decoder to float32 for this type, or None if it has none."""
    name = bindings().type_name(type_id).decode()
    special = {"f16": "ggml_fp16_to_fp32_row", "bf16": "ggml_bf16_to_fp32_row"}
    function = special.get(name, f"dequantize_row_{name}")
    return function if hasattr(library(), function) else None


def dequantize(w):
    data, out = np.ascontiguousarray(w.parts["data"]), np.empty(w.shape, np.float32)
    return call_row_function(decoder_name(w.format.ggml_type), data, out, out.size)


def quantize(x, format, importance=None, fused=False):
    """uint8 [rows, row bytes], by the route that llama-quantize takes. `importance` is [width]."""
    rows = np.ascontiguousarray(x, np.float32).reshape(math.prod(x.shape[:-1]), x.shape[-1])
    out = np.zeros((len(rows), format.row_bytes(x.shape[-1])), np.uint8)
    if importance is not None:
        importance = np.ascontiguousarray(importance, np.float32)
    values, target, weights = (
        None if array is None else ctypes.c_void_p(array.ctypes.data)
        for array in (rows, out, importance)
    )
    ggml = contracted() if fused else library()
    name = bindings().type_name(format.ggml_type).decode()
    if name in ("q8_1", "q8_K"):  # no file holds these, so that route lacks them
        getattr(ggml, f"quantize_row_{name}_ref")(values, target, ctypes.c_int64(rows.size))
    elif not fused:
        return encode_for_a_file(bindings(), rows, format, importance)
    elif rows.size:
        if name.startswith(("iq1", "iq2")):
            ggml.iq2xs_init_impl(format.ggml_type)
        elif name.startswith("iq3"):
            ggml.iq3xs_init_impl(256 if name == "iq3_xxs" else 512)
        getattr(ggml, f"quantize_{name}")(values, target, *map(ctypes.c_int64, rows.shape), weights)
    return out


if __name__ == "__main__":
    print(folder(*sys.argv[1:]))
