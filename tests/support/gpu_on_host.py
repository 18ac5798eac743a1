"""A GPU for the CUDA backend whose memory is the host's, and whose kernels g++ builds.

The backend's own host code runs unchanged above it. Launches wait until a result is read, so that
one run of the compiler builds all of their kernels.
"""

import ctypes
import struct
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from qref.launch import Device
from qref_cuda.runtime import arrays, call, driver
from qref_cuda.runtime.compiler import SOURCES, decoder_includes

FLAGS = [
    *("-std=c++20", "-ffp-contract=off", "-fno-strict-aliasing", "-fPIC", "-fno-gnu-unique"),
    *("-w", "-Wno-psabi", "-fcf-protection=none", "-fno-extern-tls-init", "-march=native"),
    *("-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"),  # as a GPU would
    f"-I{SOURCES}",
    f"-I{Path(__file__).parent}",
]
POISON, GUARD_BYTES = 0xFF, 256  # NaN in every float type


class GpuOnHost:
    """It stands in for the driver. `kernels` are those that it has built."""

    def __init__(self, folder):
        self.gpu = driver.Gpu(0, Device("host", 75, 2**16, 2, grid_limits=(5, 5, 5)), None)
        self.folder, self.kernels, self.queue, self.memory = folder, {}, [], []
        # Every kernel starts with these, so they are parsed once.
        header = folder / "common.h"
        header.write_text(f'#include "gpu_on_host.h"\n{decoder_includes()}')
        subprocess.run(["g++", *FLAGS, header], check=True)

    def install(self, monkeypatch):
        self.bands = []  # those of this test's memory
        for module in (arrays, driver):
            monkeypatch.setattr(module, "driver", lambda: self)
        for module in (arrays, call):
            monkeypatch.setattr(module, "current_gpu", lambda: self.gpu)
        monkeypatch.setattr(call, "load", self.load)

    def load(self, gpu, kernel, arch, word_count):
        def launch(config, words):
            sizes = struct.pack("4I", *config.grid[0:2], *config.block[0:2])
            self.queue.append((kernel, sizes, struct.pack(f"<{len(words)}q", *words)))

        return SimpleNamespace(launch=launch)

    def build(self, kernels):
        text = "".join(f'#include "{source}"\n' for source in {each.source for each in kernels})
        text += "".join(f"&run_grid<{each}>, " for each in kernels).join(
            ["u32 (*runs[])(const u32 *, const char *) = {", "};"]
        )
        built = self.folder / f"{len(self.kernels)}.so"
        command = ["g++", *FLAGS, "-include", self.folder / "common.h", "-shared", "-Wl,-Bsymbolic"]
        subprocess.run([*command, "-xc++", "-", "-o", built], input=text, text=True, check=True)
        run = ctypes.CFUNCTYPE(ctypes.c_uint, ctypes.c_char_p, ctypes.c_char_p)
        runs = (run * len(kernels)).in_dll(ctypes.CDLL(built), "runs")
        self.kernels |= dict(zip(kernels, runs, strict=True))

    def cuCtxSynchronize(self):
        queue, self.queue = self.queue, []
        if missing := list({kernel for kernel, _, _ in queue} - set(self.kernels)):
            self.build(missing)
        for kernel, sizes, words in queue:
            assert self.kernels[kernel](sizes, words) == len(words), f"the arguments of {kernel}"
        for band in self.bands if queue else ():
            assert (band == POISON).all(), "a kernel wrote outside its memory"

    def cuMemAlloc_v2(self, address, size, *pool_and_stream):
        memory = np.full(size + 2 * GUARD_BYTES + 256, POISON, np.uint8)
        start = GUARD_BYTES + -memory.ctypes.data % 256
        address[0] = memory.ctypes.data + start
        self.memory.append(memory)
        self.bands += memory[:start], memory[start + size :]

    def cuMemcpyHtoD_v2(self, target, source, size):
        ctypes.memmove(target, source, size)

    cuMemAllocFromPoolAsync, cuMemcpyDtoH_v2 = cuMemAlloc_v2, cuMemcpyHtoD_v2

    def __getattr__(self, name):
        """Any other call of the driver succeeds. Memory is kept, since launches may be waiting."""
        return lambda *arguments: 0
