"""Dequantizing to float16 on the GPU, as a share of the bandwidth of a device copy.

    python benchmarks/gpu_dequantize.py [FORMAT ...]

Bytes read and written both count. Exits with 1 if any share is under 85%.
"""

import argparse
import itertools
import sys

import numpy as np
import torch
from gpu_timing import Weight, copy_bandwidth, require_same_bytes, seconds_per_call

import qref
from qref.backend import backend_names, load_backend
from qref.formats import row_formats
from qref.formats.tensor import select
from qref_cuda.formats import has_decoder

ROWS, WIDTH = 14336, 4096
TARGET = 0.85
SAMPLED = np.arange(0, ROWS, 205)


def seconds(backend, weight):
    # Outputs rotate too: rewriting one buffer would leave part of it in L2 for good.
    outs = [torch.zeros((ROWS, WIDTH), dtype=torch.float16, device="cuda") for _ in range(3)]
    pairs = list(zip(weight.copies(backend) * len(outs), itertools.cycle(outs)))
    taken = seconds_per_call(
        lambda pair: backend.dequantize(pair[0], np.float16, out=pair[1]), pairs
    )
    expected = qref.dequantize(select(weight.host, SAMPLED), np.float16)
    require_same_bytes(outs[-1][SAMPLED], expected, f"{backend.__name__} {weight.host.format}")
    return taken


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    decoded = [format.name for format in row_formats() if has_decoder(format)]
    parser.add_argument("formats", nargs="*", default=decoded)
    backends = {name: load_backend(name) for name in backend_names()}
    bandwidth, shares = copy_bandwidth(), []
    print(f"{torch.cuda.get_device_name()}: a copy moves {bandwidth / 1e9:,.0f} GB/s")
    print(f"{ROWS} × {WIDTH}".ljust(14) + "".join(f"{name:>18}" for name in backends))
    for name in parser.parse_args().formats:
        weight, line = Weight(name, ROWS, WIDTH), f"{name:14}"
        for backend in backends.values():
            taken = seconds(backend, weight)
            shares.append((weight.host.nbytes + 2 * ROWS * WIDTH) / taken / bandwidth)
            line += f"{taken * 1e6:9.1f} µs {shares[-1]:5.0%}"
        print(line)
    print(f"lowest share: {min(shares):.1%}")
    return min(shares) < TARGET


if __name__ == "__main__":
    sys.exit(main())
