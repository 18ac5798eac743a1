"""Q4_0, Q4_1, Q5_0 and Q5_1: one pass, or a search if there is an importance matrix."""

from functools import partial

import numpy as np

from qref.encoders.declaration import Blocks, Encoder, Fields, half
from qref.encoders.ggml.arithmetic import ZERO, error_weights, extreme, grouped, least, ratio
from qref.encoders.ggml.packing import as_bytes, pack
from qref.encoders.ggml.searches import search_signed, search_with_importance
from qref.numerics import Array


def encode_centred(blocks: Blocks, bits: int) -> Fields:
    """Q4_0 and Q5_0. The extreme value gets the lowest code, so d has the opposite sign."""
    x, reach = grouped(blocks.values, 32), 2 ** (bits - 1)
    if blocks.row_mean_squares is None:
        d = extreme(x) / -reach
        codes = _cut(x * ratio(1, d) + (reach + 0.5), top=2**bits - 1)
    else:
        d, signed = search_signed(x, error_weights(blocks, x, blocks.row_mean_squares), reach)
        codes = signed + reach
    return {"d": half(d), **_code_fields(codes, bits)}


def encode_with_minimum(blocks: Blocks, bits: int) -> Fields:
    """Q4_1 and Q5_1."""
    x, top = grouped(blocks.values, 32), 2**bits - 1
    if blocks.row_mean_squares is None:
        m = least(x)
        d = (x.max(axis=0) - m + ZERO) / top
        codes = _cut((x - m) * ratio(1, d) + 0.5, top)
    else:
        weights = error_weights(blocks, x, blocks.row_mean_squares)
        d, codes, m = search_with_importance(x, weights, top)
    return {"d": half(d), "m": half(m, "minimum"), **_code_fields(codes, bits)}


def _cut(shifted: Array, top: int) -> Array:
    """The whole part, at most `top`; or 0 in a block so small that 1 / d is infinite."""
    return np.where(np.isfinite(shifted), np.minimum(np.trunc(shifted), top), ZERO)


def _code_fields(codes: Array, bits: int) -> Fields:
    codes = as_bytes(codes)
    low = {"qs": pack(codes, 4, run=16)}
    return low if bits == 4 else {**low, "qh": pack(codes >> 4, 1)}


ENCODERS = {
    "q4_0": Encoder(partial(encode_centred, bits=4), "optional", reads_rows=True),
    "q5_0": Encoder(partial(encode_centred, bits=5), "optional", reads_rows=True),
    "q4_1": Encoder(partial(encode_with_minimum, bits=4), "optional", reads_rows=True),
    "q5_1": Encoder(partial(encode_with_minimum, bits=5), "optional", reads_rows=True),
}
