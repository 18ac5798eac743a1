"""Q2_K to Q6_K. Each takes three steps:

1. Search each group for its own float32 scale, and its minimum if the type has them.
2. Quantize the block's scales in their turn, to small integers under one float16.
3. Round the values again, against the scales that a decoder will see.
"""

import numpy as np

from qref.encoders.declaration import Blocks, Encoder, Fields, half
from qref.encoders.ggml.arithmetic import (
    NEGLIGIBLE,
    ZERO,
    error_weights,
    extreme,
    grouped,
    mean_squares,
    nearest,
    nearest_code,
    ratio,
    total,
)
from qref.encoders.ggml.fitting import Fit
from qref.encoders.ggml.packing import as_bytes, pack
from qref.encoders.ggml.searches import (
    OffsetSearch,
    descend_signed,
    search_signed,
    search_unsigned,
    search_with_importance,
)
from qref.formats.bits import widen
from qref.formats.ggml.q4_k import scales_and_minimums
from qref.numerics import Array

_Q2_K_SEARCH = OffsetSearch(first=-0.5, step=0.1, steps=15, penalty=np.abs)
_Q4_K_SEARCH = OffsetSearch(first=-1.0, step=0.1, steps=20)
_Q5_K_SEARCH = OffsetSearch(first=-0.5, step=0.1, steps=15)


def encode_q2_k(blocks: Blocks) -> Fields:
    x = grouped(blocks.values, 16)
    if blocks.importance is None:
        fit = _Q2_K_SEARCH(x, np.abs(x), top=3)
        scales, minimums = (_by_largest(each, 15) for each in (fit.scale, -fit.offset))
    else:
        weights = error_weights(blocks, x, mean_squares(blocks))
        fit = search_with_importance(x, weights, top=3)
        scales, minimums = (
            search_unsigned(each, total(weights), 15) for each in (fit.scale, -fit.offset)
        )
    d, dmin = half(scales.scale), half(minimums.scale, "minimum")
    packed = as_bytes(scales.codes) | as_bytes(minimums.codes) << 4
    shifted = x + _as_decoded(dmin, packed >> 4)
    codes = _round_again(shifted, _as_decoded(d, packed & 15), fit.codes, 0, 3)
    return {"d": d, "dmin": dmin, "scales": packed, "qs": pack(codes, 2, run=32)}


def encode_q3_k(blocks: Blocks) -> Fields:
    x = grouped(blocks.values, 16)
    if blocks.importance is None:
        fit = descend_signed(x, x * x, reach=4)
        scales = _by_extreme(fit.scale, reach=32)
        scales.codes[:, scales.scale == 0] = -32  # a block of zeros is all zero bytes
    else:
        weights = error_weights(blocks, x, mean_squares(blocks, times=2))
        fit = search_signed(x, weights, reach=4)
        scales = search_signed(fit.scale, total(weights), reach=32)
    d, six_bits = half(scales.scale), as_bytes(scales.codes, zero=32)
    codes = _round_again(x, _as_decoded(d, scales.codes.T), fit.codes, -4, 3)
    return {
        "d": d,
        "scales": np.hstack([pack(six_bits, 4, run=8), pack(six_bits >> 4, 2, run=4)]),
        "qs": pack(codes, 2, run=32),
        "hmask": pack(codes >> 2, 1, run=32),
    }


def encode_q4_k(blocks: Blocks) -> Fields:
    fields, codes = _groups_of_32(blocks, _Q4_K_SEARCH, top=15)
    return {**fields, "qs": pack(codes, 4, run=32)}


def encode_q5_k(blocks: Blocks) -> Fields:
    fields, codes = _groups_of_32(blocks, _Q5_K_SEARCH, top=31)
    return {**fields, "qs": pack(codes, 4, run=32), "qh": pack(codes >> 4, 1, run=32)}


def encode_q6_k(blocks: Blocks) -> Fields:
    x = grouped(blocks.values, 16)
    # This type alone takes the importance as it is.
    weights = x * x if blocks.importance is None else grouped(blocks.importance, 16)
    fit = search_signed(x, weights, reach=32)
    negligible = np.abs(fit.scale).max(axis=0) < NEGLIGIBLE
    fit.scale[:, negligible], fit.codes[:, :, negligible] = 0, -32
    scales = _by_extreme(fit.scale, reach=128)
    d = half(scales.scale)
    codes = _round_again(x, _as_decoded(d, scales.codes.T), fit.codes, -32, 31)
    return {
        "d": d,
        "scales": scales.codes.T,
        "ql": pack(codes, 4, run=64),
        "qh": pack(codes >> 4, 2, run=32),
    }


def _groups_of_32(blocks: Blocks, search: OffsetSearch, top: int) -> tuple[Fields, Array]:
    """The fields that hold Q4_K's or Q5_K's scales, and the codes [blocks, 256]."""
    x = grouped(blocks.values, 32)
    if blocks.importance is None:
        fit = search(x, np.sqrt(total(x * x) / 32) + np.abs(x), top)
        scales, minimums = (_by_largest(each, 63) for each in (fit.scale, -fit.offset))
    else:
        weights = error_weights(blocks, x, mean_squares(blocks, times=2))
        fit = search_with_importance(x, weights, top)
        scales, minimums = (
            search_unsigned(each, total(weights), 63) for each in (fit.scale, -fit.offset)
        )
    # A code past 63 is a negative one that wrapped. Q4_K's weighted search lets it spill.
    limit = 255 if top == 15 and blocks.importance is not None else 63
    packed = _pack_six_bits(*(as_bytes(each.codes.clip(0, limit)) for each in (scales, minimums)))
    d, dmin = half(scales.scale), half(minimums.scale, "minimum")
    stored_scales, stored_minimums = scales_and_minimums(packed)
    shifted = x + _as_decoded(dmin, stored_minimums)
    codes = _round_again(shifted, _as_decoded(d, stored_scales), fit.codes, 0, top)
    return {"d": d, "dmin": dmin, "scales": packed}, codes


def _pack_six_bits(scales: Array, minimums: Array) -> Array:
    """The inverse of `scales_and_minimums`: two of uint8 [blocks, 8] -> [blocks, 12]."""
    first, second = (each[:, :4] | (each[:, 4:] >> 4) << 6 for each in (scales, minimums))
    return np.hstack([first, second, (scales[:, 4:] & 15) | (minimums[:, 4:] << 4)])


def _by_largest(scales: Array, top: int) -> Fit:
    """Step 2 without a search: the largest of [groups, blocks] gets the code `top`."""
    largest = np.maximum(scales.max(axis=0), ZERO) + ZERO
    return Fit(largest / top, nearest(ratio(top, largest) * scales) & 255)


def _by_extreme(scales: Array, reach: int) -> Fit:
    """The same for signed scales: the extreme one gets the code -reach."""
    factor = ratio(-reach, extreme(scales))
    return Fit(ratio(1, factor), nearest_code(factor * scales, -reach, reach - 1))


def _as_decoded(d: Array, integers: Array) -> Array:
    """float16 [blocks, 1] and [blocks, groups] -> float32 [groups, blocks]."""
    return np.ascontiguousarray((widen(d) * widen(integers)).T)


def _round_again(x: Array, scales: Array, searched: Array, low: int, high: int) -> Array:
    """Step 3: uint8 [blocks, 256], counted from `low`. A scale of 0 keeps the `searched` codes."""
    codes = nearest_code(x / scales, low, high)
    vanished = scales == 0
    codes[:, vanished] = searched[:, vanished]
    return as_bytes(codes, zero=-low)


ENCODERS = {
    "q2_k": Encoder(encode_q2_k, "optional"),
    "q3_k": Encoder(encode_q3_k, "optional"),
    "q4_k": Encoder(encode_q4_k, "optional"),
    "q5_k": Encoder(encode_q5_k, "optional"),
    "q6_k": Encoder(encode_q6_k, "optional"),
}
