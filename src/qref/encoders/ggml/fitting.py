"""Least squares, which every search leans on.

For fixed codes q, the error Σ w (scale q - x)² is least at scale = Σ w x q / Σ w q². It is then
Σ w x² less the gain, (Σ w x q)² / Σ w q². So a search proposes codes and keeps those of most gain.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qref.encoders.ggml.arithmetic import ratio, total
from qref.numerics import Array


class Fit(NamedTuple):
    """x ≈ scale * codes."""

    scale: Array
    codes: Array


class Sums(NamedTuple):
    """Σ w x q and Σ w q² of each group."""

    cross: Array
    square: Array

    @classmethod
    def values_first(cls, weighted_values: Array, weights: Array, codes: Array) -> "Sums":
        """With the cross terms rounded as (w x) q."""
        return cls(total(weighted_values * codes), total(weights * codes * codes))

    @classmethod
    def codes_first(cls, values: Array, weights: Array, codes: Array) -> "Sums":
        """With the cross terms rounded as (w q) x."""
        weighted_codes = weights * codes
        return cls(total(weighted_codes * values), total(weighted_codes * codes))

    def scale(self) -> Array:
        return ratio(self.cross, self.square)


@dataclass
class BestFit:
    """The scale and the gain of the best proposal so far, for each group."""

    scale: Array
    gain: Array

    @classmethod
    def starting_at(cls, sums: Sums) -> "BestFit":
        scale = sums.scale()
        return cls(scale, scale * sums.cross)

    def consider(self, sums: Sums) -> Array:
        """Take the proposal where it gains more, and return the mask of those groups."""
        better: Array = (sums.square > 0) & (sums.cross * sums.cross > self.gain * sums.square)
        scale = sums.cross / sums.square
        self.scale = np.where(better, scale, self.scale)
        self.gain = np.where(better, scale * sums.cross, self.gain)
        return better
