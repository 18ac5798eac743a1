"""The reference's `quantize` against ggml's C, on one core, and its scratch memory.

    python benchmarks/reference_quantize.py [--rows N] [--repeats N] [FORMAT ...]

It needs the test extra, and builds ggml as the tests do. Exits with 1 if a K-quant is under a
quarter of the C's speed, an I-quant under a tenth, or the scratch memory over 32 MiB.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import numpy as np
from cpu_timing import least_seconds, peak_heap

import qref
from qref.encoders.ggml import ENCODERS
from qref.formats import find_format

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from oracles import ggml, smollm2

SCRATCH_LIMIT = 32 * 2**20


def target(format):
    if format.name.startswith("iq"):
        return 1 / 10
    return 1 / 4 if format.name.endswith("_k") and format.name != "q8_k" else 0


def measure(x, format, importance, repeats):
    """Each side's million values per CPU second, and our scratch bytes."""
    ours, theirs = (partial(each, x, format, importance) for each in (qref.quantize, ggml.quantize))
    expected = theirs()
    qref.quantize(x[:1], format, importance)  # so that neither side is charged for its tables
    w, peak = peak_heap(ours)
    if w.parts["data"].tobytes() != expected.tobytes():
        sys.exit(f"{format}: the two results differ")
    return *x.size / 1e6 / least_seconds([ours, theirs], repeats), peak - w.nbytes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("formats", nargs="*", type=find_format, default=map(find_format, ENCODERS))
    parser.add_argument("--rows", type=int, default=576)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    weight, importance = smollm2.down_projection()
    x = np.resize(weight, (options.rows, weight.shape[1]))
    print(
        f"{len(x)} x {x.shape[1]} of SmolLM2's first down projection; NumPy {np.__version__}\n"
        f"Million values per CPU second, best of {options.repeats}, taking turns.\n\n"
        f"{'format':12}{'importance':12}{'qref':>8}{'C':>8}{'ratio':>8}{'MiB':>6}"
    )
    missed = []
    for format in options.formats:
        ways = {"ignored": [None], "optional": [None, importance], "required": [importance]}
        for given in ways[ENCODERS[format.name].importance]:
            ours, theirs, scratch = measure(x, format, given, options.repeats)
            title = f"{format.name:12}{'no' if given is None else 'yes':12}"
            figures = f"{ours:8.2f}{theirs:8.2f}{ours / theirs:8.2f}{scratch / 2**20:6.0f}"
            print(title + figures, flush=True)
            if ours / theirs < target(format) or scratch > SCRATCH_LIMIT:
                missed.append(format.name)
    if missed:
        sys.exit(f"Off target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
