"""Attention in both backends, beside PyTorch's flash attention and cuDNN.

    python benchmarks/gpu_attention.py [--backend NAME] [--json FILE]

Everything is float16 with heads of 128. Prefill counts the products below the diagonal, and
decode the bytes of K and V. Each of qref's results is compared with the reference on sampled rows.
"""

import itertools
import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from gpu_timing import (
    chosen_backends,
    command_line,
    compile_ahead,
    copy_bandwidth,
    require_same_bytes,
    seconds_per_call,
)
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import qref
from qref.backend import load_backend

HEAD = 128
PEERS = {"flash": SDPBackend.FLASH_ATTENTION, "cudnn": SDPBackend.CUDNN_ATTENTION}


class Job(NamedTuple):
    sequences: int
    tokens: int  # of each sequence: one, or as many as its keys
    keys: int
    heads: int
    kv_heads: int
    page_size: int | None = None


JOBS = {
    "prefill": Job(1, 4096, 4096, 32, 32),
    "decode": Job(8, 1, 32768, 32, 8),
    "decode, pages of 16": Job(8, 1, 32768, 32, 8, page_size=16),
}


@cache
def inputs(job):
    """q [sequences, tokens, heads, head], and k and v [sequences, keys, kv_heads, head]."""
    torch.manual_seed(0)
    shapes = [(job.tokens, job.heads), *2 * [(job.keys, job.kv_heads)]]
    return [torch.randn(job.sequences, *shape, HEAD, device="cuda").half() for shape in shapes]


def arguments_of(job):
    q, k, v = inputs(job)
    arguments = {"q": q.flatten(0, 1), "k": k, "v": v}
    if job.page_size:
        order = torch.randperm(job.sequences * job.keys // job.page_size, device="cuda")
        for name in "kv":
            arguments[name] = arguments[name].view(-1, job.page_size, job.kv_heads, HEAD)[order]
        arguments["page_table"] = order.argsort().int().view(job.sequences, -1)
    return arguments


@cache
def expected(job, token, arithmetic):
    """One token of the last sequence, in the heads that share the last KV head."""
    q, k, v = (array[-1] for array in inputs(job))
    seen = job.keys - job.tokens + token + 1
    arrays = q[token, None, -(job.heads // job.kv_heads) :], k[:seen, -1:], v[:seen, -1:]
    return qref.attention(*(array.cpu().numpy() for array in arrays), arithmetic=arithmetic)[0]


def attention_arithmetics(backend):
    """It has no int8."""
    return dict.fromkeys([backend.native_arithmetic(), "ieee"])


def warm_up(backend_name, job):
    backend = load_backend(backend_name)
    for arithmetic in attention_arithmetics(backend):
        backend.attention(**arguments_of(job), arithmetic=arithmetic)


def time_backend(backend, job, arithmetic):
    arguments = arguments_of(job) | {"arithmetic": arithmetic}
    size = backend.attention_workspace(**arguments)
    out = torch.zeros_like(arguments["q"])
    arguments |= {"out": out, "workspace": torch.empty(size, dtype=torch.uint8, device="cuda")}
    seconds = seconds_per_call(lambda _: backend.attention(**arguments), range(3))
    for token in {0, job.tokens // 3, job.tokens - 1}:
        right = expected(job, token, arithmetic)
        actual = out[token - job.tokens, -len(right) :]
        require_same_bytes(actual, right, f"{backend.__name__} {arithmetic} {job}")
    return seconds


def time_peer(peer, job):
    """Each is given the layout that it is used to, with heads outside tokens."""
    q, k, v = (array.transpose(1, 2).contiguous() for array in inputs(job))

    def call(_):
        return scaled_dot_product_attention(q, k, v, is_causal=job.tokens > 1, enable_gqa=True)

    with sdpa_kernel(peer):
        right = expected(job, job.tokens - 1, "ieee").astype(np.float32)
        error = np.abs(call(None)[-1, -len(right) :, -1].cpu().numpy() - right).max()
        if not error < np.abs(right).max() / 100:
            raise SystemExit(
                f"{peer} is not computing the same attention: its error is {error:.2g}"
            )
        return seconds_per_call(call, range(3))


def measure(backends):
    """Microseconds, by job and then by contestant."""
    times = {}
    for label, job in JOBS.items():
        row = {} if job.page_size else {name: time_peer(peer, job) for name, peer in PEERS.items()}
        for name, backend in backends.items():
            for arithmetic in attention_arithmetics(backend):
                row[f"{name} {arithmetic}"] = time_backend(backend, job, arithmetic)
        times[label] = {who: 1e6 * seconds for who, seconds in row.items()}
    return times


def report(times, bandwidth):
    print(f"{torch.cuda.get_device_name()}: a device copy moves {bandwidth / 1e9:.0f} GB/s")
    for label, row in times.items():
        job = JOBS[label]
        print(f"\n{label}: {job}")
        for who, microseconds in row.items():
            if job.tokens > 1:
                rate = 2 * job.sequences * job.heads * job.tokens**2 * HEAD / microseconds / 1e6
                figures = f"{rate:6.0f} TFLOP/s {row['flash'] / microseconds:6.2f} × flash"
            else:
                rate = 4 * job.sequences * job.kv_heads * job.keys * HEAD / microseconds / 1e3
                figures = f"{rate:6.0f} GB/s {1e9 * rate / bandwidth:6.2f} × copy"
            print(f"  {who:14}{microseconds:9.0f} µs {figures}")


def main():
    parser = command_line(__doc__)
    parser.add_argument("--json", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    backends = chosen_backends(arguments)
    compile_ahead(warm_up, itertools.product(backends, JOBS.values()))
    times = measure(backends)
    report(times, copy_bandwidth())
    if arguments.json:
        arguments.json.write_text(json.dumps(times, indent=1))


if __name__ == "__main__":
    main()
