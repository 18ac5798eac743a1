"""What the CPU benchmarks share: a clock, a gauge of the heap, and files that take no disk."""

import time
import tracemalloc

import numpy as np

FLAT = 1.1  # the most that a peak may grow by, for the heap to count as bounded


def timed(function):
    """What `function()` returns, and the CPU seconds that it takes."""
    start = time.process_time()
    return function(), time.process_time() - start


def least_seconds(functions, repeats):
    """Each one's best CPU time. They take turns, so that a busy spell slows them all."""
    return np.min([[timed(each)[1] for each in functions] for _ in range(repeats)], axis=0)


def peak_heap(function):
    """What `function()` returns, and the most bytes of Python objects and arrays that it holds."""
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def write_headers_alone(writer):
    """Finish a `gguf.GGUFWriter` with holes where its tensors belong, which read as zeros."""
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for file, tensors in zip(writer.fout, writer.tensors, strict=True):
        file.truncate(file.tell() + 32 + sum(tensor.nbytes for tensor in tensors.values()))
    writer.close()
