"""Bytes as boxes that say which elements their bits feed, as the page's formula reads them."""

import ast
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qref.formats import LayerFormat, PlainFormat, RowFormat
from qref.formats.caches import GROUP, planes
from qref.numerics import FLOAT32
from qref.teach.pages.formula import Formula, Scope, Watcher, Word
from qref.teach.pages.markdown import fenced
from qref.teach.pages.samples import sample_block, sample_layer
from qref.wording import runs, span

_BIT_WIDTH = 8  # in characters
_MOST_BYTES = 12  # of a field that is drawn whole
_LAYER_SHAPE = (8, 64)
_GAP = ("...", "")

_Row = tuple[str, str]  # a label and a box


class _Readers(Watcher):
    """For each run of a word's bits: the step that reads it, and for which elements."""

    def __init__(self) -> None:
        self.element: Any = None
        self.step = ""
        self.steps: dict[tuple[Word, range], str] = {}
        self.elements: dict[Word, dict[range, set[Any]]] = defaultdict(lambda: defaultdict(set))

    def before(self, step: ast.Assign, scope: Scope) -> None:
        self.step = getattr(step.targets[0], "id", "")

    def after(self, step: ast.Assign, scope: Scope) -> None:
        self.step = ""

    def read(self, word: Word, bits: range) -> None:
        self.elements[word][bits].add(self.element)
        self.steps[word, bits] = "" if self.step == "value" else self.step

    def rows(self, word: Word, size: int, name: Callable[[set[Any]], str]) -> list[_Row]:
        """One for each of the word's `size` bytes. A bit belongs to the narrowest read of it."""
        reads, rows = sorted(self.elements[word], key=len), []
        for byte in range(size):
            places = range(8 * byte + 7, 8 * byte - 1, -1)
            owners = (next((bits for bits in reads if bit in bits), None) for bit in places)
            cells = [
                (len(list(run)), self.steps[word, bits], name(self.elements[word][bits]))
                if bits
                else (len(list(run)), "", "none")
                for bits, run in itertools.groupby(owners)
            ]
            label = f"{word} bits {places[-1]}-{places[0]}" if size > 1 else str(word)
            rows.append((label, _box(cells)))
        return rows

    def whole(self, word: Word, dtype: str, name: Callable[[set[Any]], str]) -> _Row:
        """A float, which is never taken apart."""
        elements = set().union(*self.elements[word].values())
        return str(word), _box([(8, dtype, name(elements) if elements else "no element")])

    def least(self, word: Word) -> int:
        """The first element that the word's narrowest read feeds."""
        reads = self.elements[word]
        return int(min(reads[min(reads, key=len)])) if reads else 0


def block_diagram(formula: Formula) -> str:
    """Each short field whole. Of a long one: its start, its first change of pattern and its end."""
    format, readers = formula.format, _Readers()
    assert isinstance(format, RowFormat)
    run = formula.of_block(sample_block(format), readers)
    for i in range(format.block_size):
        readers.element = i
        run(i=i)
    if isinstance(format, PlainFormat):
        return _drawn(readers.rows(Word("x", ()), format.block_bytes, lambda _: ""))

    def name(elements: set[int]) -> str:
        return "all" if len(elements) == format.block_size else _spans(elements)

    rows = []
    for field in format.header + format.fields:
        dtype = np.dtype(field.type)
        words = [Word(field.name, (j,) * (field.count > 1)) for j in range(field.count)]
        if dtype.kind == "f" or not any(readers.elements[word] for word in words):
            rows.append(readers.whole(Word(field.name, ()), field.type, name))
            continue
        chosen = _telling([readers.least(word) for word in words], dtype.itemsize)
        for previous, j in itertools.pairwise([-1, *chosen]):
            rows += [_GAP] * (j > previous + 1) + readers.rows(words[j], dtype.itemsize, name)
        rows += [_GAP] * (chosen[-1] < field.count - 1)
    return f"Which elements each byte feeds, and as what:\n\n{_drawn(rows)}"


def _telling(firsts: Sequence[int], word_bytes: int) -> list[int]:
    """Which words to draw, from the first element that each feeds."""
    if len(firsts) * word_bytes <= _MOST_BYTES:
        return list(range(len(firsts)))
    if word_bytes > 1:
        return [0, 1]
    steps = np.diff(firsts)
    changes = np.flatnonzero(steps != steps[0])[:1].tolist()
    return sorted({0, 1, *changes, *(j + 1 for j in changes), len(firsts) - 1})


def layer_diagram(formula: Formula) -> str:
    """The first words of each part of a small matrix."""
    format, readers = formula.format, _Readers()
    assert isinstance(format, LayerFormat)
    w = sample_layer(format, _LAYER_SHAPE, shuffled=False)
    run = formula.of_layer(w, FLOAT32, readers)
    for n, k in np.ndindex(w.shape):
        readers.element = n, k
        run(n=n, k=k)

    def name(elements: set[tuple[int, int]]) -> str:
        outputs, inputs = map(set, zip(*elements, strict=True))
        axes = zip("nk", (outputs, inputs), w.shape, strict=True)
        return " ".join(a + _spans(each) for a, each, size in axes if len(each) < size) or "all"

    rows = []
    for part in format.parts(*w.shape):
        words = sorted(word for word in readers.elements if word.name == part.name)
        if part.example or not words or any(words[0].at):
            continue  # an index of groups or positions, or a table
        if not all(map(_is_rectangle, readers.elements[words[0]].values())):
            continue  # a table, or a trellis, whose states overlap
        if np.dtype(part.dtype).kind in "iu":
            size = part.word_bits // 8
            for word in words[: max(4 // size, 1)]:
                rows += readers.rows(word, size, name)
        else:
            rows += [readers.whole(word, part.dtype, name) for word in words[:2]]
        rows += [_GAP] * (w.parts[part.name].size > 1)
    return (
        f"The first words of `{format}` with N = {w.shape[0]} and K = {w.shape[1]}, and the "
        f"outputs (n) and inputs (k) that they feed:\n\n{_drawn(rows)}"
        if rows
        else ""
    )


def planes_diagram(bits: int) -> str:
    """The first byte of each word in a block of ExLlamaV3's cache."""
    rows: list[_Row] = []
    top = bits
    for width in planes(bits):
        step = f"bit{'s' * (width > 1)} {span(range(top - width, top))}"
        for elements in np.arange(GROUP).reshape(width, -1):
            cells = [(width, step, str(i)) for i in elements[: 8 // width][::-1]]
            rows.append((f"codes[{len(rows)}] bits 0-7", _box(cells)))
        top -= width
    return (
        f"The low byte of each word in a block of `kv.exl3_q{bits}`, and which bits of which codes "
        f"it holds:\n\n{_drawn(rows)}"
    )


def _is_rectangle(elements: set[tuple[int, int]]) -> bool:
    return len({n for n, _ in elements}) * len({k for _, k in elements}) == len(elements)


def _spans(numbers: set[int]) -> str:
    pieces = [span(run) for run in runs(sorted(numbers))]
    return ",".join(pieces if len(pieces) <= 5 else [*pieces[:2], "...", pieces[-1]])


def _caption(step: str, elements: str) -> str:
    if not elements:  # a plain number is its own only element
        return step or "the rest"
    return f"{step} for {elements}".strip()


def _box(cells: Sequence[tuple[int, str, str]]) -> str:
    """Cells of (bits, step, elements). Steps that do not fit in the box go to its right."""
    widths = [_BIT_WIDTH * bits - 1 for bits, _, _ in cells]
    texts = [_caption(step, elements) for _, step, elements in cells]
    margin = ""
    if any(len(text) > width for text, width in zip(texts, widths, strict=True)):
        texts = [elements for _, _, elements in cells]
        margin = ", ".join(step for step, _ in itertools.groupby(c[1] for c in cells) if step)
    inside = "|".join(text.center(width) for text, width in zip(texts, widths, strict=True))
    return f"|{inside}| {margin}".rstrip()


def _drawn(rows: Sequence[_Row]) -> str:
    width = max(len(label) for label, _ in rows)
    ruler = "".join(f" {bit}".center(_BIT_WIDTH) for bit in range(7, -1, -1))
    lines = [f"{'bit':>{width}} {ruler}", *(f"{label:{width}} {box}" for label, box in rows)]
    return fenced(lines)
