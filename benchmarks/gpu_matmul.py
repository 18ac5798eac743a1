"""Quantized matmul in both backends, beside ggml-cuda and dense float16 cuBLAS.

    python benchmarks/gpu_matmul.py --ggml FOLDER [--backend NAME] [--json FILE] [FORMAT ...]

FOLDER holds libggml-base.so and libggml-cuda.so; docs/benchmarks.md says how to build them.
Activations and results are float32, as ggml's are, so converting or quantizing them is timed too.
"""

import itertools
import json
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import torch
from ggml_cuda import GgmlCuda, require_same_work
from gpu_timing import (
    Weight,
    arithmetics,
    chosen_backends,
    command_line,
    compile_ahead,
    require_same_bytes,
    seconds_per_call,
)

import qref
from qref.backend import load_backend
from qref.formats.selection import select

FORMATS = ["q4_0", "q8_0", "q2_k", "q4_k", "q6_k", "iq2_xxs", "iq3_s", "iq4_xs", "ggml.mxfp4"]
SHAPES = [(14336, 4096), (4096, 14336)]
TOKENS = [1, 16, 512, 2048]


def warm_up(backend_name, format, shape):
    backend = load_backend(backend_name)
    w = backend.prepare(Weight(format, *shape).host)
    for options, tokens in itertools.product(arithmetics(backend).values(), TOKENS):
        backend.matmul(torch.zeros((tokens, shape[1]), device="cuda"), w, **options)


def sample(count):
    return np.unique(np.linspace(0, count - 1, 7).astype(int))


def time_backend(backend, x, weight, copies, options):
    on_device, out = torch.tensor(x).cuda(), torch.zeros((len(x), weight.shape[0]), device="cuda")
    size = backend.matmul_workspace(on_device, copies[0], **options)
    scratch = {"out": out, "workspace": torch.empty(size, dtype=torch.uint8, device="cuda")}
    seconds = seconds_per_call(lambda w: backend.matmul(on_device, w, **options, **scratch), copies)
    tokens, rows = sample(len(x)), sample(weight.shape[0])
    expected = qref.matmul(x[tokens], select(weight, rows), **options)
    require_same_bytes(out[tokens][:, rows], expected, f"{backend.__name__} {copies[0]} {options}")
    return seconds


def time_ggml(ggml, x, weight, count):
    seconds, out = ggml.time_matmul(x, weight, count)
    tokens, rows = sample(len(x)), np.arange(64)
    require_same_work(out[tokens][:, rows], qref.matmul(x[tokens], select(weight, rows)))
    return seconds


def time_cublas(shape, tokens):
    x = torch.randn((tokens, shape[1]), dtype=torch.float16, device="cuda")
    copies = [torch.randn(shape, dtype=torch.float16, device="cuda") for _ in range(3)]
    out = x.new_empty((tokens, shape[0]))
    return seconds_per_call(lambda w: torch.matmul(x, w.T, out=out), copies)


def measure(ggml, backends, formats):
    """Microseconds, by token count, then by "shape format", then by contestant."""
    times = defaultdict(dict)
    for shape in SHAPES:
        dense = {tokens: time_cublas(shape, tokens) for tokens in TOKENS}
        activations = np.random.default_rng(0).standard_normal((max(TOKENS), shape[1]), np.float32)
        for format in formats:
            weight = Weight(format, *shape)
            copies = {name: weight.copies(backend) for name, backend in backends.items()}
            for tokens in TOKENS:
                # With many tokens the activations and results sweep L2 themselves.
                x, count = activations[:tokens], weight.count if tokens <= 16 else 3
                row = {"cublas": dense[tokens], "ggml": time_ggml(ggml, x, weight.host, count)}
                for name, backend in backends.items():
                    for arithmetic, options in arithmetics(backend).items():
                        row[f"{name} {arithmetic}"] = time_backend(
                            backend, x, weight.host, copies[name][:count], options
                        )
                times[tokens][f"{shape[0]}×{shape[1]} {format}"] = {
                    who: 1e6 * s for who, s in row.items()
                }
    return times


def report(times, backends):
    for tokens, rows in times.items():
        contestants = list(next(iter(rows.values())))
        print(f"\n{f'{tokens} rows, µs':24}" + "".join(f"{who:>12}" for who in contestants))
        for label, row in rows.items():
            print(f"{label:24}" + "".join(f"{row[who]:12.1f}" for who in contestants))
        speedups = {who: [row["ggml"] / row[who] for row in rows.values()] for who in contestants}
        for label, summary in (("× ggml, geometric mean", geometric_mean), ("× ggml, least", min)):
            print(f"{label:24}" + "".join(f"{summary(speedups[who]):12.2f}" for who in contestants))
        for name in backends:
            own = [ratios for who, ratios in speedups.items() if who.split()[0] == name]
            best = [max(ratios) for ratios in zip(*own, strict=True)]
            print(
                f"{name}, best of its arithmetics for each weight: "
                f"geometric mean {geometric_mean(best):.3f}, least {min(best):.3f}"
            )


def main():
    parser = command_line(__doc__)
    parser.add_argument("formats", nargs="*", default=FORMATS)
    parser.add_argument("--ggml", required=True, metavar="FOLDER")
    parser.add_argument("--json", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    backends = chosen_backends(arguments)
    ggml = GgmlCuda(arguments.ggml)
    compile_ahead(warm_up, itertools.product(backends, arguments.formats, SHAPES))
    times = measure(ggml, backends, arguments.formats)
    print(torch.cuda.get_device_name())
    report(times, backends)
    if arguments.json:
        arguments.json.write_text(json.dumps(times, indent=1))


if __name__ == "__main__":
    main()
