"""Reading a weight's bytes in another way, without a decoder for that way.

Each `with_` function gives a tensor whose right values are those that the other reading finds.
Mistakes and alternatives are both written with them.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from qref.conformance.case import Kernel, Misreading
from qref.formats import LayerFormat, QTensor, layer_formats
from qref.formats.parts import Index, Part
from qref.numerics import Array
from qref.ops.dequantize import dequantize, gather
from qref.ops.matmul import matmul


def misreading(change: Callable[[QTensor], QTensor]) -> dict[str, Kernel]:
    """A `Mistake`'s kernels, which rightly compute with `change(w)`."""
    references: tuple[Kernel, ...] = (dequantize, gather, matmul)
    return {reference.__name__: Misreading(reference, "w", change) for reference in references}


def members(
    family: type[Any], where: Callable[[Any], object] = lambda format: True
) -> tuple[str, ...]:
    """A `Mistake`'s subjects: the listed formats of a family."""
    return tuple(f.name for f in layer_formats() if isinstance(f, family) and where(f))


def with_parts(w: QTensor, **parts: Array) -> QTensor:
    """The same tensor with some of its parts replaced."""
    return QTensor(w.format, w.shape, {**w.parts, **parts})


def with_options(w: QTensor, **options: Any) -> QTensor:
    """The same bytes under other parameters. Parts that those do without are dropped."""
    assert isinstance(w.format, LayerFormat)
    format = replace(w.format, **options)
    parts = {part.name: w.parts[part.name] for part in format.checked_parts(w.shape)}
    return QTensor(format, w.shape, parts)


def with_layout(w: QTensor, holds: str, change: Callable[[Part], Part]) -> QTensor:
    """The tensor whose numbers `holds` are those that the layout `change(part)` finds in `w`."""
    assert isinstance(w.format, LayerFormat)
    (part,) = (part for part in w.format.checked_parts(w.shape) if part.holds == holds)
    stored = w.parts[part.name].copy()
    for matrix in np.ndindex(w.shape[:-2]):
        stored[matrix] = part.pack(change(part).unpack(np.asarray(stored[matrix])))
    return with_parts(w, **{part.name: stored})


def top_first(part: Part) -> Part:
    """The layout in which the numbers of each word come in the opposite order."""
    last = part.word_bits // part.bits - 1

    def place(*index: Any) -> Index:
        slot = part.slot_of(index)
        return part.along_axis(slot, slot[part.axis] ^ last)

    return replace(part, place=place)
