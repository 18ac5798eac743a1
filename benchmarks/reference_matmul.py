"""How many multiply-adds a second the reference matmul does on one core, decoding included.

    python benchmarks/reference_matmul.py

Times are the least CPU time of three runs. The exit status is 1 if a many-row figure is below
its floor. One row is shown for information: there, decoding the weight is most of the work.
"""

import sys
from functools import partial

import ml_dtypes
import numpy as np
from cpu_timing import least_seconds

import qref

N, K = 2048, 1024
ROWS = 64

# weight format, activation dtype, arithmetic, floor in millions of multiply-adds a second
RUNS = [
    ("f16", "float16", "ieee", 300),
    ("bf16", "bfloat16", "ieee", 30),
    ("f32", "float32", "ieee", 30),
    ("q4_k", "float16", "ieee", 30),
    ("q4_k", "float16", "int8", 30),
    ("q2_k", "float16", "int8", 30),
    ("q4_k", "float16", "sm75", 30),
    ("q4_k", "bfloat16", "sm80", 30),
    ("q4_k", "float16", "sm90", 30),
    ("bf16", "bfloat16", "sm100", 30),
    ("f8_e4m3", "float8_e4m3fn", "sm90-fp8", 30),
]


def weight(name, rng):
    format = qref.formats.find_format(name)
    if isinstance(format, qref.formats.PlainFormat):
        return rng.standard_normal((N, K), np.float32).astype(format.dtype)
    blocks = format.parse(rng.integers(0, 256, N * format.row_bytes(K), np.uint8))
    blocks["d"] = blocks["dmin"] = 0.001
    return qref.QTensor(format, (N, K), {"data": blocks})


def millions_a_second(x, w, arithmetic):
    operation = qref.numerics.dot if x.dtype == ml_dtypes.float8_e4m3fn else qref.matmul
    (seconds,) = least_seconds([partial(operation, x, w, arithmetic=arithmetic)], repeats=3)
    return len(x) * N * K / seconds / 1e6


def main():
    rng = np.random.default_rng(0)
    print(f"Millions of multiply-adds a second, weight {N} × {K}")
    print(f"{'weight':9}{'x':15}{'arithmetic':11}{'1 row':>7}{f'{ROWS} rows':>9}{'floor':>7}")
    too_slow = False
    for name, dtype, arithmetic, floor in RUNS:
        w, x = weight(name, rng), rng.standard_normal((ROWS, K), np.float32).astype(dtype)
        one, many = (millions_a_second(rows, w, arithmetic) for rows in (x[:1], x))
        print(f"{name:9}{dtype:15}{arithmetic:11}{one:7.0f}{many:9.0f}{floor:7}")
        too_slow |= many < floor
    return int(too_slow)


if __name__ == "__main__":
    sys.exit(main())
