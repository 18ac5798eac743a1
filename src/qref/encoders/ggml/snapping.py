"""Choosing a grid entry for each vector: its own, or for a stray the neighbour of least error."""

from collections.abc import Sequence

import numpy as np

from qref.encoders.ggml.arithmetic import total
from qref.encoders.ggml.grid import Grid
from qref.numerics import Array

# Weighing this many values at a time keeps the work in the processor's cache.
_BATCH = 2**16


class Snapper:
    """x, weights: [size, ...]. meanings: [levels], what each stands for at a scale of 1."""

    def __init__(self, grid: Grid, meanings: Array, x: Array, weights: Array) -> None:
        self.grid, self.shape = grid, x.shape[1:]
        self.points = meanings.take(grid.entries.T)
        self.x, self.weights = (np.moveaxis(each, 0, -1).copy() for each in (x, weights))

    def snap(self, patterns: Array, scales: Array) -> Array:
        """The entry for each of the patterns [...], at scales that broadcast to them."""
        return self._weigh(patterns, scales, np.ones(self.shape, bool), np.zeros_like(scales))[0]

    def snap_each(self, patterns: Sequence[Array], scales: Sequence[Array]) -> list[Array]:
        """`snap` for a row of falling scales, the first at most twice the last.

        This only saves time. Two entries' errors differ by the scale times a linear function of
        it. So if a vector has one pattern and one clear winner at two scales, it has that winner
        between them too. Clear means by far more than rounding and underflow could account for.
        """
        farthest = scales[0][..., None] * self.points.max() + np.abs(self.x)
        margins = total(np.moveaxis(self.weights * farthest**2, -1, 0)) * 2**-16 + 2**-100
        last, everywhere = len(scales) - 1, np.ones(self.shape, bool)
        found = {n: self._weigh(patterns[n], scales[n], everywhere, margins) for n in (0, last)}
        gaps = [(0, last)]
        while gaps:
            low, high = gaps.pop()
            if (n := (low + high) // 2) > low:
                (winners, clear), (other_winners, other_clear) = found[low], found[high]
                known = clear & other_clear & (winners == other_winners)
                known &= (patterns[low] == patterns[n]) & (patterns[n] == patterns[high])
                entries, clear = self._weigh(patterns[n], scales[n], ~known, margins)
                found[n] = np.where(known, winners, entries), known | clear
                gaps += [(low, n), (n, high)]
        return [found[n][0] for n in range(len(scales))]

    def _weigh(
        self, patterns: Array, scales: Array, wanted: Array, margins: Array
    ) -> tuple[Array, Array]:
        """The entries of the `wanted` vectors, and where no other came within their margins."""
        size = self.points.shape[1]
        x, weights = self.x.reshape(-1, size), self.weights.reshape(-1, size)
        patterns, scales, margins = (
            np.broadcast_to(each, self.shape).ravel() for each in (patterns, scales, margins)
        )
        counts = self.grid.counts.take(patterns) * wanted.ravel()
        entries, clear = self.grid.neighbours[:, 0].take(patterns), np.ones(len(counts), bool)

        # Lists differ a hundredfold in length, so those of about one length are weighed together.
        queue = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts > 1)]
        while len(queue):
            length = int(counts[queue[0]])
            some, queue = queue[: _BATCH // size // length], queue[_BATCH // size // length :]
            candidates = self.grid.neighbours[patterns.take(some), :length].T.copy()
            misses = self.points.take(candidates, axis=0)  # [candidates, vectors, size]
            misses *= scales.take(some).repeat(size).reshape(-1, size)
            misses -= x.take(some, axis=0)
            misses *= weights.take(some, axis=0) * misses
            errors = total(misses.transpose(2, 0, 1))
            best = errors.argmin(axis=0), np.arange(len(some))
            beaten = errors > errors[best] + margins.take(some)
            entries[some] = winners = candidates[best]
            clear[some] = (beaten | (candidates == winners)).all(axis=0)
        return entries.reshape(self.shape), clear.reshape(self.shape)
