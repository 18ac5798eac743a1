"""A format in words: its idea, its size, its bytes, one element worked out, and its mistakes."""

import inspect
import re
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from qref.conformance.wording import hexadecimal
from qref.errors import QrefError
from qref.formats import (
    CACHE_FORMATS,
    BlockFormat,
    CacheFormat,
    Format,
    LayerFormat,
    QTensor,
    RowFormat,
    all_formats,
    find_format,
    layer_formats,
)
from qref.formats.options import options_of
from qref.formats.registry import UnknownFormatError
from qref.teach.decoder_trace.block_specimen import BlockSpecimen
from qref.teach.decoder_trace.layer_specimen import LayerSpecimen
from qref.teach.decoder_trace.specimen import Specimen
from qref.teach.decoder_trace.working import Step, Working, workings
from qref.teach.diagram import block_diagram
from qref.teach.explain.mistakes import mistakes_section
from qref.teach.explain.topic import Explanation, Topic
from qref.teach.layout import Entry, block_entries, part_entries
from qref.teach.mistakes import mistakes_of
from qref.teach.samples import example_tensor
from qref.teach.text import aligned, indented, section, wrapped, written
from qref.wording import counted, printable

OPERATIONS = ("dequantize", "quantize")


@dataclass(frozen=True)
class Subject:
    """One element of a tensor. `origin` says whose tensor it is."""

    w: QTensor
    origin: str
    row: int = 0
    column: int = 0

    def specimen(self, side: int = 1) -> Specimen:
        """The element's block, or in a layer the square of `side` around it."""
        if not isinstance(self.w.format, LayerFormat):
            return BlockSpecimen(self.w, self.row, self.column)
        height = self.w.shape[-2]
        first = self.row - self.row % height  # of its matrix, in a stack of them
        top, left = self.row - (self.row - first) % side, self.column - self.column % side
        rows = range(top, min(top + side, first + height))
        return LayerSpecimen(self.w, rows, range(left, min(left + side, self.w.width)))


def subject_of(source: Format | QTensor, element: str | None = None) -> Subject:
    """`element` is an index into the flattened tensor, or "ROW,COLUMN"."""
    if isinstance(source, QTensor):
        w, origin = source, printable(source.name) or "the tensor"
    else:
        w, origin = example_tensor(source), "a built-in example"
    if not (w.rows and w.width):
        raise w.error(f"its shape is {list(w.shape)}, so it has no elements")
    if element is None:
        return Subject(w, origin)
    if not (found := re.fullmatch(r"\s*(?:([0-9]{1,19})\s*,\s*)?([0-9]{1,19})\s*", element)):
        raise QrefError(f"an element is a number such as 70, or ROW,COLUMN, not {element[:40]!r}")
    row, column = map(int, found.groups()) if found[1] else divmod(int(found[2]), w.width)
    if row >= w.rows or column >= w.width:
        raise QrefError(
            f"{origin} has no element {element.strip()}: it is {counted(w.rows, 'row')} of "
            f"{counted(w.width, 'value')}, numbered from 0"
        )
    return Subject(w, origin, row, column)


def idea(format: Format) -> list[str]:
    """Paragraphs, of which some may be formulas."""
    return [_summary(format), *filter(None, _docstring(format).split("\n\n"))]


def _summary(format: Format) -> str:
    """What a newcomer needs before the format's own account of itself."""
    if isinstance(format, LayerFormat):
        return (
            "A matrix of N outputs by K inputs is stored as separate arrays. The size above counts "
            "them all, for a matrix of about 4096 by 4096."
        )
    assert isinstance(format, RowFormat | CacheFormat)
    size = counted(round(format.bits_per_weight * format.block_size / 8), "byte")
    if format.block_size == 1:
        text = f"Each value is stored by itself, in {size}."
    else:
        text = f"A row is cut into blocks of {format.block_size} values, each stored in {size}."
    if isinstance(format, CacheFormat):
        text += " It holds attention's keys and values, and each field is an array of its own."
    if isinstance(format, BlockFormat):
        shared = "a step and an offset" if format.has_offsets else "a step"
        text += (
            f" A value is a small integer, its code, and {format.group_size} neighbours share "
            f"{shared}: value = code × step{' + offset' * format.has_offsets}."
        )
        text += f" The table {format.codebook} serves as its codebook." * bool(format.codebook)
    return text


def _docstring(format: Format) -> str:
    """The words with which the reference introduces it."""
    if isinstance(format, CacheFormat):  # they share a module, so it is each decoder that tells
        return inspect.getdoc(getattr(format.decode, "func", format.decode)) or ""
    module = sys.modules[type(format).__module__]
    if isinstance(format, RowFormat):  # a value of a common class, so find the module that holds it
        declaring = (
            each
            for name, each in list(sys.modules.items())
            if name.startswith("qref.formats.") and any(v is format for v in vars(each).values())
        )
        return inspect.getdoc(next(declaring, module)) or ""
    # A family's class may add to its module's words. Without a docstring, it has its signature.
    own = inspect.getdoc(type(format)) or ""
    is_signature = own.startswith(f"{type(format).__name__}(")
    return "\n\n".join([inspect.getdoc(module) or "", "" if is_signature else own])


def is_formula(paragraph: str) -> bool:
    return paragraph.startswith(" ") or "   " in paragraph or not paragraph.endswith((".", ":"))


def layout_of(format: Format, specimen: Specimen) -> list[Entry]:
    if isinstance(format, RowFormat | CacheFormat):
        return block_entries(format)
    return part_entries(specimen.parts)


def _working_facts(working: Working) -> dict[str, Any]:
    """Numbers are strings, since JSON has no NaN and no float32."""
    steps = [step._asdict() | {"pieces": list(map(str, step.pieces))} for step in working.steps]
    return {
        "row": working.row,
        "column": working.column,
        "value": written(working.value),
        "hexadecimal": hexadecimal(np.asarray(working.value)),
        "bits": [
            {"part": p.part.name, "word": list(p.word), "first": p.bits[0], "last": p.bits[-1]}
            for p in working.pieces
        ],
        "steps": steps,
    }


def explain_format(subject: Subject, element_only: bool = False) -> Explanation:
    """With `element_only`, the text has nothing but the working. The facts are the same."""
    format, specimen = subject.w.format, subject.specimen()
    element = specimen.positions.index((subject.row, subject.column))
    [working] = workings(specimen, [element])
    mistakes = mistakes_of(format.name, OPERATIONS)
    facts = {
        "name": format.name,
        "bits_per_weight": format.bits_per_weight,
        "idea": idea(format),
        "layout": [entry._asdict() for entry in layout_of(format, specimen)],
        "shape": list(subject.w.shape),
        "element": _working_facts(working),
        "mistakes": [mistake.name for mistake in mistakes],
    }
    title = f"{format}, a format of {format.bits_per_weight:.5g} bits a weight"
    place = f"Row {subject.row}, column {subject.column} of {subject.origin} ({specimen.where})"
    worked = section(place, [_working_text(working)])
    if element_only:
        return Explanation(f"{title}\n\n{worked}", facts)
    prose = [indented([p]) if is_formula(p) else wrapped(p) for p in idea(format)]
    sections = [
        title,
        section("The idea", prose),
        *_options_section(format),
        _bytes_section(format, specimen),
        worked,
        *mistakes_section(mistakes),
        "`--element I` works out another value. `--html FILE` draws every bit.",
    ]
    return Explanation("\n\n".join(sections), facts)


def _options_section(format: Format) -> list[str]:
    options = options_of(format) if isinstance(format, LayerFormat) else {}
    rows = [[name, str(getattr(format, name)), str(each)] for name, each in options.items()]
    table = indented(aligned([["option", "here", "in a name"], *rows]))
    return [section("Options", [table])] if rows else []


def _bytes_section(format: Format, specimen: Specimen) -> str:
    rows = [[e.at, e.name, e.type, e.meaning] for e in layout_of(format, specimen)]
    paragraphs = [indented(aligned([["bytes", "name", "type", "meaning"], *rows]))]
    # Flipping can miss a bit of a table's index, which would leave holes in the diagram.
    if isinstance(format, BlockFormat) and not format.codebook:
        every = workings(specimen, range(format.block_size))
        reads = (read._replace(element=(0, i)) for i, w in enumerate(every) for read in w.reads)
        paragraphs.append(wrapped("Which values of a block each byte feeds, and as what:"))
        paragraphs.append(indented(block_diagram(format, reads)))
    where = f", in {specimen.where}" if isinstance(format, LayerFormat) else ""
    return section(f"The bytes{where}", paragraphs)


def _working_text(working: Working) -> str:
    width = max(len(step.name) for step in working.steps)
    lines = [f"  {step.name:{width}} = {' = '.join(sides_of(step))}" for step in working.steps]
    return "\n".join([*lines, "", wrapped(f"{rounding_note(working)} Bit 0 is the lowest.")])


def sides_of(step: Step) -> list[str]:
    return list(dict.fromkeys(filter(None, (step.formula, step.numbers, step.value))))


def rounding_note(working: Working) -> str:
    types = sorted({step.dtype for step in working.steps if step.numbers} - {""})
    note = f" Each operation rounds to {' or '.join(types)}." * bool(types)
    value = np.asarray(working.value)
    return f"As {value.dtype} the value is {hexadecimal(value)}.{note}"


def format_named(name: str) -> Format | None:
    """None if it is no format's name. A wrong option of a family or a compander is an error."""
    try:
        return find_format(name)
    except UnknownFormatError:
        return None
    except QrefError:
        for format in layer_formats():  # a family that needs options stands for its first member
            if name in (format.family, format.family.rpartition(".")[2]):
                return format
        raise


def _explain(name: str) -> Explanation | None:
    format = format_named(name)
    return None if format is None else explain_format(subject_of(format))


FORMATS = Topic("format", lambda: (f.name for f in (*all_formats(), *CACHE_FORMATS)), _explain)
