"""What the GPU benchmarks share: a command line, weights, a clock, and compiling ahead."""

import argparse
import math
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch

from qref.backend import backend_names, load_backend
from qref.conformance.generator import Generator
from qref.conformance.inputs.layer_weights import layer_tensor
from qref.conformance.inputs.row_weights import ordinary_tensor
from qref.conformance.runtimes._torch_arrays import from_torch
from qref.formats import LayerFormat, find_format
from qref.formats.selection import select

DISTINCT_ROWS = 251


def command_line(description):
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--backend", action="append", choices=backend_names())
    return parser


def chosen_backends(arguments):
    """By name: those that `--backend` gave, or else all."""
    return {name: load_backend(name) for name in arguments.backend or backend_names()}


class Weight:
    """A random weight. In GGUF it is a few distinct rows in random order, to be quick to make."""

    def __init__(self, format, rows, width, seed=0):
        format = find_format(format)
        if isinstance(format, LayerFormat):
            self.host = layer_tensor(format, Generator(f"w {seed}"), (rows, width))
        else:
            distinct = ordinary_tensor(format, Generator("w"), DISTINCT_ROWS, width)
            chosen = np.random.default_rng(seed).integers(0, DISTINCT_ROWS, rows)
            self.host = select(distinct, chosen)
        cache_bytes = torch.cuda.get_device_properties().L2_cache_size
        # So many that, taken in turn, none is still in L2 when its turn comes again.
        self.count = max(math.ceil(4 * cache_bytes / self.host.nbytes), 3)

    def copies(self, backend):
        return [backend.prepare(self.host) for _ in range(self.count)]


def arithmetics(backend):
    """The options of each, by name, for float32 activations."""
    native = backend.native_arithmetic()
    options = {native: {"arithmetic": native, "compute_dtype": np.float16}}
    return options | {name: {"arithmetic": name} for name in ("int8", "ieee")}


def require_same_bytes(tensor, expected, what):
    actual = from_torch(tensor)
    if actual.dtype != expected.dtype or actual.tobytes() != expected.tobytes():
        raise SystemExit(f"{what}: the bytes differ from the reference's")


def seconds_per_run(run, synchronize=torch.cuda.synchronize, burst_seconds=0.004):
    """The median of five bursts of back-to-back runs, by the host's clock."""

    def burst(count):
        synchronize()
        start = time.perf_counter()
        for _ in range(count):
            run()
        synchronize()
        return (time.perf_counter() - start) / count

    burst(1)
    count = math.ceil(burst_seconds / burst(1))
    return statistics.median(burst(count) for _ in range(5))


def seconds_per_call(call, arguments):
    """The time of `call(argument)`, from a CUDA graph that holds one call for each argument."""
    call(arguments[0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        graph.capture_begin()
        for argument in arguments:
            call(argument)
        graph.capture_end()
    return seconds_per_run(graph.replay) / len(arguments)


def copy_bandwidth():
    source = torch.randint(0, 256, (2**30,), dtype=torch.uint8, device="cuda")
    target = torch.empty_like(source)
    # Not in a graph: there the copy goes to a copy engine, which is a third slower.
    return 2 * source.nbytes / seconds_per_run(lambda: target.copy_(source))


def compile_ahead(warm_up, jobs):
    """Run `warm_up(*job)` in other processes, which leaves its kernels in the disk caches."""
    workers = min(os.cpu_count(), 12)
    with ProcessPoolExecutor(workers, mp_context=multiprocessing.get_context("spawn")) as pool:
        list(pool.map(warm_up, *zip(*jobs, strict=True)))
