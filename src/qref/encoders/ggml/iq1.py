"""IQ1_S and IQ1_M: the digits -1, 0 and 1, all shifted up or down by an eighth.

With three levels, the best codes are found exactly: sort the group, and try every way to cut it
into a low, a middle and a high part, under every choice of shifts. Then each 8 snap to the grid.
"""

from collections.abc import Callable, Iterator
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np

from qref.encoders.declaration import Blocks, Encoder, Fields, half
from qref.encoders.ggml.arithmetic import (
    ZERO,
    error_weights,
    grouped,
    mean_squares,
    row_totals,
    ungrouped,
)
from qref.encoders.ggml.fitting import BestFit, Sums
from qref.encoders.ggml.grid import as_groups, as_vectors, load_grid, odd_scales
from qref.encoders.ggml.packing import as_bytes, pack
from qref.encoders.ggml.snapping import Snapper
from qref.numerics import Array

# What the three levels stand for: shifted up, then shifted down.
_LEVELS = np.array([[-0.875, 0.125, 1.125], [-1.125, -0.125, 0.875]], np.float32)

# Where the middle part starts, where the high part starts, and which halves are shifted down.
_Cut = tuple[int, int, int, int]
# (w * x and w in ascending order of x, the places that they came from) -> each cut and its sums
_Cuts = Callable[[Array, Array, Array], Iterator[tuple[_Cut, Sums]]]


class Found(NamedTuple):
    """scales: float32 [groups, blocks]. indices, down: [vectors, groups, blocks]."""

    scales: Array
    indices: Array
    down: Array


def encode_iq1_s(blocks: Blocks) -> Fields:
    x = grouped(blocks.values, 32)
    weights = error_weights(blocks, x, mean_squares(blocks, times=2))
    found = _search(x, weights, _cuts_with_one_shift, negligible=1e-12)
    d, scales = odd_scales(found.scales, top=7)
    indices, top_bits = ungrouped(found.indices), as_bytes(scales + 8 * found.down[0])
    high_bits = (indices >> 8).reshape(-1, 8, 4) << np.arange(0, 12, 3)
    qh = high_bits.sum(axis=2) | top_bits.astype(np.int64) << 12
    return {"d": half(d * 1.125), "qs": pack(indices, 8), "qh": qh}


def encode_iq1_m(blocks: Blocks) -> Fields:
    x = grouped(blocks.values, 16)
    weights = error_weights(blocks, x, mean_squares(blocks, times=2))
    found = _search(x, weights, _cuts_with_two_shifts, negligible=1e-7)
    d, scales = odd_scales(found.scales, top=7)

    # Now that the group scales are integers, d is fitted once more, over the whole block.
    codes = _points(found.indices, found.down) * (2 * scales + 1)
    sums = Sums(*(row_totals(ungrouped(weights * codes * factor)) for factor in (x, codes)))
    d = np.where((sums.square > 0) & found.scales.any(axis=0), sums.scale(), d)

    nibbles_of_d = half(d * 1.1125).view(np.uint16) >> np.arange(0, 16, 4) & 15
    words = (as_bytes(scales).reshape(-1, 4, 4) << np.arange(0, 12, 3)).sum(axis=2)
    return {
        "qs": pack(ungrouped(found.indices), 8),
        "qh": pack(ungrouped((found.indices >> 8) + 8 * found.down), 4),
        "scales": words | nibbles_of_d << 12,
    }


def _search(x: Array, weights: Array, cuts: _Cuts, negligible: float) -> Found:
    scales, levels, down, was_cut = _best_cut(x, weights, cuts)
    mirrored = scales < 0
    scales, levels, down = np.abs(scales), np.where(mirrored, 2 - levels, levels), down ^ mirrored

    grid = load_grid("iq1", distances=3)
    patterns, indices = grid.patterns(as_vectors(levels, 8)), np.zeros(down.shape, np.int16)
    for meanings, shifted in zip(_LEVELS, (~down, down), strict=True):
        snapper = Snapper(
            grid, meanings, *(as_vectors(each, 8)[:, shifted] for each in (x, weights))
        )
        indices[shifted] = snapper.snap(
            patterns[shifted], np.broadcast_to(scales, down.shape)[shifted]
        )

    sums = Sums.codes_first(x, weights, _points(indices, down))
    refitted = grid.is_stray(patterns).any(axis=0) & (sums.cross > 0) & (sums.square > 0)
    scales = np.where(refitted, sums.scale(), scales)
    empty = ~was_cut | (np.abs(x).max(axis=0) < negligible)
    scales[empty], indices[:, empty] = 0, 0
    return Found(scales, indices, down & ~empty & scales.any(axis=0))


def _points(indices: Array, down: Array) -> Array:
    """What the entries stand for, with their shifts: float32 [group size, groups, blocks]."""
    levels = load_grid("iq1", distances=3).entries.take(indices, axis=1)
    return as_groups(_LEVELS[down.astype(np.uint8), levels])


def _best_cut(x: Array, weights: Array, cuts: _Cuts) -> tuple[Array, Array, Array, Array]:
    """The scale, each value's level, each vector's shift, and the groups that could be cut."""
    order = x.argsort(axis=0, kind="stable")
    ascending = (np.take_along_axis(each, order, axis=0) for each in (weights * x, weights))
    best = BestFit(np.zeros_like(x[0]), np.full_like(x[0], np.finfo(np.float32).min))
    tried, winners = [], np.full(x.shape[1:], -1)
    for number, (cut, sums) in enumerate(cuts(next(ascending), next(ascending), order)):
        winners[best.consider(sums)] = number
        tried.append(cut)

    middle, high, *down = np.array(tried).T[:, winners]
    ranks = order.argsort(axis=0)
    levels = (ranks >= middle).astype(np.uint8) + (ranks >= high)
    return best.scale, levels, np.array(down, bool).repeat(len(x) // 16, axis=0), winners >= 0


def _running(terms: Array) -> Array:
    """[size, ...] -> [size + 1, ...]: the sums of the first 0, 1, 2... terms."""
    return np.add.accumulate(np.insert(terms, 0, ZERO, axis=0), axis=0)


def _cuts_with_one_shift(wx: Array, w: Array, order: Array) -> Iterator[tuple[_Cut, Sums]]:
    running = _running(np.stack([wx, w], axis=1))
    for middle, high in combinations_with_replacement(range(len(running)), 2):
        parts = running[middle], running[high] - running[middle], running[-1] - running[high]
        for down, levels in enumerate(_LEVELS):
            first, second, third = (part * q for part, q in zip(parts, levels, strict=True))
            cross = first[0] + second[0] + third[0]
            square = first[1] * levels[0] + second[1] * levels[1] + third[1] * levels[2]
            yield (middle, high, down, down), Sums(cross, square)


def _cuts_with_two_shifts(wx: Array, w: Array, order: Array) -> Iterator[tuple[_Cut, Sums]]:
    """Each half of the group has its own sums: as if all were high, less what the rest lack."""
    halves = np.stack([order < 8, order >= 8], axis=1)
    running_wx, running_w = (_running(np.where(halves, each[:, None], ZERO)) for each in (wx, w))
    # Each is [shifts, 1, 1, 1], to go with sums that are [halves, groups, blocks].
    low_q, middle_q, high_q = _LEVELS.T[:, :, None, None, None]
    all_high = Sums(running_wx[-1] * high_q, running_w[-1] * high_q * high_q)
    for middle, high in combinations_with_replacement(range(len(running_w)), 2):
        cross = all_high.cross - (running_wx[middle] + running_wx[high])
        square = all_high.square + running_w[middle] * (low_q * low_q - middle_q * middle_q)
        square += running_w[high] * (middle_q * middle_q - high_q * high_q)
        for first, second in product(range(2), repeat=2):
            sums = Sums(cross[first, 0] + cross[second, 1], square[first, 0] + square[second, 1])
            yield (middle, high, first, second), sums


ENCODERS = {
    "iq1_m": Encoder(encode_iq1_m, "optional"),
    "iq1_s": Encoder(encode_iq1_s, "required"),
}
