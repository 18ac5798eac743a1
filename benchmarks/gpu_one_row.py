"""One row of activations times a weight from outside GGUF, beside dense float16 cuBLAS.

    python benchmarks/gpu_one_row.py [--backend NAME] [FORMAT ...]

Exits with 1 unless each weight, in its best arithmetic, is twice as fast as cuBLAS.
"""

import argparse
import sys

import numpy as np
import torch
from gpu_matmul import time_backend, time_cublas
from gpu_timing import Weight, arithmetics

from qref.backend import backend_names, load_backend

FORMATS = ["gptq-4bit-g128", "awq-g128", "bnb-nf4", "modelopt.nvfp4", "ct.nvfp4", "ocp.mxfp4"]
SHAPE = (14336, 4096)
TARGET = 2


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("formats", nargs="*", default=FORMATS)
    parser.add_argument("--backend", default="cuda", choices=backend_names())
    arguments = parser.parse_args()
    backend, dense, speedups = load_backend(arguments.backend), time_cublas(SHAPE, 1), []
    x = np.random.default_rng(0).standard_normal((1, SHAPE[1]), np.float32)
    print(f"{torch.cuda.get_device_name()}, {SHAPE[0]} × {SHAPE[1]}: cuBLAS {dense * 1e6:.1f} µs")
    for name in arguments.formats:
        weight = Weight(name, *SHAPE)
        copies = weight.copies(backend)
        times = {
            arithmetic: time_backend(backend, x, weight.host, copies, options)
            for arithmetic, options in arithmetics(backend).items()
            if arithmetic != "int8" or weight.host.format.int8_group
        }
        speedups.append(dense / min(times.values()))
        each = "".join(f"{who:>6}{taken * 1e6:7.1f} µs" for who, taken in times.items())
        print(f"{name:32}{speedups[-1]:5.2f}×{each}", flush=True)
    return min(speedups) < TARGET


if __name__ == "__main__":
    sys.exit(main())
