"""A few values of a tensor under study, and the stored bits that their numbers come from."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qref.conformance.provenance.layers import Piece
from qref.formats.parts import Part
from qref.numerics import Array, bits_of
from qref.teach.decoder_trace.recording import Place, Recording, identities

PROBES = 20  # runs on random bytes, beside the one on the real bytes
_MOST_FITTED = PROBES // 4  # with more unknowns, a sum could fit every run by chance
_FINEST_WEIGHT = 2**-10  # a fitted weight is a multiple of this


class Source(NamedTuple):
    """Where a number comes from: `constant` plus the pieces times `weights`, if it is that simple.

    `whole_parts` names the arrays of which it takes too many bits to list.
    """

    pieces: Sequence[Piece]
    weights: Sequence[float] | None = None
    constant: float = 0
    whole_parts: Sequence[str] = ()


class Specimen(ABC):
    """Element i of `recording` is the tensor's row and column `positions[i]`.

    `stored` has the real bytes of each of `parts`. `where` says in words where they lie.
    """

    recording: Recording
    positions: list[tuple[int, int]]
    parts: Sequence[Part]
    stored: Mapping[str, Array]
    where: str

    @abstractmethod
    def sources(self, numbers: Sequence[tuple[int, Place]]) -> list[Source]:
        """Where each number comes from. No recorded operation made them, so they are stored.

        A number is given as the element that needs it, and its place in `recording`.
        """

    def read_for(self, element: int) -> list[Piece]:
        """What the decoder reads, which includes any index that only says where to look."""
        return []

    def contents(self, piece: Piece) -> Array:
        return held(piece, np.asarray(self.stored[piece.part.name][piece.word]))


def is_whole(piece: Piece) -> bool:
    return len(piece.bits) == piece.part.word_bits and not piece.part.bits


def held(piece: Piece, words: Array) -> Array:
    """What a piece holds in each of `words`: the word in its own type, or some bits, unsigned."""
    if is_whole(piece):
        return words
    return np.asarray(bits_of(words) >> piece.bits.start & 2 ** len(piece.bits) - 1)


def fitted(pieces: Sequence[Piece], contents: Sequence[Array], number: Array) -> Source | None:
    """`number` as a weighted sum of the pieces' `contents`, if it is exactly that in every run."""
    if len(pieces) == 1 and identities(contents[0]) == identities(number):
        return Source(pieces, [1])
    if not 0 < len(pieces) <= _MOST_FITTED or any(each.dtype.kind not in "iu" for each in contents):
        return None
    known = np.stack([*contents, np.ones(len(number))], axis=1, dtype=np.float64)
    wanted = number.astype(np.float64)
    if not np.isfinite(wanted).all():
        return None
    weights = np.round(np.linalg.lstsq(known, wanted)[0] / _FINEST_WEIGHT) * _FINEST_WEIGHT
    if not (np.array_equal(known @ weights, wanted) and weights[:-1].all()):
        return None
    order = np.argsort(np.abs(weights[:-1]), kind="stable")
    return Source([pieces[i] for i in order], weights[order].tolist(), float(weights[-1]))
