"""A format in words: its idea, its size, its bytes, one element worked out, and its mistakes."""

import inspect
import re
import sys
import textwrap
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
from qref.teach.block_specimen import BlockSpecimen, example_block
from qref.teach.explanation import Explanation, Topic, columns, section, wrapped
from qref.teach.layer_specimen import LayerSpecimen, example_layer
from qref.teach.mistakes import mistakes_of, mistakes_section
from qref.teach.specimen import Specimen
from qref.teach.working import Step, Working, workings, written
from qref.wording import counted, printable, span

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
        top, left = self.row - self.row % height % side, self.column - self.column % side
        rows = range(top, min(top + side, top - top % height + height))
        return LayerSpecimen(self.w, rows, range(left, min(left + side, self.w.width)))


def subject_of(source: Format | QTensor, element: str | None = None) -> Subject:
    """`element` is an index into the flattened tensor, or "ROW,COLUMN"."""
    if isinstance(source, QTensor):
        w, origin = source, printable(source.name) or "the tensor"
    elif isinstance(source, LayerFormat):
        w, origin = example_layer(source), "a built-in example"
    else:
        assert isinstance(source, RowFormat | CacheFormat)
        w, origin = example_block(source), "a built-in example"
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


def summary(format: Format) -> str:
    """What a newcomer needs before the format's own account of itself."""
    if isinstance(format, LayerFormat):
        return (
            "A matrix of N outputs by K inputs is stored as separate arrays. The bits a weight "
            "count every one of them, in a matrix of about 4096 by 4096."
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


def idea(format: Format) -> list[str]:
    """The paragraphs with which the reference introduces it. An indented one is a formula."""
    if isinstance(format, CacheFormat):  # they share a module, so it is each decoder that tells
        return (inspect.getdoc(getattr(format.decode, "func", format.decode)) or "").split("\n\n")
    declaring = (
        module
        for name, module in list(sys.modules.items())
        if name.startswith("qref.formats.") and any(v is format for v in vars(module).values())
    )
    module = sys.modules[type(format).__module__]
    if isinstance(format, RowFormat):
        module = next(declaring, module)
    paragraphs = (inspect.getdoc(module) or "").split("\n\n")
    own = inspect.getdoc(type(format)) or ""  # of one family among its module's
    is_written = isinstance(format, LayerFormat) and not own.startswith(f"{type(format).__name__}(")
    return paragraphs + own.split("\n\n") * is_written


def is_formula(paragraph: str) -> bool:
    return paragraph.startswith(" ") or "   " in paragraph or not paragraph.endswith((".", ":"))


def byte_map(format: Format, specimen: Specimen) -> list[dict[str, Any]]:
    """Each field or part. `at` is its bytes in a block, or for a layer how many it takes."""
    shared = format.header if isinstance(format, RowFormat) else getattr(format, "shared", ())
    rows, start = [], 0
    for part in specimen.parts:
        if isinstance(format, LayerFormat):
            at = f"{part.nbytes:,}"
        elif part.name in [field.name for field in shared]:
            at = "once a row" if isinstance(format, RowFormat) else "once"
        else:
            at = str(part.nbytes)
            at = span(range(start, start + part.nbytes)) if isinstance(format, RowFormat) else at
            start += part.nbytes
        declared = part.dtype + (str(list(part.shape)) if part.shape else "")
        row = {"at": at, "name": part.name, "type": declared, "meaning": part.meaning}
        rows.append(row | {"bytes": part.nbytes})
    return rows


def working_facts(working: Working) -> dict[str, Any]:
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
    format, specimen = subject.w.format, subject.specimen()
    element = specimen.positions.index((subject.row, subject.column))
    [working] = workings(specimen, [element])
    layout, mistakes = byte_map(format, specimen), mistakes_of(format.name, OPERATIONS)
    paragraphs = [summary(format), *filter(None, idea(format))]
    facts = {"name": format.name, "bits_per_weight": format.bits_per_weight, "idea": paragraphs}
    facts |= {"layout": layout, "shape": list(subject.w.shape), "element": working_facts(working)}
    facts["mistakes"] = [mistake.name for mistake in mistakes]

    title = f"{format}, a format of {format.bits_per_weight:.5g} bits a weight"
    place = f"Row {subject.row}, column {subject.column} of {subject.origin} ({specimen.where})"
    sections = [section(place, [_working_text(working)])]
    if not element_only:
        prose = [textwrap.indent(p, "  ") if is_formula(p) else wrapped(p) for p in paragraphs]
        rows = [[row[key] for key in ("at", "name", "type", "meaning")] for row in layout]
        shown = f", in {specimen.where}" * isinstance(format, LayerFormat)
        table = section(f"The bytes{shown}", [columns([["bytes", "name", "type", ""], *rows])])
        sections = [section("The idea", prose), *_options(format), table, *sections]
        sections += mistakes_section(mistakes)
        sections.append("`--element I` works out another value. `--html FILE` draws every bit.")
    return Explanation("\n\n".join([title, *sections]), facts)


def _options(format: Format) -> list[str]:
    options = options_of(format) if isinstance(format, LayerFormat) else {}
    rows = [[name, str(getattr(format, name)), str(each)] for name, each in options.items()]
    return [section("Options", [columns([["name", "here", "spelled"], *rows])])] if rows else []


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
    """None if it is no format's name. A family's name with a wrong option is an error."""
    try:
        return find_format(name)
    except QrefError as error:
        if str(error).startswith("unknown format") and not re.match(r"kv\.exl3_q.*_a", name):
            return None
        for format in layer_formats():  # a family that needs options stands for its first member
            if name in (format.family, format.family.rpartition(".")[2]):
                return format
        raise


def _explain(name: str) -> Explanation | None:
    format = format_named(name)
    return None if format is None else explain_format(subject_of(format))


FORMATS = Topic("format", lambda: (f.name for f in (*all_formats(), *CACHE_FORMATS)), _explain)
