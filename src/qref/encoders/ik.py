"""The two of ik_llama.cpp's types that it can write without a search. See spec/formats/ik.md."""

import numpy as np

from qref.encoders.declaration import Blocks, Fields, half
from qref.encoders.ggml.arithmetic import ZERO, extreme, grouped, ratio, total
from qref.encoders.ggml.packing import as_bytes, pack
from qref.formats.ik.linear import Q6_0, Q8_KV
from qref.numerics import Array

IK_ENCODED = (Q6_0, Q8_KV)


def encode_q6_0(blocks: Blocks) -> Fields:
    """The codes are chosen as in Q4_0. Then d is fitted to them, by weighted least squares."""
    x = grouped(blocks.values, 32)
    d = extreme(x) / -32
    is_tiny = np.isinf(ratio(1, d))
    scaled = np.where(is_tiny, ZERO, x * ratio(1, d))
    levels = np.minimum(np.trunc(scaled + 32.5), 63) - 32
    weights = scaled * scaled
    products, squares = _in_pairs(weights * x * levels), _in_pairs(weights * levels * levels)
    codes = as_bytes(np.where(is_tiny, ZERO, levels + 32))
    return {
        "d": half(np.where(squares > 0, products / squares, d)),
        "qh": pack(codes[:, :16] >> 4 | codes[:, 16:] >> 4 << 2, 4, run=8),
        "qs": pack(codes, 4, run=16),
    }


def _in_pairs(terms: Array) -> Array:
    """The sum of [32, ...], in which the terms i and i + 16 meet first."""
    return total(terms[:16] + terms[16:])


def encode_q8_kv(rows: Array) -> Array:
    """Finite float32 [rows, width] -> uint8 [rows, 8 + width]. A row has one scale."""
    d = np.abs(rows).max(axis=1, keepdims=True, initial=ZERO) / np.float32(127)
    factor = 1 / d
    codes = np.rint(rows * np.where(np.isinf(factor), ZERO, factor)).astype(np.int8, order="C")
    sums = codes.sum(axis=1, keepdims=True, dtype=np.int32)
    return np.hstack([field.view(np.uint8) for field in (d, sums, codes)])
