"""Some rows and columns of a layer. Its decoder's reads show which bits an element takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from qref.conformance.generator import Generator
from qref.conformance.inputs.layer_weights import holding, ordinary
from qref.conformance.provenance.layers import Piece, feeding_pieces
from qref.formats import QTensor
from qref.formats.layers import Layer
from qref.formats.parts import Index
from qref.formats.tensor import layer_of
from qref.numerics import FLOAT32, Array, bits_of, cast
from qref.teach.decoder_trace.recording import (
    Operation,
    Place,
    Recording,
    identities,
    joined,
    varies,
    watched,
)
from qref.teach.decoder_trace.specimen import PROBES, Source, Specimen, fitted, held, is_whole
from qref.wording import runs

_POOL = 4099  # a probe's part repeats this many random words. A prime, so that no rows line up
_SWAPS = 6  # a random code may be swapped for itself, but seldom this many times


@dataclass(frozen=True, eq=False)
class _WatchedLayer(Layer):
    log: list[Operation] = field(default_factory=list)

    def read(self, holds: str, *index: Any) -> Array:
        return watched(super().read(holds, *map(np.asarray, index)), self.log)

    def read_bits(self, holds: str, start: Index, width: Any) -> Array:
        return watched(super().read_bits(holds, start, width), self.log)


class LayerSpecimen(Specimen):
    """`rows`, which lie in one matrix, by `columns`."""

    def __init__(self, w: QTensor, rows: range, columns: range) -> None:
        matrix, first = divmod(rows.start, w.shape[-2])
        self._tensor, self._layer = w, layer_of(w, matrix)
        self._window = np.ix_(first + np.arange(len(rows)), np.array(columns))
        self.where = f"a matrix of {w.shape[-2]} outputs by {w.width} inputs"
        self.positions = [(row, column) for row in rows for column in columns]
        self.parts, self.stored = list(self._layer.declared.values()), self._layer.parts
        # An index, such as a permutation, stays as it is: not every value of it is valid.
        generator = Generator("probes")
        self._pools = {
            part.name: ordinary(replace(part, shape=(PROBES, _POOL)), generator)
            for part in self.parts
            if not part.example
        }
        self._varied = [part for part in self.parts if part.name in self._pools]
        probes = [self._probe(dict.fromkeys(self._pools, run)) for run in range(PROBES)]
        self.recording = joined([self._record(self.stored), *probes])
        self._swapped = cache(self._with_part_swapped)
        self._flipped = cache(self._with_bits_flipped)
        self._read = cache(self._pieces_read)

    def read_for(self, element: int) -> list[Piece]:
        return [] if self._layer.format.rotates else self._read(element)

    def sources(self, numbers: Sequence[tuple[int, Place]]) -> list[Source]:
        return [self._source(element, place) for element, place in numbers]

    def _source(self, element: int, place: Place) -> Source:
        """A weighted sum of bits of one part, or else the bits of each part that moves it."""
        read, number = self._read(element), self.recording.at(place)
        for part in self._varied:
            pieces = [piece for piece in read if piece.part.name == part.name]
            for some in [pieces, *([piece] for piece in pieces if len(pieces) > 1)]:
                if source := fitted(some, [self._in_every_run(piece) for piece in some], number):
                    return source
        moving = [name for name in self._pools if varies(self._swapped(name).at(place))]
        if self._layer.format.rotates:
            return Source([], whole_parts=moving)
        pieces = [piece for piece in read if piece.part.name in moving]
        if len(moving) == 1 and len(pieces) > 1 and all(map(is_whole, pieces)):
            # The decoder cuts a window out of neighbouring words for itself.
            pieces = [some for piece in pieces for some in self._feeding(piece, place)]
        return Source(pieces)

    def _feeding(self, piece: Piece, place: Place) -> list[Piece]:
        """The bits of a word whose flipping changes the number at `place` in either of two runs."""
        changed = np.zeros(piece.part.word_bits, bool)
        for run in (0, 1):
            before, *after = identities(
                self._flipped(piece.part.name, piece.word, run).at(place)[None]
            )
            changed |= np.array(after, object) != np.array([before], object)
        return [piece._replace(bits=run) for run in runs(np.flatnonzero(changed).tolist())]

    def _with_bits_flipped(self, name: str, word: tuple[int, ...], run: int) -> Recording:
        """A probe as it is, and then with each bit of one word flipped."""
        parts = self._filled(dict.fromkeys(self._pools, run))
        words, recordings = bits_of(parts[name]), [self._record(parts)]
        for bit in range(8 * words.itemsize):
            words[word] ^= 1 << bit
            recordings.append(self._record(parts))
            words[word] ^= 1 << bit
        return joined(recordings)

    def _pieces_read(self, element: int) -> list[Piece]:
        row, column = self.positions[element]
        if not self._layer.format.rotates:
            return feeding_pieces(self._tensor, row, column)
        # The decoder reads whole tiles. What may be the element's own is its channels' numbers.
        pieces = []
        for part in (part for part in self._varied if len(part.shape) == 1):
            width = part.bits or part.word_bits
            for channel in {row % self._layer.shape[0], column}:
                word, low = divmod(channel * width, part.word_bits)
                if word < part.shape[0]:
                    pieces.append(Piece(part, (word,), range(low, low + width)))
        return pieces

    def _in_every_run(self, piece: Piece) -> Array:
        word = np.ravel_multi_index(piece.word, piece.part.shape) if piece.word else 0
        own = np.asarray(self.stored[piece.part.name][piece.word])[None]
        return held(piece, np.concatenate([own, self._pools[piece.part.name][:, word % _POOL]]))

    def _with_part_swapped(self, name: str) -> Recording:
        """The first probe, with one part taken from each of the first few."""
        first = dict.fromkeys(self._pools, 0)
        return joined([self._probe(first | {name: run}) for run in range(_SWAPS)])

    def _probe(self, pool_of: Mapping[str, int]) -> Recording:
        return self._record(self._filled(pool_of))

    def _filled(self, pool_of: Mapping[str, int]) -> dict[str, Array]:
        """The parts of a probe. `pool_of` says which of its random pools fills each."""
        pools = {name: pools[pool_of[name]] for name, pools in self._pools.items()}
        return {**self.stored, **{p.name: holding(p, pools[p.name]) for p in self._varied}}

    @np.errstate(all="ignore")
    def _record(self, parts: Mapping[str, Array]) -> Recording:
        format, (n, k) = self._layer.format, self._window
        layer, named = _WatchedLayer(format, self._layer.shape, parts), {}
        if not format.rotates:
            # Looking up in a table gives an array that is not watched, so watch the terms afresh.
            terms = format.decode(layer, n, k)
            named = {"code": terms.codes, "zero": terms.zeros, "scale": terms.scales}
            named["offset"] = terms.offsets
            replace(terms, scales=watched(cast(terms.scales, FLOAT32), layer.log)).values(FLOAT32)
        values = cast(np.asarray(format.values(layer, n, k, FLOAT32)), FLOAT32)
        operations = [
            Operation(
                symbol, tuple(each.reshape(1, -1) for each in operands), result.reshape(1, -1)
            )
            for symbol, operands, result in layer.log
        ]
        flat = {name: np.reshape(term, (1, -1)) for name, term in named.items() if term is not None}
        return Recording(operations, values.reshape(1, -1), flat)
