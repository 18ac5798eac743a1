"""The diagram under "Layout" on a format's page: the bits that the page's formula reads."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from qref.conformance.provenance.layers import Piece
from qref.formats import LayerFormat, PlainFormat, RowFormat
from qref.numerics import FLOAT32
from qref.teach import diagram
from qref.teach.diagram import Element, Read
from qref.teach.pages.formula import Formula, Scope, Watcher
from qref.teach.pages.markdown import fenced
from qref.teach.samples import sample_block, sample_layer
from qref.wording import runs

_LAYER_SHAPE = (8, 64)


class _Reads(Watcher):
    """Notes each read of stored bits, with the name that its line assigns to."""

    def __init__(self) -> None:
        self._step = ""
        self._seen: list[tuple[Piece, str]] = []

    def before(self, step: ast.Assign, scope: Scope) -> None:
        name = getattr(step.targets[0], "id", "")
        self._step = "" if name == "value" else name

    def after(self, step: ast.Assign, scope: Scope) -> None:
        self._step = ""

    def read(self, piece: Piece) -> None:
        self._seen.append((piece, self._step))

    def of(self, run: Callable[[int, int], Any], elements: Iterable[Element]) -> list[Read]:
        """`bits(qs[0], 4, 4)` reads a byte and then cuts out a nibble, which is all that it takes.

        The wider read counts only for bits that no element cuts out, such as those below a sign.
        """
        taken: list[Read] = []
        wider: list[Read] = []
        for element in elements:
            self._seen = []
            run(*element)
            for piece, step in self._seen:
                is_cut = any(_is_cut_from(other, piece) for other, _ in self._seen)
                (wider if is_cut else taken).append(Read(element, piece, step))
        taken_bits = defaultdict[tuple[str, tuple[int, ...]], set[int]](set)
        for _, piece, _ in taken:
            taken_bits[piece.part.name, piece.word].update(piece.bits)
        for element, piece, _ in wider:
            left = sorted(set(piece.bits) - taken_bits[piece.part.name, piece.word])
            taken += [Read(element, piece._replace(bits=bits), "") for bits in runs(left)]
        return taken


def _is_cut_from(inner: Piece, outer: Piece) -> bool:
    if inner.part is not outer.part or inner.word != outer.word or inner.bits == outer.bits:
        return False
    return inner.bits[0] in outer.bits and inner.bits[-1] in outer.bits


def block_reads(formula: Formula) -> list[Read]:
    """Those of every element of a block."""
    format, reads = formula.format, _Reads()
    assert isinstance(format, RowFormat)
    run = formula.of_block(sample_block(format), reads)
    return reads.of(lambda _, i: run(i=i), ((0, i) for i in range(format.block_size)))


def block_diagram(formula: Formula) -> str:
    assert isinstance(formula.format, RowFormat)
    if isinstance(formula.format, PlainFormat):
        return fenced(diagram.number_diagram(block_reads(formula)))
    lines = diagram.block_diagram(formula.format, block_reads(formula))
    return f"Which elements each byte feeds, and as what:\n\n{fenced(lines)}"


def layer_diagram(formula: Formula) -> str:
    """Empty for a family that has nothing but tables and indices."""
    format, reads = formula.format, _Reads()
    assert isinstance(format, LayerFormat)
    w = sample_layer(format, _LAYER_SHAPE, shuffled=False)
    run = formula.of_layer(w, FLOAT32, reads)
    elements = ((n, k) for n, k in np.ndindex(w.shape))
    every = reads.of(lambda n, k: run(n=n, k=k), elements)
    if not (lines := diagram.layer_diagram(format.parts(*w.shape), w.shape, every)):
        return ""
    return (
        f"The first words of `{format}` with N = {w.shape[0]} and K = {w.shape[1]}, and the "
        f"outputs (n) and inputs (k) that they feed:\n\n{fenced(lines)}"
    )
