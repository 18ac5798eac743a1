"""Wrong and other readings of a layer, each as the tensor that rightly decodes to the same."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from qref.conformance.case import Alternative, Call, Kernel, Misreading
from qref.conformance.exllama_readings import exllama_readings
from qref.formats import LayerFormat, QTensor, layer_formats
from qref.formats.options import options_of
from qref.formats.parts import Index, Part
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
    return QTensor(w.format, w.shape, {**w.parts, part.name: stored})


def top_first(part: Part) -> Part:
    """The layout in which the numbers of each word come in the opposite order."""
    last = part.word_bits // part.bits - 1

    def place(*index: Any) -> Index:
        slot = part.slot_of(index)
        return part.along_axis(slot, slot[part.axis] ^ last)

    return replace(part, place=place)


def layer_alternatives(call: Call) -> Iterator[Alternative]:
    """What follows from a declaration: other conventions, no act-order, words read backwards."""
    w = call.inputs["w"]
    for text, other in exllama_readings(w):
        yield Alternative(text, call.having(w=other))
    for name, option in options_of(w.format).items():
        if option.is_convention and isinstance(option.choices, tuple):
            for choice in option.choices:
                if choice != getattr(w.format, name):
                    other = with_options(w, **{name: choice})
                    yield Alternative(f"the reading {other.format}", call.having(w=other))
    if getattr(w.format, "act_order", False):
        text = f"{w.format.family} without act-order"
        yield Alternative(text, call.having(w=with_options(w, act_order=False)))
    for part in w.format.checked_parts(w.shape):
        if part.bits and part.word_bits % part.bits == 0 and not (part.example or part.per_word):
            text = f"a reading of {part.name} with the numbers of each word in the opposite order"
            yield Alternative(text, call.having(w=with_layout(w, part.holds, top_first)))
