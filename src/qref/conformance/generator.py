"""Test data from integer arithmetic alone, so that a case has the same bytes everywhere, always.

NumPy does not promise that its random streams stay as they are.
"""

import hashlib
import math

import numpy as np

from qref.numerics import Array

_SLICE = 2**13  # words at a time, which stay in the cache


class Generator:
    """SplitMix64, seeded by the SHA-256 of a name. Word n is a hash of the seed and of n."""

    def __init__(self, name: str) -> None:
        self._seed = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "little")
        self._drawn = 0

    def words(self, *shape: int) -> Array:
        """The next uint64 words."""
        first, self._drawn = self._drawn + 1, self._drawn + math.prod(shape)
        words = np.arange(first, self._drawn + 1, dtype=np.uint64)
        for start in range(0, len(words), _SLICE):
            words[start : start + _SLICE] = self._hashed(words[start : start + _SLICE])
        return words.reshape(shape)

    def _hashed(self, counts: Array) -> Array:
        words = counts * np.uint64(0x9E37_79B9_7F4A_7C15) + np.uint64(self._seed)
        words = (words ^ words >> 30) * np.uint64(0xBF58_476D_1CE4_E5B9)
        words = (words ^ words >> 27) * np.uint64(0x94D0_49BB_1331_11EB)
        return np.asarray(words ^ words >> 31)

    def bytes(self, *shape: int) -> Array:
        """uint8, eight to a word, lowest first."""
        count = math.prod(shape)
        return self.words((count + 7) // 8).view(np.uint8)[:count].reshape(shape)

    def integers(self, low: int, high: int, *shape: int) -> Array:
        """int64, from `low` up to but not including `high`."""
        words, span = self.words(*shape), np.uint64(high - low)
        words -= words // span * span  # the remainder, for which NumPy has no fast loop
        return np.asarray(words.view(np.int64) + low)

    def signs(self, *shape: int) -> Array:
        """int64, each -1 or 1."""
        return np.asarray(2 * self.integers(0, 2, *shape) - 1)

    def permutations(self, *shape: int) -> Array:
        """int64 in which each line along the first axis holds 0, 1, 2... in some order."""
        return np.argsort(self.words(*shape), axis=0, kind="stable")
