"""The IQ2 and IQ3 types: signs apart, and magnitudes from a grid.

The search takes the levels for the odd numbers 1, 3, 5..., which the decoders' tables only
approximate. It tries a row of scales, snaps each vector at each, and keeps the best fit.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from qref.encoders.declaration import Blocks, Encoder, Fields, half
from qref.encoders.ggml.arithmetic import (
    NEGLIGIBLE,
    ZERO,
    error_weights,
    grouped,
    mean_squares,
    multiples,
    ungrouped,
)
from qref.encoders.ggml.fitting import BestFit, Sums
from qref.encoders.ggml.grid import as_groups, as_vectors, load_grid, odd_level, odd_scales
from qref.encoders.ggml.packing import as_bytes, pack
from qref.encoders.ggml.searches import search_unsigned
from qref.encoders.ggml.snapping import Snapper
from qref.numerics import Array


class Found(NamedTuple):
    """d: float16 [blocks, 1]. The rest are [blocks, count]: a sign byte is for 8 values."""

    d: Array
    scales: Array
    indices: Array
    signs: Array
    empty_groups: Array


@dataclass(frozen=True, kw_only=True)
class GridSearch:
    """The choices in which the five types differ."""

    grid: str
    distances: int  # how far to look for a stray's neighbours
    step: float  # the largest magnitude aims at the top level plus -steps to +steps of these
    steps: int
    even_signs: bool  # only 7 signs of 8 are stored, and the count of minuses must be even
    negligible: float
    snaps_again: Literal["strays", "groups with strays", "all"]  # once the scale is known
    fits_peak: bool = False  # the largest magnitude gives way to a fitted one
    stretch: float = 1  # of d, which ggml's authors found by experiment

    def __call__(self, x: Array, weights: Array) -> Found:
        magnitudes, negative = self._split_signs(x, weights)
        peak = magnitudes.max(axis=0)
        empty = peak < self.negligible
        if self.fits_peak:
            first_scale = search_unsigned(magnitudes, weights, top=4).scale
            peak = 3 * first_scale
            empty |= peak <= 0
        else:
            first_scale = peak / (2 * load_grid(self.grid, self.distances).levels - 1)
        scales, indices = self._search(magnitudes, weights, peak, first_scale)

        negative ^= scales < 0
        scales = np.where(empty, ZERO, np.abs(scales))
        if self.even_signs:  # these types also clear a block whose scales all vanished
            empty |= ~scales.any(axis=0)
        indices[:, empty], negative[:, empty] = 0, False
        d, codes = odd_scales(scales, top=15)
        signs = pack(ungrouped(negative), 1)
        return Found(half(d * self.stretch), as_bytes(codes), ungrouped(indices), signs, empty.T)

    def _split_signs(self, x: Array, weights: Array) -> tuple[Array, Array]:
        """Magnitudes and signs. A value that must take the wrong sign has a negative magnitude."""
        negative = x < 0
        if self.even_signs:
            cheapest = as_vectors(weights * x * x, 8).argmin(axis=0)
            odd = np.logical_xor.reduce(as_vectors(negative, 8), axis=0)
            negative ^= as_groups(odd & np.equal.outer(np.arange(8), cheapest))
        return np.where(negative, -x, x), negative

    def _search(self, x: Array, weights: Array, peak: Array, scale: Array) -> tuple[Array, Array]:
        """The scales [groups, blocks] and the entries [vectors, groups, blocks]."""
        grid = load_grid(self.grid, self.distances)
        odd_numbers = np.arange(1, 2 * grid.levels, 2, dtype=np.float32)
        vectors, root_weights = (
            as_vectors(each, len(grid.entries)) for each in (x, np.sqrt(weights))
        )
        snapper = Snapper(grid, odd_numbers, vectors, root_weights)
        points, weighted = odd_numbers.take(grid.entries), weights * x

        def patterns_at(factor: Array) -> Array:
            return grid.patterns(odd_level(factor * vectors, grid.levels - 1))

        def sums_of(indices: Array) -> Sums:
            return Sums.values_first(weighted, weights, as_groups(points.take(indices, axis=1)))

        factors = [
            aim / peak for aim in odd_numbers[-1] + multiples(self.step, -self.steps, self.steps)
        ]
        patterns = [patterns_at(factor) for factor in factors]
        proposals = snapper.snap_each(patterns, [1 / factor for factor in factors])

        best = BestFit(scale, gain=np.zeros_like(scale))
        indices = np.zeros(vectors.shape[1:], np.int16)
        strays = np.full(indices.shape, self.snaps_again != "strays")
        for pattern, proposal in zip(patterns, proposals, strict=True):
            better = best.consider(sums_of(proposal))
            indices = np.where(better, proposal, indices)
            strays = np.where(better, grid.is_stray(pattern), strays)

        again = {"strays": strays, "groups with strays": strays.any(axis=0), "all": True}
        redone = np.broadcast_to(again[self.snaps_again] & (best.scale > 0), indices.shape)
        indices = np.where(redone, snapper.snap(patterns_at(1 / best.scale), best.scale), indices)
        sums = sums_of(indices)
        return np.where(redone.any(axis=0) & (sums.square > 0), sums.scale(), best.scale), indices


_IQ2_XXS = GridSearch(
    grid="iq2_xxs", distances=2, step=0.1, steps=6, even_signs=True,
    negligible=NEGLIGIBLE, snaps_again="all", fits_peak=True,
)  # fmt: skip
_IQ2_XS = GridSearch(
    grid="iq2_xs", distances=2, step=0.1, steps=9, even_signs=True,
    negligible=NEGLIGIBLE, snaps_again="strays",
)  # fmt: skip
_IQ2_S = GridSearch(
    grid="iq2_s", distances=1, step=0.1, steps=9, even_signs=False,
    negligible=1e-8, snaps_again="strays", stretch=0.9875,
)  # fmt: skip
_IQ3_XXS = GridSearch(
    grid="iq3_xxs", distances=2, step=0.2, steps=15, even_signs=True,
    negligible=1e-8, snaps_again="strays", stretch=1.0125,
)  # fmt: skip
_IQ3_S = GridSearch(
    grid="iq3_s", distances=3, step=0.2, steps=9, even_signs=False,
    negligible=2**-149, snaps_again="groups with strays", stretch=1.033,
)  # fmt: skip


def encode_iq2_xxs(blocks: Blocks) -> Fields:
    x = grouped(blocks.values, 32)
    found = _IQ2_XXS(x, error_weights(blocks, x, mean_squares(blocks)))
    words = np.stack([pack(found.indices, 8, word=np.uint32), _signs_and_scale(found)], axis=2)
    return {"d": found.d, "qs": words.reshape(-1, 16)}


def encode_iq2_xs(blocks: Blocks) -> Fields:
    x = grouped(blocks.values, 16)
    found = _IQ2_XS(x, error_weights(blocks, x, mean_squares(blocks)))
    words = found.indices.astype(np.uint16) | found.signs.astype(np.uint16) << 9
    return {"d": found.d, "qs": words, "scales": pack(found.scales, 4)}


def encode_iq2_s(blocks: Blocks) -> Fields:
    x, floor = grouped(blocks.values, 16), mean_squares(blocks, times=2)
    weights = error_weights(blocks, x, floor)
    found = _IQ2_S(x, 0.25 * floor + weights if blocks.importance is None else weights)
    return {
        "d": found.d,
        "qs": pack(found.indices, 8),
        "signs": found.signs,
        "qh": pack(found.indices >> 8, 2),
        "scales": pack(found.scales, 4),
    }


def encode_iq3_xxs(blocks: Blocks) -> Fields:
    x = grouped(blocks.values, 32)
    found = _IQ3_XXS(x, error_weights(blocks, x, mean_squares(blocks, times=2)))
    return {"d": found.d, "qs": pack(found.indices, 8), "signs": _signs_and_scale(found)}


def encode_iq3_s(blocks: Blocks) -> Fields:
    x = grouped(blocks.values, 32)
    found = _IQ3_S(x, error_weights(blocks, x, mean_squares(blocks, times=2)))
    return {
        "d": found.d,
        "qs": _closed_up(pack(found.indices, 8), found.empty_groups),
        "signs": _closed_up(found.signs, found.empty_groups),
        "qh": pack(found.indices >> 8, 1),
        "scales": pack(found.scales, 4),
    }


def _signs_and_scale(found: Found) -> Array:
    """uint32 [blocks, 8]: for each group of 32, four times 7 signs below its scale."""
    words: Array = pack(found.signs, 7, word=np.uint32) | found.scales.astype(np.uint32) << 28
    return words


def _closed_up(field: Array, empty_groups: Array) -> Array:
    """The field with its empty groups moved to the end.

    ggml does not step over a group of zeros in IQ3_S's qs and signs, so the rest of such a block
    decodes to the wrong values. It is a fault, and it is in the bytes that ggml writes.
    """
    order = empty_groups.argsort(axis=1, kind="stable")[:, :, None]
    groups = field.reshape(*empty_groups.shape, -1)
    return np.take_along_axis(groups, order, axis=1).reshape(field.shape)


ENCODERS = {
    "iq3_s": Encoder(encode_iq3_s, "optional"),
    "iq3_xxs": Encoder(encode_iq3_xxs, "optional"),
    "iq2_s": Encoder(encode_iq2_s, "optional"),
    "iq2_xs": Encoder(encode_iq2_xs, "required"),
    "iq2_xxs": Encoder(encode_iq2_xxs, "required"),
}
