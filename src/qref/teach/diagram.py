"""Bytes as boxes that say which elements their bits feed.

The spec draws what a page's formula reads, and `qref explain` what the reference's decoder reads.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from qref.conformance.provenance.layers import Piece
from qref.formats import RowFormat
from qref.formats.parts import Part
from qref.teach.layout import as_parts, fields_of
from qref.wording import runs, span

_BIT_WIDTH = 8  # in characters
_MOST_BYTES = 12  # of a field that is drawn whole

Element: TypeAlias = tuple[int, int]  # row and column. A block is row 0
_Naming: TypeAlias = Callable[[frozenset[Element]], str]


class Read(NamedTuple):
    """`element` takes some stored bits, in a step of its arithmetic that may have a name."""

    element: Element
    piece: Piece
    step: str


class Cell(NamedTuple):
    """Neighbouring bits of a byte, and in words what they feed."""

    bits: int
    step: str
    elements: str


class Row(NamedTuple):
    """One byte, from its highest bit. A row without cells stands for bytes that are left out."""

    label: str
    cells: Sequence[Cell] = ()


_GAP = Row("...")


class _Word:
    """One stored number, and the reads of it."""

    def __init__(self, piece: Piece) -> None:
        self.part, self.index = piece.part, piece.word
        self.readers: dict[tuple[range, str], set[Element]] = defaultdict(set)

    def __str__(self) -> str:
        return str(Piece(self.part, self.index, range(self.part.word_bits)))

    def fed_by(self, bit: int) -> tuple[str, frozenset[Element]]:
        """The steps that read a bit, and the elements that they belong to."""
        reads = [(bits, step) for bits, step in self.readers if bit in bits]
        steps = ", ".join(dict.fromkeys(step for _, step in reads if step))
        return steps, frozenset().union(*(self.readers[read] for read in reads))

    def rows(self, name: _Naming) -> list[Row]:
        """One for each byte of an integer, and one for the whole of a float."""
        if np.dtype(self.part.dtype).kind not in "iu":
            elements = frozenset().union(*self.readers.values())
            return [Row(str(self), [Cell(8, self.part.dtype, name(elements))])]
        rows = []
        for low in range(0, self.part.word_bits, 8):
            alike = itertools.groupby(reversed(range(low, low + 8)), self.fed_by)
            cells = [
                Cell(len(list(bits)), step, name(elements) if elements else "none")
                for (step, elements), bits in alike
            ]
            label = f"{self} bits {low}-{low + 7}" if self.part.word_bits > 8 else str(self)
            rows.append(Row(label, cells))
        return rows


def _words(reads: Iterable[Read]) -> dict[str, list[_Word]]:
    """The words that are read, by the name of their part and in its order."""
    words: dict[tuple[str, tuple[int, ...]], _Word] = {}
    for element, piece, step in reads:
        if (key := (piece.part.name, piece.word)) not in words:
            words[key] = _Word(piece)
        words[key].readers[piece.bits, step].add(element)
    by_part = defaultdict(list)
    for name, index in sorted(words):
        by_part[name].append(words[name, index])
    return by_part


def number_diagram(reads: Iterable[Read]) -> list[str]:
    """The bits of a plain number, which is its own only element."""
    [[word]] = _words(reads).values()
    return drawn(word.rows(lambda _: ""))


def block_diagram(format: RowFormat, reads: Iterable[Read]) -> list[str]:
    """Each short field whole. Of a long one: its start, its first change of pattern and its end."""

    def name(elements: frozenset[Element]) -> str:
        return "all" if len(elements) == format.block_size else _spans(i for _, i in elements)

    rows, by_part = [], _words(reads)
    for part in as_parts(fields_of(format)):
        if not (words := by_part[part.name]):
            rows.append(Row(part.name, [Cell(8, part.dtype, "no element")]))
            continue
        chosen = _worth_drawing(words)
        for previous, j in itertools.pairwise([-1, *chosen]):
            rows += [_GAP] * (j > previous + 1) + words[j].rows(name)
        rows += [_GAP] * (chosen[-1] < len(words) - 1)
    return drawn(rows)


def _worth_drawing(words: Sequence[_Word]) -> list[int]:
    """The places of enough of a field's words to show its pattern."""
    part = words[0].part
    if part.nbytes <= _MOST_BYTES:
        return list(range(len(words)))
    if part.word_bits > 8:
        return [0, 1]
    first_fed = [min(i for each in word.readers.values() for _, i in each) for word in words]
    strides = np.diff(first_fed)
    change = np.flatnonzero(strides != strides[0])[:1].tolist()
    return sorted({0, 1, *change, *(j + 1 for j in change), len(words) - 1})


def layer_diagram(parts: Sequence[Part], shape: Sequence[int], reads: Iterable[Read]) -> list[str]:
    """The first words of each part of a small matrix. Nothing if no part can be drawn so."""

    def name(elements: frozenset[Element]) -> str:
        axes = zip("nk", map(set, zip(*elements, strict=True)), shape, strict=True)
        some = (letter + _spans(indices) for letter, indices, size in axes if len(indices) < size)
        return " ".join(some) or "all"

    rows, by_part = [], _words(reads)
    for part in parts:
        words = by_part[part.name]
        if part.example or not words or any(words[0].index):
            continue  # an index of groups or positions, or a table
        if not all(map(_is_rectangle, words[0].readers.values())):
            continue  # a table, or a trellis, whose states overlap
        is_integer = np.dtype(part.dtype).kind in "iu"
        for word in words[: max(32 // part.word_bits, 1) if is_integer else 2]:
            rows += word.rows(name)
        if part.nbytes > part.word_bits // 8:
            rows.append(_GAP)
    return drawn(rows) if rows else []


def _is_rectangle(elements: set[Element]) -> bool:
    return len({n for n, _ in elements}) * len({k for _, k in elements}) == len(elements)


def _spans(numbers: Iterable[int]) -> str:
    pieces = [span(run) for run in runs(sorted(numbers))]
    return ",".join(pieces if len(pieces) <= 5 else [*pieces[:2], "...", pieces[-1]])


def drawn(rows: Sequence[Row]) -> list[str]:
    """The rows as lines, under the numbers of the bits."""
    width = max(len(row.label) for row in rows)
    ruler = "".join(f" {bit}".center(_BIT_WIDTH) for bit in reversed(range(8)))
    lines = [f"{'bit':>{width}} {ruler}", *(f"{r.label:{width}} {_box(r.cells)}" for r in rows)]
    return [line.rstrip() for line in lines]


def _box(cells: Sequence[Cell]) -> str:
    """The names of steps go to the right of the box, if one does not fit in it."""
    if not cells:
        return ""
    widths = [_BIT_WIDTH * cell.bits - 1 for cell in cells]
    texts, margin = list(map(_caption, cells)), ""
    if any(len(text) > width for text, width in zip(texts, widths, strict=True)):
        texts = [cell.elements for cell in cells]
        steps = [step for step, _ in itertools.groupby(cell.step for cell in cells)]
        if any(steps):  # left out, a nameless step's bits would pass for its neighbour's
            margin = ", ".join(step or "the rest" for step in steps)
    return f"|{'|'.join(map(str.center, texts, widths))}| {margin}"


def _caption(cell: Cell) -> str:
    if not cell.elements:
        return cell.step or "the rest"
    return f"{cell.step} for {cell.elements}".strip()
