"""One HTML file on which a format's values and bits light each other up. It fetches nothing.

Everything reaches the page as JSON, which its script only ever shows as text.
"""

import json
from importlib.resources import files
from typing import Any

import numpy as np

from qref.conformance.provenance.layers import Piece
from qref.formats import LayerFormat
from qref.numerics import bits_of
from qref.teach.decoder_trace.specimen import Specimen
from qref.teach.decoder_trace.working import Working, workings
from qref.teach.explain.formats import (
    OPERATIONS,
    Subject,
    idea,
    is_formula,
    layout_of,
    rounding_note,
    sides_of,
)
from qref.teach.explain.mistakes import MOST_TOLD
from qref.teach.mistakes import mistakes_of
from qref.teach.text import written

_SIDE = 16  # a layer is shown as a square of this many outputs and inputs

_Word = tuple[str, tuple[int, ...]]


def format_page(subject: Subject) -> str:
    format, specimen = subject.w.format, subject.specimen(_SIDE)
    is_layer = isinstance(format, LayerFormat)
    worked = workings(specimen, range(len(specimen.positions)))
    first_bits, fields = _fields(specimen, worked, is_layer)

    def bits(piece: Piece) -> list[int]:
        return [first_bits[piece.part.name, piece.word] + piece.bits.start, len(piece.bits)]

    def value(working: Working) -> dict[str, Any]:
        steps = [
            [step.name, sides_of(step), list(map(bits, step.pieces))] for step in working.steps
        ]
        place = f"output {working.row}, input" if is_layer else f"row {working.row}, column"
        return {
            "place": f"{place} {working.column}",
            "text": written(working.value),
            "steps": steps,
            "bits": list(map(bits, working.pieces)),
            "note": rounding_note(working),
        }

    columns = len({column for _, column in specimen.positions})
    layout = [entry._asdict() for entry in layout_of(format, specimen)]
    data = {
        "name": format.name,
        "size": f"{format.bits_per_weight:.5g} bits a weight",
        "idea": [[paragraph, is_formula(paragraph)] for paragraph in idea(format)],
        "origin": f"From {subject.origin}: {specimen.where}."
        + " Only the words that these values take are drawn." * is_layer,
        "fields": [row | {"words": words} for row, words in zip(layout, fields, strict=True)],
        "values": list(map(value, worked)),
        "columns": min(columns, _SIDE),
        "labels": [row if is_layer else column for row, column in specimen.positions],
        "chosen": specimen.positions.index((subject.row, subject.column)),
        "mistakes": [[m.name, m.wrong] for m in mistakes_of(format.name, OPERATIONS)[:MOST_TOLD]],
    }
    template = files(__package__).joinpath("format_page.html").read_text("utf-8")
    # With no "<" in it, nothing in the data can end its element.
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return template.replace("DATA", text)


def _fields(
    specimen: Specimen, worked: list[Working], is_layer: bool
) -> tuple[dict[_Word, int], list[list[list[str]]]]:
    """The number of each drawn word's lowest bit, and each part's words as [index, binary]."""
    taken = {(piece.part.name, piece.word) for working in worked for piece in working.pieces}
    first_bits, fields, count = {}, [], 0
    for part in specimen.parts:
        some = sorted(word for name, word in taken if name == part.name)
        words = []
        for word in some if is_layer else np.ndindex(part.shape):
            pattern = int(bits_of(np.asarray(specimen.stored[part.name][word])))
            words.append([", ".join(map(str, word)), f"{pattern:0{part.word_bits}b}"])
            first_bits[part.name, word] = count
            count += part.word_bits
        fields.append(words)
    return first_bits, fields
