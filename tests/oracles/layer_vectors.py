"""What record_layers.py and the tests of its formats share. Outputs are recorded as digests."""

import hashlib
import json
from itertools import product
from pathlib import Path

import numpy as np

import qref
from qref.conformance.generator import Generator
from qref.formats.options import DTYPE_NAMES

RECORDED = Path(__file__).parent / "recorded"
TYPE_WORDS = {dtype: word for word, dtype in DTYPE_NAMES.items()}

# Kind, block size and shape. The odd shapes end in half a byte and a short block.
BNB = list(product(("nf4", "fp4"), (32, 64, 4096), ((64, 512), (67, 333))))
# Bits, group size, axis and dtype.
HQQ = [
    *product((1, 2, 3, 4, 8), (40,), (0, 1), ("float16",)),
    (4, 16, 1, "bfloat16"),
    (8, 64, 1, "bfloat16"),
    (3, 64, 0, "float32"),
]
# Codebooks, bits, a tile's inputs and outputs, and dtype.
AQLM = [
    (2, 8, 8, 1, "float16"),
    (1, 12, 2, 1, "float16"),
    (8, 4, 4, 2, "bfloat16"),
    (3, 5, 8, 1, "float32"),
]


def digest(array):
    return hashlib.sha256(np.ascontiguousarray(array).tobytes()).hexdigest()[:16]


def recorded(key):
    return json.loads((RECORDED / "layer_digests.json").read_text())[str(key)]


def hard_weights(shape):
    """Bell-shaped float32 rows, of which the first 16 are an encoder's edge cases."""
    generator = Generator("hard weights")
    x = np.ldexp(sum(generator.integers(-(2**20), 2**20, *shape) for _ in range(4)), -26)
    x[0], x[1], x[2], x[3], x[4] = 0, -0.0, x[2] * 0, x[3, 0], -abs(x[4, 0])
    x[5], x[6], x[7, ::50] = abs(x[5]), -abs(x[6]), 30
    x[8:11] *= 2.0 ** np.array([[-9], [-16], [-100]])
    for row, top in zip(x[11:16], (1, 3, 8, 15, 127), strict=True):  # halves, which tie
        row[:] = generator.integers(0, 4 * top + 1, len(row)) / 2 - top
        row[3::8], row[5::16] = top, -top
    return x.astype(np.float32)


def decoded_digests(model, dtype):
    """Of each quantized tensor of a checkpoint."""
    layers = (w for w in model.values() if isinstance(w.format, qref.formats.LayerFormat))
    return {w.name: digest(qref.dequantize(w, dtype)) for w in layers}
