"""Layouts and the index of formats, as Markdown tables."""

from collections.abc import Iterable, Sequence
from dataclasses import MISSING

from qref.formats import Field, LayerFormat, RowFormat
from qref.formats.options import options_of
from qref.teach.layout import field_entries, part_entries
from qref.teach.pages.markdown import table
from qref.wording import counted

_EXAMPLE = (1536, 4096)  # unlike sizes, so that a shape shows which axis is which


def layout_table(format: RowFormat) -> str:
    """The size of a block, then a row for each field."""
    summary = (
        f"ggml type {format.ggml_type}: {counted(format.block_size, 'value')} in "
        f"{counted(format.block_bytes, 'byte')}, or {format.bits_per_weight:.10g} bits a value."
    )
    paragraphs = [f"### `{format}`"] if format.shared_page else []
    paragraphs += [summary, _field_table(format.fields)]
    if format.header:
        paragraphs += ["Before the first block of each row:", _field_table(format.header)]
    return "\n\n".join(paragraphs)


def _field_table(fields: Sequence[Field]) -> str:
    rows = [(e.at, f"`{e.name}`", f"`{e.type}`", e.meaning) for e in field_entries(fields)]
    return table(("Bytes", "Field", "Type", "Meaning"), rows)


def index_table(formats: Iterable[RowFormat]) -> str:
    """A row for each format, linked to its page."""
    rows = []
    for f in formats:
        size = f"{f.block_bytes}" + f", and {f.header_bytes} a row" * bool(f.header)
        link = f"[{f}]({f.page}.md)"
        rows.append((link, f.ggml_type, f.block_size, size, f"{f.bits_per_weight:.10g}"))
    return table(("Format", "ggml type", "Values", "Bytes", "Bits a value"), rows)


def family_tables(formats: Sequence[LayerFormat]) -> str:
    """The options of one family, and then the parts of each of its `formats`."""
    options = [
        (f"`{name}`", f"`{option}`", "" if option.default is MISSING else f"`{option.default}`")
        for name, option in options_of(formats[0]).items()
    ]
    tables = [f"### `{formats[0].family}`"]
    tables += [table(("Option", "In a name", "Default"), options)] if options else []
    seen: set[str] = set()
    for format in formats:
        shape = format.fitted(*_EXAMPLE)
        parts = format.parts(*shape)
        if {part.name for part in parts} - seen:  # one table is enough, unless there is a new part
            seen |= {part.name for part in parts}
            rows = [(f"`{e.name}`", f"`{e.type}`", e.meaning) for e in part_entries(parts)]
            tables.append(f"`{format}` with N = {shape[0]} outputs and K = {shape[1]} inputs:")
            tables.append(table(("Part", "Stored as", "Meaning"), rows))
    return "\n\n".join(tables)


def layer_index_table(formats: Iterable[LayerFormat]) -> str:
    """A row for each format, linked to its family's page."""
    rows = [
        (
            f"[{f}]({f.page}.md)",
            *f.multiples,
            "yes" if f.int8_group else "no",
            f"{f.bits_per_weight:.4g}",
        )
        for f in formats
    ]
    return table(("Format", "N divides by", "K divides by", "`int8`", "Bits a value"), rows)
