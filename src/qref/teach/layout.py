"""Layouts as Markdown tables."""

from collections.abc import Iterable, Sequence

import numpy as np

from qref.conformance.wording import counted, span
from qref.formats import Format


def layout_table(format: Format) -> str:
    """The size of a block, then a row for each field."""
    rows, start = [], 0
    for field in format.fields:
        stop = start + field.count * np.dtype(field.type).itemsize
        declared = field.type if field.count == 1 else f"{field.type}[{field.count}]"
        rows.append((span(range(start, stop)), f"`{field.name}`", f"`{declared}`", field.meaning))
        start = stop
    summary = (
        f"ggml type {format.ggml_type}: {counted(format.block_size, 'value')} in "
        f"{counted(format.block_bytes, 'byte')}, or {format.bits_per_weight:.10g} bits a value."
    )
    return f"{summary}\n\n{_table(('Bytes', 'Field', 'Type', 'Meaning'), rows)}"


def index_table(formats: Iterable[Format]) -> str:
    """A row for each format, linked to its page."""
    rows = [
        (f"[{f}]({f}.md)", f.ggml_type, f.block_size, f.block_bytes, f"{f.bits_per_weight:.10g}")
        for f in formats
    ]
    return _table(("Format", "ggml type", "Values", "Bytes", "Bits a value"), rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)
