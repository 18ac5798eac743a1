"""The types whose scale follows from a formula: Q8, Q1_0, Q2_0 and the ternary ones."""

import numpy as np

from qref.encoders.declaration import Blocks, Encoder, Fields, half
from qref.encoders.ggml.arithmetic import ZERO, extreme, ratio, row_totals
from qref.encoders.ggml.packing import pack
from qref.numerics import Array


def _scaled(values: Array, factor: Array) -> Array:
    """values * factor, or zeros for a block so small that its factor is infinite."""
    return values * np.where(np.isinf(factor), ZERO, factor)[:, None]


def _by_largest(values: Array, top: int) -> tuple[Array, Array]:
    """The scale [blocks] that gives the largest magnitude the code `top`, and the int8 codes."""
    d = np.abs(values).max(axis=1) / np.float32(top)
    # ggml multiplies by the reciprocal of the unrounded scale, and rounds halves away from zero.
    scaled = _scaled(values, 1 / d).astype(np.float64)
    return d, np.trunc(scaled + np.copysign(0.5, scaled)).astype(np.int8)


def encode_q8_0(blocks: Blocks) -> Fields:
    d, codes = _by_largest(blocks.values, 127)
    return {"d": half(d), "qs": codes}


def encode_q8_1(blocks: Blocks) -> Fields:
    d, codes = _by_largest(blocks.values, 127)
    sums = codes.sum(axis=1, dtype=np.int32).astype(np.float32)
    return {"d": half(d), "s": half(sums * d, "sum"), "qs": codes}


def encode_q8_k(blocks: Blocks) -> Fields:
    # The extreme value gets the code -127, so d has the opposite sign.
    factor = ratio(-127, extreme(blocks.values.T))
    codes = np.rint(_scaled(blocks.values, factor)).astype(np.int8)
    sums = codes.reshape(-1, 16, 16).sum(axis=2, dtype=np.int16)
    return {"d": ratio(1, factor)[:, None], "qs": codes, "bsums": sums}


def encode_q1_0(blocks: Blocks) -> Fields:
    mean_magnitude = row_totals(np.abs(blocks.values)) / np.float32(128)
    return {"d": half(mean_magnitude), "qs": pack(blocks.values >= 0, 1)}


def encode_q2_0(blocks: Blocks) -> Fields:
    d, codes = _by_largest(blocks.values, 1)  # so the fourth code, for 2 * d, is never used
    codes[np.isinf(ratio(1, d))] = -1
    return {"d": half(d), "qs": pack(codes + 1, 2)}


def encode_tq2_0(blocks: Blocks) -> Fields:
    d, codes = _by_largest(blocks.values, 1)
    return {"d": half(d), "qs": pack(codes + 1, 2, run=32)}


def encode_tq1_0(blocks: Blocks) -> Fields:
    d, codes = _by_largest(blocks.values, 1)
    first, second, last = np.split((codes + 1).astype(np.uint16), [160, 240], axis=1)
    qs = np.hstack([_ternary_bytes(first, 5), _ternary_bytes(second, 5)])
    return {"d": half(d), "qs": qs, "qh": _ternary_bytes(last, 4)}


def _ternary_bytes(digits: Array, count: int) -> Array:
    """[blocks, count * bytes] -> [blocks, bytes]: base-3 fractions, in 256ths, rounded up."""
    places = np.split(digits, count, axis=1)
    in_243rds = sum(digit * 3 ** (4 - place) for place, digit in enumerate(places))
    return np.asarray((in_243rds * 256 + 242) // 243)


ENCODERS = {
    "q8_0": Encoder(encode_q8_0),
    "q8_1": Encoder(encode_q8_1),
    "q8_k": Encoder(encode_q8_k),
    "q1_0": Encoder(encode_q1_0),
    "q2_0": Encoder(encode_q2_0),
    "tq1_0": Encoder(encode_tq1_0),
    "tq2_0": Encoder(encode_tq2_0),
}
