"""The grids of IQ1, IQ2 and IQ3, as an encoder sees them.

Rounding each value of a vector to one of a few levels gives a *pattern*. A grid has entries for
only some patterns. A vector with any other pattern is a *stray*: it takes the entry of least
weighted error among that pattern's neighbours, which are the entries at its few smallest distances.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from qref.encoders.ggml.arithmetic import ZERO, nearest_code
from qref.formats.codebooks import codebook
from qref.numerics import Array


@dataclass(frozen=True)
class Grid:
    """entries: uint8 [size, entries], each value a level from 0 to `levels` - 1.

    neighbours: int16 [patterns, most], by distance and then by index, padded with the first.
    counts: [patterns], how many neighbours there are; 0 for a pattern that is an entry itself.
    """

    levels: int
    entries: Array
    neighbours: Array
    counts: Array

    def patterns(self, levels: Array) -> Array:
        """[size, ...] -> int16 [...]: the levels as the digits of a number, lowest first."""
        patterns = np.zeros(levels.shape[1:], np.int16)
        for level in levels.astype(np.int16)[::-1]:
            patterns = patterns * self.levels + level
        return patterns

    def is_stray(self, patterns: Array) -> Array:
        return np.asarray(self.counts.take(patterns) > 0)


@cache
def load_grid(name: str, distances: int) -> Grid:
    """The codebook `name`, with neighbours at each pattern's first few `distances`. Read-only."""
    values, ranks = np.unique(codebook(name), return_inverse=True)
    entries = np.ascontiguousarray(ranks.reshape(codebook(name).shape).T, np.uint8)
    patterns = np.indices((len(values),) * len(entries), np.int16).reshape(len(entries), -1)[::-1]
    lists = [
        found
        for some in np.array_split(patterns, 64, axis=1)
        for found in _neighbours(some, entries, distances)
    ]
    counts = np.array([len(found) if stray else 0 for found, stray in lists], np.int16)
    neighbours = np.empty((len(lists), counts.max()), np.int16)
    for row, (found, _) in zip(neighbours, lists, strict=True):
        row[:], row[: len(found)] = found[0], found
    for table in (entries, neighbours, counts):
        table.flags.writeable = False
    return Grid(len(values), entries, neighbours, counts)


def _neighbours(patterns: Array, entries: Array, distances: int) -> list[tuple[Array, bool]]:
    """For each of [size, patterns]: its entry or its neighbours, and whether it is a stray."""
    squared = np.square(patterns[:, :, None] - entries[:, None]).sum(axis=0, dtype=np.int16)
    radius = squared.min(axis=1, keepdims=True)
    strays = radius[:, 0] > 0
    for _ in range(distances - 1):
        farther = np.where(squared > radius, squared, np.iinfo(np.int16).max)
        radius[strays] = farther.min(axis=1, keepdims=True)[strays]
    near = map(np.flatnonzero, squared <= radius)
    return [
        (found[row[found].argsort(kind="stable")], stray)
        for found, row, stray in zip(near, squared, strays, strict=True)
    ]


def as_vectors(values: Array, size: int) -> Array:
    """Cut groups into vectors: [group size, ...] -> [size, vectors, ...]."""
    return np.ascontiguousarray(values.reshape(-1, size, *values.shape[1:]).swapaxes(0, 1))


def as_groups(vectors: Array) -> Array:
    """The inverse of `as_vectors`."""
    return vectors.swapaxes(0, 1).reshape(-1, *vectors.shape[2:])


def odd_level(quotients: Array, top: int) -> Array:
    """The n from 0 to `top` whose 2 * n + 1 is nearest."""
    return nearest_code(0.5 * (quotients - 1), 0, top)


def odd_scales(scales: Array, top: int) -> tuple[Array, Array]:
    """d [blocks], and n [groups, blocks] up to `top`, so that scales ≈ d * (2 * n + 1)."""
    d = (scales.max(axis=0) + ZERO) / (2 * top + 1)
    return d, odd_level(1 / d * scales, top)
