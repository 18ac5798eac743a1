"""Compiling one instance of a kernel template with NVRTC, through a cache on disk."""

import hashlib
import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from qref.errors import QrefError
from qref_cuda.runtime.libraries import ffi, nvrtc
from qref_cuda.runtime.spelling import instance

SOURCES = Path(__file__).parents[1]

# Every fused multiply-add is written out, and nothing is approximated or flushed.
_EXACT = ("-fmad=false", "-ftz=false", "-prec-div=true", "-prec-sqrt=true")
_OPTIONS = ("-std=c++20", "-default-device", "-minimal", *_EXACT)


class Kernel(NamedTuple):
    """A template in a source file, such as "ops/norm.cu", and its arguments."""

    source: str
    template: str
    arguments: tuple[str | int | bool, ...]

    def __str__(self) -> str:
        return instance(self.template, *self.arguments)


def compile_kernel(kernel: Kernel, arch: int, ptx: bool = False) -> bytes:
    """Machine code for `arch`, or PTX, which a newer card's driver can finish. Needs no GPU."""
    # The "a" variant has wgmma, and runs on that generation alone.
    target = f"compute_{arch}" if ptx else f"sm_{arch}{'a' if arch == 90 else ''}"
    key = hashlib.sha256(f"{_toolchain_digest()} {kernel!r} {target}".encode()).hexdigest()
    cached = _cache_folder() / key
    with suppress(OSError):
        return cached.read_bytes()
    image = _run_nvrtc(kernel, target)
    with suppress(OSError):  # without a writable cache, kernels are compiled once a process
        cached.parent.mkdir(parents=True, exist_ok=True)
        # Renamed into place, so that another process never reads half a file.
        with tempfile.NamedTemporaryFile(dir=cached.parent, delete=False) as partial:
            partial.write(image)
        Path(partial.name).replace(cached)
    return image


def decoder_includes() -> str:
    """An #include for every format, so that a new one needs no registering."""
    headers = sorted(SOURCES.glob("formats/**/*.cuh"))
    return "".join(f'#include "{header.relative_to(SOURCES)}"\n' for header in headers)


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "qref" / "cuda"


@cache
def _toolchain_digest() -> str:
    major, minor = ffi().new("int *"), ffi().new("int *")
    nvrtc().nvrtcVersion(major, minor)
    sources = [path.read_text() for path in sorted(SOURCES.rglob("*.cu*"))]
    return hashlib.sha256(repr((major[0], minor[0], _OPTIONS, sources)).encode()).hexdigest()


def _run_nvrtc(kernel: Kernel, target: str) -> bytes:
    text = f'{decoder_includes()}#include "{kernel.source}"\n'.encode()
    words = (*_OPTIONS, f"-arch={target}", f"-I{SOURCES}")
    options = [ffi().new("char[]", word.encode()) for word in words]
    program = ffi().new("handle *")
    nvrtc().nvrtcCreateProgram(program, text, b"qref.cu", 0, ffi().NULL, ffi().NULL)
    try:
        nvrtc().nvrtcAddNameExpression(program[0], str(kernel).encode())
        if nvrtc().nvrtcCompileProgram(program[0], len(options), options):
            log = _output(program[0], "ProgramLog").rstrip(b"\0").decode()
            raise QrefError(f"NVRTC cannot compile {kernel} for {target}: {log}")
        return _output(program[0], "PTX" if target.startswith("compute") else "CUBIN")
    finally:
        nvrtc().nvrtcDestroyProgram(program)


def _output(program: Any, kind: str) -> bytes:
    size = ffi().new("size_t *")
    getattr(nvrtc(), f"nvrtcGet{kind}Size")(program, size)
    output = ffi().new("char[]", size[0])
    getattr(nvrtc(), f"nvrtcGet{kind}")(program, output)
    return bytes(ffi().buffer(output))
