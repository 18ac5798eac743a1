"""Which stored bits feed an element of a layer, found by watching its decoder read them.

Flipping the bits of those words under a wrong kernel shows which it reads instead.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from qref.conformance.case import Remark
from qref.conformance.kernels.calling import KernelFault
from qref.conformance.wording import aligned, bits_in, misread, with_bits
from qref.errors import UnsupportedError
from qref.formats import QTensor
from qref.formats.layers import Layer
from qref.formats.parts import Index, Part
from qref.formats.tensor import layer_of
from qref.numerics import FLOAT32, Array, bits_of
from qref.ops.dequantize import dequantize
from qref.wording import runs

# An element of a rotated weight is made from thousands of numbers, which nobody wants listed.
_MOST_NUMBERS = 16


class Piece(NamedTuple):
    """Some bits of one stored word."""

    part: Part
    word: tuple[int, ...]
    bits: range

    def __str__(self) -> str:
        name = self.part.name + (str(list(self.word)) if self.word else "")
        return bits_in(name, self.bits, self.part.word_bits)


@dataclass(frozen=True, eq=False)
class _Watched(Layer):
    """A layer that notes in `pieces` what is read from it."""

    pieces: list[Piece] = field(default_factory=list)

    def read(self, holds: str, *index: Any) -> Array:
        part = self.declared[holds]
        slot = part.slot_of(index)
        if part.bits:
            return self.read_bits(holds, part.first_bit(slot), part.bits)
        for word in _each(slot):
            self.pieces.append(Piece(part, word, range(part.word_bits)))
        return super().read(holds, *index)

    def read_bits(self, holds: str, start: Index, width: Any) -> Array:
        part = self.declared[holds]
        for *first, count in _each((*start, width)):
            word, low = divmod(first[part.axis], part.word_bits)
            here = range(low, min(low + count, part.word_bits))
            spilled = range(count - len(here))  # into the next word
            for place, bits in ((word, here), (word + 1, spilled)):
                if bits:
                    self.pieces.append(Piece(part, part.along_axis(tuple(first), place), bits))
        return super().read_bits(holds, start, width)


def _each(index: Index) -> list[tuple[int, ...]]:
    """The places that an index of arrays names, or enough of them to be too many to list."""
    columns = (axis.flat[: _MOST_NUMBERS + 1].tolist() for axis in np.broadcast_arrays(*index))
    return list(zip(*columns, strict=True)) if index else [()]


def feeding_pieces(w: QTensor, row: int, column: int) -> list[Piece]:
    """What the decoder reads for one element, within that element's matrix."""
    matrix, output = divmod(row, w.shape[-2])
    layer = layer_of(w, matrix)
    watched = _Watched(layer.format, layer.shape, layer.parts)
    with np.errstate(all="ignore"):
        layer.format.values(watched, np.array([[output]]), np.array([[column]]), FLOAT32)
    return list({str(piece): piece for piece in watched.pieces}.values())


def explain_layer_element(w: QTensor, row: int, column: int) -> list[Remark]:
    """Where an element of a host tensor is stored, and what is stored there."""
    matrix, output = divmod(row, w.shape[-2])
    place = f"output {output}, input {column}" + f", of matrix {matrix}" * (len(w.shape) > 2)
    pieces, parts = feeding_pieces(w, row, column), layer_of(w, matrix).parts
    if not 0 < len(pieces) <= _MOST_NUMBERS:
        return [Remark("Element", place)]
    contents = [(str(piece), _contents(piece, parts[piece.part.name])) for piece in pieces]
    return [Remark("Element", place), Remark("Fed by", aligned(contents))]


def _contents(piece: Piece, stored: Array) -> str:
    word = np.asarray(stored[piece.word])
    if len(piece.bits) == piece.part.word_bits:
        return with_bits(word)
    value = int(bits_of(word)) >> piece.bits.start & 2 ** len(piece.bits) - 1
    return f"{value} (0b{value:0{len(piece.bits)}b})"


def explain_layer_misreading(
    w: QTensor, row: int, column: int, decode: Callable[[QTensor], Array]
) -> list[Remark]:
    """In the words of packed numbers that feed an element, the bits that `decode` gets wrong."""
    pieces = feeding_pieces(w, row, column)
    if len(w.shape) > 2 or len(pieces) > _MOST_NUMBERS:
        return []
    packed = [piece for piece in pieces if piece.part.bits and not piece.part.example]
    ignored: list[str] = []
    stray: list[str] = []
    for piece in {(piece.part.name, piece.word): piece for piece in packed}.values():
        try:
            needed, read = (_moving(w, piece, (row, column), f) for f in (dequantize, decode))
        except (KernelFault, UnsupportedError, IndexError):
            return []
        for names, bits in ((ignored, needed - read), (stray, read - needed)):
            names.extend(str(piece._replace(bits=run)) for run in runs(sorted(bits)))
    text = misread(ignored, stray)
    return [Remark("Probe", f"For this element, your kernel {text}.")] if text else []


def _moving(
    w: QTensor, piece: Piece, at: tuple[int, int], decode: Callable[[QTensor], Array]
) -> set[int]:
    """The bits of the piece's word that change the element when they are flipped."""

    def element(flip: int) -> bytes:
        stored = w.parts[piece.part.name].copy()
        bits_of(stored)[piece.word] ^= flip
        flipped = QTensor(w.format, w.shape, {**w.parts, piece.part.name: stored})
        return bytes(decode(flipped)[at].tobytes())

    before = element(0)
    return {bit for bit in range(piece.part.word_bits) if element(1 << bit) != before}
