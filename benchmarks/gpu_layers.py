"""Norms, RoPE and gated activations on the GPU, as a share of the bandwidth of a device copy.

    python benchmarks/gpu_layers.py [--backend NAME] [--dtype bfloat16]

Each input counts once and each result once, for PyTorch too. Its RoPE is the usual rotate-half
formula on ready-made tables, and it runs eagerly. Exits with 1 if a backend's share is under 90%.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from gpu_timing import (
    chosen_backends,
    command_line,
    copy_bandwidth,
    require_same_bytes,
    seconds_per_call,
)
from torch.nn import functional

import qref
from qref.conformance.runtimes._torch_arrays import from_torch

ROWS, WIDTH, HEAD = 32768, 4096, 128
TARGET = 0.9
SAMPLED = [*range(0, ROWS, 521), ROWS - 1]


class Job(NamedTuple):
    operation: str
    by_row: tuple[torch.Tensor, ...]  # the arguments that have a row for each token
    rest: tuple[Any, ...]
    in_torch: Callable[[], Any]


def jobs(dtype):
    x, y = torch.randn((2, ROWS, WIDTH), dtype=dtype, device="cuda")
    weight, positions = y[0].clone(), torch.arange(ROWS, device="cuda")
    heads, (gate, up) = x.view(ROWS, -1, HEAD), torch.cat([x, y], dim=1).chunk(2, dim=1)
    cos, sin = torch.randn((2, ROWS, 1, HEAD), dtype=dtype, device="cuda")
    llama, layer = qref.Norm(rounds=("normalized",)), qref.Norm(kind="layer")

    def rms(x, weight=weight):
        return functional.rms_norm(x, weight.shape, weight, 1e-6)

    def half():
        first, second = heads.chunk(2, dim=-1)
        return heads * cos + torch.cat([-second, first], dim=-1) * sin

    def adjacent():
        turned = torch.stack([-heads[..., 1::2], heads[..., 0::2]], dim=-1)
        return heads * cos + turned.flatten(-2) * sin

    def gated(activation, torch_activation):
        glu = qref.Glu(activation=activation)
        return Job("glu", (gate, up), (glu,), lambda: torch_activation(gate) * up)

    return {
        "RMS norm": Job("norm", (x,), (weight,), lambda: rms(x)),
        "RMS norm, Llama": Job("norm", (x,), (weight, llama), lambda: rms(x)),
        "RMS norm by head": Job(
            "norm", (heads,), (weight[:HEAD],), lambda: rms(heads, weight[:HEAD])
        ),
        "layer norm": Job(
            "norm", (x,), (weight, layer), lambda: functional.layer_norm(x, [WIDTH], weight)
        ),
        "add and norm": Job("add_norm", (x, y), (weight, llama), lambda: rms(x + y)),
        "RoPE": Job("rope", (heads, positions), (), half),
        "RoPE, stepwise": Job("rope", (heads, positions), (qref.Rope(casts="stepwise"),), half),
        "RoPE, adjacent": Job(
            "rope", (heads, positions), (qref.Rope(pairing="adjacent"),), adjacent
        ),
        "SwiGLU": gated("silu", functional.silu),
        "GeGLU": gated("gelu", functional.gelu),
        "GeGLU, tanh": gated("gelu_tanh", lambda x: functional.gelu(x, approximate="tanh")),
    }


def on_host(value):
    return from_torch(value) if isinstance(value, torch.Tensor) else value


def results_of(job):
    return 2 if job.operation == "add_norm" else 1


def moved_bytes(job):
    return sum(array.nbytes for array in job.by_row) + results_of(job) * job.by_row[0].nbytes


def seconds(backend, job):
    """Every array is several times the size of L2, so none needs to rotate."""
    operation, is_pair = getattr(backend, job.operation), results_of(job) == 2
    outs = [job.by_row[0].new_zeros(job.by_row[0].shape) for _ in range(results_of(job))]
    taken = seconds_per_call(
        lambda out: operation(*job.by_row, *job.rest, out=out), [outs if is_pair else outs[0]] * 4
    )
    sample = [array[SAMPLED] for array in job.by_row]
    expected = getattr(qref, job.operation)(*map(on_host, (*sample, *job.rest)))
    for out, right in zip(outs, expected if is_pair else [expected], strict=True):
        require_same_bytes(out[SAMPLED], right, f"{backend.__name__} {job.operation}")
    return taken


def main():
    parser = command_line(__doc__)
    parser.add_argument("--dtype", choices=["bfloat16", "float16", "float32"], default="bfloat16")
    arguments = parser.parse_args()
    dtype, backends = arguments.dtype, chosen_backends(arguments)
    bandwidth, shares = copy_bandwidth(), []
    print(f"{torch.cuda.get_device_name()}: a copy moves {bandwidth / 1e9:,.0f} GB/s")
    print(
        f"{ROWS} × {WIDTH} {dtype}".ljust(22)
        + "".join(f"{name:>18}" for name in (*backends, "PyTorch"))
    )
    for name, job in jobs(getattr(torch, dtype)).items():
        times = [seconds(backend, job) for backend in backends.values()]
        times.append(seconds_per_call(lambda call: call(), [job.in_torch] * 4))
        floor = moved_bytes(job) / bandwidth
        shares += [floor / taken for taken in times[:-1]]
        print(f"{name:22}" + "".join(f"{t * 1e6:9.1f} µs {floor / t:5.0%}" for t in times))
    print(f"lowest share: {min(shares):.1%}")
    return min(shares) < TARGET


if __name__ == "__main__":
    sys.exit(main())
