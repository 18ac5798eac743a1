"""The reference's `dequantize` against the gguf package's, to float32, on every type that it has.

    python benchmarks/reference_dequantize.py [--rows N] [--repeats N] [FORMAT ...]

Exits with 1 if the reference is slower on any type.
"""

import argparse
import sys
from functools import partial
from importlib.metadata import version

import gguf
import numpy as np
from cpu_timing import least_seconds

import qref
from qref.formats import find_row_format, row_formats

WIDTH = 4096

# For F32 both sides only copy, so the ratio is 1 and what is measured is the noise.
NOISE = 0.05


def theirs(w):
    values = gguf.dequantize(w.parts["data"], gguf.GGMLQuantizationType(w.row_format.ggml_type))
    return values.copy() if np.may_share_memory(values, w.parts["data"]) else values


@np.errstate(invalid="ignore")
def weights(format, rows):
    """Random blocks whose values are all finite, as a model's are."""
    generator = np.random.default_rng(0)
    pool = generator.integers(0, 256, (2**16, format.block_bytes), np.uint8)
    pool = pool[np.isfinite(format.values(pool)).all(axis=1)]
    chosen = generator.integers(0, len(pool), rows * WIDTH // format.block_size, np.int32)
    return qref.QTensor(format, (rows, WIDTH), {"data": pool.take(chosen, axis=0)})


def gguf_decodes(format):
    try:
        theirs(weights(format, 1))
    except (NotImplementedError, ValueError):  # no decoder, or a type id that it does not know
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("formats", nargs="*", type=find_row_format, default=row_formats())
    parser.add_argument("--rows", type=int, default=14336)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    print(
        f"{options.rows} x {WIDTH} to float32; gguf {version('gguf')}, NumPy {np.__version__}\n"
        f"Million values per CPU second, best of {options.repeats}, taking turns.\n"
        f"For f32, gguf returns a view of its input: it is timed with a copy, and a ratio within "
        f"{NOISE:.0%} of 1 is a tie.\n\n{'format':12}{'qref':>8}{'gguf':>8}{'ratio':>8}"
    )
    slower = []
    for format in filter(gguf_decodes, options.formats):
        w = weights(format, options.rows)
        if qref.dequantize(w).tobytes() != theirs(w).tobytes():
            sys.exit(f"{format}: the two results differ")
        seconds = least_seconds([partial(qref.dequantize, w), partial(theirs, w)], options.repeats)
        our_rate, their_rate = options.rows * WIDTH / 1e6 / seconds
        ratio = our_rate / their_rate
        print(f"{format.name:12}{our_rate:8.0f}{their_rate:8.0f}{ratio:8.2f}", flush=True)
        if ratio < (1 - NOISE if format.name == "f32" else 1):
            slower.append(format.name)
    if slower:
        sys.exit(f"The reference is slower on {', '.join(slower)}")


if __name__ == "__main__":
    main()
