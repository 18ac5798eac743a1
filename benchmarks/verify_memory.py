"""The peak heap of `qref verify` as a sparse GGUF file grows, and how long opening one takes.

    python benchmarks/verify_memory.py [--backend NAME] [GIGABYTES ...]

Without --backend the reference stands in for one, so that no GPU is needed. The heap is what
tracemalloc sees: Python's objects and NumPy's arrays. Mapped pages of the file are not heap.
Exits with 1 if a peak reaches 1 GB or grows with the file.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import gguf
import numpy as np
from cpu_timing import FLAT, peak_heap, timed, write_headers_alone

import qref
from qref.backend import load_backend
from qref.conformance.running.verify import verify
from qref.formats import find_format

WIDTH = 4096
LIMIT = 10**9

STAND_IN = SimpleNamespace(
    device=lambda: qref.launch.Device.of_arch("sm_75"), dequantize=qref.dequantize
)


def write_sparse(path, formats, gigabytes, vocabulary=0, **options):
    """One tensor of zeros for each format, of equal sizes. Only headers take room on the disk."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_token_list([f"token {number}" for number in range(vocabulary)])
    for number, format in enumerate(map(find_format, formats)):
        row_bytes = format.row_bytes(WIDTH)
        rows = int(gigabytes * 1e9 / len(formats) / row_bytes)
        shape, size = (rows, WIDTH), rows * row_bytes
        writer.add_tensor_info(f"w{number}", shape, np.int8, size, raw_dtype=format.ggml_type)
    write_headers_alone(writer)


def heap_of_verify(path, backend, dtype):
    report, peak = peak_heap(lambda: verify(qref.load(path), {"backend": backend}, dtype))
    if not report.ok:
        sys.exit(f"verify failed: {report}")
    return peak


def time_opening(folder):
    write_sparse(folder / "big.gguf", ["q4_k"] * 1000, 160, 150_000, split_max_tensors=250)
    model, seconds = timed(lambda: qref.load(folder))
    print(
        f"Opening {sum(w.nbytes for w in model.values()) / 1e9:.0f} GB in {len(model.files)} "
        f"shards, with {len(model)} tensors and 150,000 tokens: {seconds:.2f} CPU seconds\n"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("gigabytes", nargs="*", type=float, default=[0.25, 1, 4])
    parser.add_argument("--backend", type=load_backend, default=STAND_IN)
    parser.add_argument("--dtype", default="float32")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        time_opening(Path(folder))
        print("One tensor each of q4_k, q8_0 and f32\nfile GB  peak heap MB")
        peaks = []
        for gigabytes in options.gigabytes:
            path = Path(folder) / f"{gigabytes}.gguf"
            write_sparse(path, ["q4_k", "q8_0", "f32"], gigabytes)
            peaks.append(heap_of_verify(path, options.backend, options.dtype))
            print(f"{path.stat().st_size / 1e9:7.2f}{peaks[-1] / 1e6:14.1f}", flush=True)
    if max(peaks) >= LIMIT or max(peaks) > FLAT * peaks[0]:
        sys.exit("The heap is too large, or grows with the file")


if __name__ == "__main__":
    main()
