"""IQ4_NL and IQ4_XS: a scale for each 32 values, which index 16 unevenly spaced levels."""

import numpy as np

from qref.encoders.declaration import Blocks, Encoder, Fields, half
from qref.encoders.ggml.arithmetic import (
    NEGLIGIBLE,
    ZERO,
    error_weights,
    extreme,
    grouped,
    mean_squares,
    nearest_code,
    ratio,
)
from qref.encoders.ggml.fitting import BestFit, Sums
from qref.encoders.ggml.packing import as_bytes, pack
from qref.formats.bits import widen
from qref.formats.codebooks import codebook
from qref.numerics import Array


def encode_iq4_nl(blocks: Blocks) -> Fields:
    x = grouped(blocks.values, 32)
    d = _search(blocks, x)
    return {"d": half(d), "qs": _packed_levels(x, d)}


def encode_iq4_nl_for_cache(blocks: Blocks) -> Fields:
    """No search: the extreme value gets the level -127, and the scale is fitted to the codes."""
    x = grouped(blocks.values, 32)
    peak = extreme(x)
    negligible = np.abs(peak) < NEGLIGIBLE
    # For a negligible block ggml keeps the codes that its buffer held. They decode to zeros too.
    codes = _nearest_level(np.where(negligible, ZERO, 1 / (peak / -127)) * x)
    d = np.where(negligible, ZERO, Sums.codes_first(x, x * x, _levels().take(codes)).scale())
    return {"d": half(d), "qs": pack(as_bytes(codes), 4, run=16)}


def encode_iq4_xs(blocks: Blocks) -> Fields:
    x = grouped(blocks.values, 32)
    scales = _search(blocks, x)
    d = -extreme(scales) / 32
    codes = nearest_code(ratio(1, d) * scales, -32, 31)
    six_bits = as_bytes(codes, zero=32)
    return {
        "d": half(d),
        "scales_l": pack(six_bits, 4),
        "scales_h": pack(six_bits >> 4, 2, word=np.uint16),
        "qs": _packed_levels(x, d * codes),  # with d not yet rounded, unlike the K-quants
    }


def _search(blocks: Blocks, x: Array) -> Array:
    """The scales [groups, blocks]. The extreme value aims at 127, then at -134 to -120."""
    levels, peak = _levels(), extreme(x)
    weights = error_weights(blocks, x, mean_squares(blocks, times=2))

    def sums_at(factor: Array) -> Sums:
        return Sums.codes_first(x, weights, levels.take(_nearest_level(factor * x)))

    best = BestFit.starting_at(sums_at(1 / (peak / 127)))
    for aim in range(-134, -119):
        best.consider(sums_at(aim / peak))
    return np.where(np.abs(peak) < NEGLIGIBLE, ZERO, best.scale)


def _levels() -> Array:
    """float32 [16], rising."""
    return widen(codebook("iq4")[:, 0])


def _nearest_level(values: Array) -> Array:
    """The index of the nearest level. A tie takes the higher, and NaN the highest."""
    levels = _levels()
    indices = np.full(values.shape, 15, np.uint8)
    for midpoint in (levels[:-1] + levels[1:]) / 2:
        indices -= (values < midpoint).view(np.uint8)
    return indices


def _packed_levels(x: Array, scales: Array) -> Array:
    return pack(as_bytes(_nearest_level(ratio(1, scales) * x)), 4, run=16)


ENCODERS = {
    "iq4_nl": Encoder(encode_iq4_nl, "optional"),
    "iq4_xs": Encoder(encode_iq4_xs, "optional"),
}
