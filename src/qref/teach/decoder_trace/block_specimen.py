"""One block of a GGUF or cache format. Flipping each bit in turn shows which numbers it feeds."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from qref.conformance.generator import Generator
from qref.conformance.inputs import numbers
from qref.conformance.inputs.row_weights import ordinary_blocks
from qref.conformance.provenance.layers import Piece
from qref.formats import BlockFormat, CacheFormat, QTensor, RowFormat
from qref.formats.selection import select
from qref.numerics import Array, bits_of
from qref.teach.decoder_trace.recording import Operation, Place, Recording, watched
from qref.teach.decoder_trace.specimen import PROBES, Source, Specimen, fitted, held
from qref.teach.layout import as_parts, fields_of
from qref.wording import runs, span

_BATCH = 1024  # blocks decoded at once
# A second look at the bits that seemed to do nothing decodes about this many more blocks.
_CLOSE_FLIPS = 2**14
_FEWEST_CLOSE_PROBES = 128


def _random_blocks(format: RowFormat | CacheFormat, generator: Generator, count: int) -> Array:
    if isinstance(format, RowFormat):
        return ordinary_blocks(format, generator, count)
    fields = []
    for field in fields_of(format):
        dtype = np.dtype(field.type)
        if dtype.kind == "f" and dtype.itemsize > 1:
            fields.append(numbers.ordinary(generator, dtype, count, field.count).view(np.uint8))
        else:
            fields.append(generator.bytes(count, field.count * dtype.itemsize))
    return np.hstack(fields)


def _parsed(format: RowFormat | CacheFormat, blocks: Array) -> Array:
    """uint8 [blocks, bytes] -> records [blocks]."""
    record = np.dtype([(field.name, field.type, (field.count,)) for field in fields_of(format)])
    return np.ascontiguousarray(blocks).view(record)[:, 0]


@np.errstate(all="ignore")
def _record(format: RowFormat | CacheFormat, blocks: Array) -> Recording:
    """A run for each of `blocks`."""
    log: list[Operation] = []
    records, terms = watched(_parsed(format, blocks), log), {}
    if isinstance(format, BlockFormat):
        decoded = format.decode(records)
        values = decoded.values()
        named = {"code": decoded.codes, "step": decoded.scales, "offset": decoded.offsets}
        terms = {name: np.asarray(term) for name, term in named.items() if term is not None}
    elif isinstance(format, CacheFormat):
        values = format.decode({field.name: records[field.name] for field in fields_of(format)})
    else:
        values = format.values(blocks)
    operations = [each if len(each.result) == len(blocks) else _transposed(each) for each in log]
    return Recording(operations, np.asarray(values), terms)


def _transposed(operation: Operation) -> Operation:
    """For a decoder that works with its blocks along the last axis."""
    symbol, operands, result = operation
    return Operation(symbol, tuple(each.T for each in operands), result.T)


class BlockSpecimen(Specimen):
    """The block that holds `column` of `row`. No other byte of the tensor is read."""

    def __init__(self, w: QTensor, row: int, column: int) -> None:
        assert isinstance(w.format, RowFormat | CacheFormat)
        self.format = format = w.format
        which = column // format.block_size
        columns = range(which * format.block_size, (which + 1) * format.block_size)
        parts = select(w, slice(row, row + 1), slice(columns.start, columns.stop)).parts
        self.where = f"block {which} of row {row}"
        if isinstance(format, RowFormat):
            block, start = parts["data"].tobytes(), format.row_bytes(columns.start)
            self.where += f", bytes {span(range(start, start + format.block_bytes))} of that row"
        else:
            block = b"".join(parts[field.name].tobytes() for field in fields_of(format))
        probes = _random_blocks(format, Generator("probes"), PROBES)
        self._blocks = np.vstack([np.frombuffer(block, np.uint8), probes])
        self._records = _parsed(format, self._blocks)
        self.positions = [(row, each) for each in columns]
        self.recording = _record(format, self._blocks)
        self.parts = as_parts(fields_of(format))
        self.stored = {p.name: self._records[p.name][0].reshape(p.shape) for p in self.parts}

    def sources(self, numbers: Sequence[tuple[int, Place]]) -> list[Source]:
        places = list(dict.fromkeys(place for _, place in numbers))
        feeds = self._feeding(np.arange(8 * self._blocks.shape[1]), self._blocks, places)
        found = {}
        for place, bits in zip(places, feeds.T, strict=True):
            pieces = self._pieces(bits)
            contents = [held(p, self._records[p.part.name][:, sum(p.word)]) for p in pieces]
            if source := fitted(pieces, contents, self.recording.at(place)):
                found[place] = source
        if rest := [index for index, place in enumerate(places) if place not in found]:
            decoded = [places[index] for index in rest]
            closer = self._looked_at_closely(feeds[:, rest], decoded)
            found |= {
                p: Source(self._pieces(bits)) for p, bits in zip(decoded, closer.T, strict=True)
            }
        return [found[place] for _, place in numbers]

    def _feeding(self, bits: Array, blocks: Array, places: Sequence[Place]) -> Array:
        """bool [bits in a block, places]: whether flipping one of `bits` moves it in any block."""
        size = blocks.shape[1]
        flips = np.zeros((1 + len(bits), size), np.uint8)
        flips[1 + np.arange(len(bits)), bits // 8] = 1 << bits % 8
        feeds = np.zeros((8 * size, len(places)), bool)
        batches = min(len(blocks), 1 + len(blocks) * len(flips) // _BATCH)
        for some in np.array_split(blocks, batches):
            found = self._numbers((flips[:, None] ^ some).reshape(-1, size), places)
            found = found.reshape(len(flips), len(some), -1)
            feeds[bits] |= (found[1:] != found[0]).any(axis=1)
        return feeds

    def _looked_at_closely(self, feeds: Array, places: Sequence[Place]) -> Array:
        """`feeds`, with the bits that a few probes miss.

        A table's entry or a base-3 digit changes with some bits of its bytes only in rare blocks.
        """
        size = self._blocks.shape[1]
        touched = feeds.reshape(size, 8, -1).any(axis=1).repeat(8, axis=0)
        is_of_one_byte = touched.sum(axis=0) == 8
        # One byte can be tried with every value, and the rest only with many more probes.
        every = np.arange(256, dtype=np.uint8)
        found = self._numbers(every[:, None].repeat(size, axis=1), places)
        moves = np.stack([(found != found[every ^ 1 << bit]).any(axis=0) for bit in range(8)])
        feeds = feeds | touched & is_of_one_byte & np.tile(moves, (size, 1))
        doubtful = np.flatnonzero((touched & ~feeds & ~is_of_one_byte).any(axis=1))
        if len(doubtful):
            count = max(_CLOSE_FLIPS // (1 + len(doubtful)), _FEWEST_CLOSE_PROBES)
            probes = _random_blocks(self.format, Generator("more probes"), count)
            feeds |= self._feeding(doubtful, probes, places)
        return np.asarray(feeds)

    def _numbers(self, blocks: Array, places: Sequence[Place]) -> Array:
        """The bit patterns at `places`: [blocks, places]."""
        recording, by_array = _record(self.format, blocks), defaultdict(list)
        for index, place in enumerate(places):
            by_array[place.operation, place.operand].append(index)
        found = np.empty((len(blocks), len(places)), np.uint64)
        for (operation, operand), indices in by_array.items():
            columns: Any = np.array([places[index].column for index in indices])
            found[:, indices] = bits_of(recording.at(Place(operation, operand, columns)))
        return found

    def _pieces(self, chosen: Array) -> list[Piece]:
        """bool [bits in a block] -> the chosen ones, as runs within words."""
        pieces, start, bits = [], 0, np.flatnonzero(chosen)
        for part in self.parts:
            inside = bits[(start <= bits) & (bits < start + 8 * part.nbytes)] - start
            words, offsets = np.divmod(inside, part.word_bits)
            for word in dict.fromkeys(words.tolist()):
                index = (word,) * len(part.shape)
                pieces += [Piece(part, index, run) for run in runs(offsets[words == word].tolist())]
            start += 8 * part.nbytes
        return pieces
