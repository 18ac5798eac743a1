"""A format's fields or parts as rows of a table, for the terminal, the HTML page and the spec."""

from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from qref.formats import CacheFormat, Field, RowFormat
from qref.formats.parts import Part
from qref.wording import span


class Entry(NamedTuple):
    """`at` is a field's bytes within its block, or how many bytes an array of its own takes."""

    at: str
    name: str
    type: str
    meaning: str
    bytes: int


def fields_of(format: RowFormat | CacheFormat) -> tuple[Field, ...]:
    """Those of a block, after any that it shares with its row or its cache."""
    return (format.header if isinstance(format, RowFormat) else format.shared) + format.fields


def as_parts(fields: Iterable[Field]) -> list[Part]:
    """A block's fields in the terms of a layer's arrays. A single number has no axis."""
    return [
        Part(f.name, f.type, (f.count,) if f.count > 1 else (), f.meaning, holds=f.name)
        for f in fields
    ]


def part_entries(parts: Iterable[Part]) -> list[Entry]:
    """Of separate arrays."""
    entries = []
    for part in parts:
        stored_as = f"{part.dtype}{list(part.shape)}" if part.shape else part.dtype
        entries.append(Entry(f"{part.nbytes:,}", part.name, stored_as, part.meaning, part.nbytes))
    return entries


def field_entries(fields: Iterable[Field]) -> list[Entry]:
    """Of fields that follow one another from byte 0."""
    entries = part_entries(as_parts(fields))
    stops = accumulate(entry.bytes for entry in entries)
    return [
        entry._replace(at=span(range(stop - entry.bytes, stop)))
        for entry, stop in zip(entries, stops, strict=True)
    ]


def block_entries(format: RowFormat | CacheFormat) -> list[Entry]:
    """Of all that `fields_of` gives. In a cache, each field is an array of its own."""
    if isinstance(format, RowFormat):
        header = [entry._replace(at="once a row") for entry in field_entries(format.header)]
        return header + field_entries(format.fields)
    shared = [entry._replace(at="once") for entry in field_entries(format.shared)]
    return shared + part_entries(as_parts(format.fields))
