"""How near `qref compare`'s sample comes to encoding every weight that it stands for.

python benchmarks/compare_sample.py MODEL [TENSOR]
"""

import sys

import numpy as np

import qref
from qref.teach.compare.comparison import compare
from qref.teach.compare.sample import matrices

FORMATS = ["q4_0", "q8_0", "ggml.mxfp4", "bnb-nf4", "bnb_int8", "fp8-128x128"]


def whole_error(tensors: list[qref.QTensor], format: str) -> float:
    squares = []
    for w in tensors:
        x = qref.dequantize(w)
        errors = qref.dequantize(qref.quantize(x, format)) - x
        squares.append(np.sum(np.square(errors), dtype=float) / np.sum(np.square(x), dtype=float))
    return float(np.sqrt(np.average(squares, weights=[w.rows * w.width for w in tensors])))


def main(path: str, pattern: str | None = None) -> None:
    tensors = matrices(qref.load(path), pattern, None)
    for point in compare(path, pattern, formats=FORMATS).points:
        whole = whole_error(tensors, point.format)
        print(f"{point.format:12} {point.error:8.3%} {whole:8.3%} {point.error / whole - 1:+7.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
