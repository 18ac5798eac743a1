"""Dequantizing to float16 on the GPU, as a share of the bandwidth of a device copy.

    python benchmarks/gpu_dequantize.py [--backend NAME] [FORMAT ...]

The bytes on disk and the bytes written count, whatever `prepare` makes of the weight. Exits with 1
if a share is under its target: 85% for ggml's formats, 50% for trellises and 80% for the rest.
"""

import itertools
import sys

import numpy as np
import torch
from gpu_timing import (
    Weight,
    chosen_backends,
    command_line,
    compile_ahead,
    copy_bandwidth,
    require_same_bytes,
    seconds_per_call,
)

import qref
from qref.backend import load_backend
from qref.formats import RowFormat, all_formats
from qref.formats.selection import select

ROWS, WIDTH = 14336, 4096
SAMPLED = np.r_[0:24, ROWS // 2 : ROWS // 2 + 24, ROWS - 24 : ROWS]


def target(format):
    if format.name.startswith("exl3") or format.name.endswith("_kt"):
        return 0.5
    return 0.85 if isinstance(format, RowFormat) and not format.name.startswith("ik.") else 0.8


def warm_up(backend_name, format):
    backend = load_backend(backend_name)
    backend.dequantize(backend.prepare(Weight(format, ROWS, WIDTH).host), np.float16)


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
    parser = command_line(__doc__)
    parser.add_argument("formats", nargs="*", default=[format.name for format in all_formats()])
    arguments = parser.parse_args()
    backends = chosen_backends(arguments)
    compile_ahead(warm_up, itertools.product(backends, arguments.formats))
    bandwidth, missed = copy_bandwidth(), []
    print(f"{torch.cuda.get_device_name()}: a copy moves {bandwidth / 1e9:,.0f} GB/s")
    print(f"{ROWS} × {WIDTH}".ljust(48) + "".join(f"{name:>18}" for name in backends))
    for name in arguments.formats:
        weight, line = Weight(name, ROWS, WIDTH), f"{name:48}"
        for backend_name, backend in backends.items():
            taken = seconds(backend, weight)
            share = (weight.host.nbytes + 2 * ROWS * WIDTH) / taken / bandwidth
            line += f"{taken * 1e6:9.1f} µs {share:5.0%}"
            if share < target(weight.host.format):
                missed.append(f"{backend_name} {name}")
        print(line, flush=True)
    print(f"under their targets: {', '.join(missed) or 'none'}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
