"""The header of one GGUF file: its metadata and its table of tensors.

Every count is held to a limit, and to the bytes that remain, before anything is done that often.
"""

import math
import mmap
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from qref.checkpoint.files import lookalike
from qref.errors import QrefError
from qref.formats.tensor import MAX_ELEMENTS
from qref.numerics import Array

MAX_HEADER_BYTES = 2**28
MAX_KEYS = 2**16
MAX_TENSORS = 2**18
MAX_NAME_BYTES = 1024
MAX_AXES = 8
MAX_ITEMS = 2**22  # strings and arrays inside arrays, all told; each becomes a Python object
MAX_NESTING = 8

DEFAULT_ALIGNMENT = 32

_LENGTH = struct.Struct("<Q")
_STRING, _ARRAY = 8, 9
_NUMBERS = {
    0: "<u1",
    1: "<i1",
    2: "<u2",
    3: "<i2",
    4: "<u4",
    5: "<i4",
    6: "<f4",
    7: "?",
    10: "<u8",
    11: "<i8",
    12: "<f8",
}


@dataclass(frozen=True)
class TensorEntry:
    """A row of the table. `shape` is in NumPy's order, and `offset` counts from the data."""

    name: str
    shape: tuple[int, ...]
    ggml_type: int
    offset: int


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    tensors: tuple[TensorEntry, ...]
    alignment: int
    data_start: int


def read_header(file: bytes | mmap.mmap) -> Header:
    """Parse the start of `file`. The result holds no reference to it."""
    cursor = _Cursor(file)
    _check_magic_and_version(cursor)
    tensor_count = cursor.count("tensors", MAX_TENSORS)
    key_count = cursor.count("metadata keys", MAX_KEYS)
    metadata = _read_metadata(cursor, key_count)
    tensors = _read_table(cursor, tensor_count)
    alignment = _alignment(metadata)
    return Header(metadata, tensors, alignment, padded(cursor.position, alignment))


def padded(size: int, alignment: int) -> int:
    return size + -size % alignment


class _Cursor:
    """Reads little-endian values one after another. Errors name the `subject` being read."""

    def __init__(self, file: bytes | mmap.mmap) -> None:
        self.file = file
        self.end = min(len(file), MAX_HEADER_BYTES)
        self.position = 0
        self.items = 0
        self.subject = "the header"

    def take(self, size: int) -> bytes:
        start, self.position = self.position, self.position + size
        if self.position <= self.end:
            return self.file[start : self.position]
        if self.position > MAX_HEADER_BYTES:
            raise self.error(f"claims {size} bytes, past the limit of 256 MiB for a header")
        raise self.error(f"is cut off at byte {self.end}: is the download complete?")

    def unsigned(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def count(self, things: str, limit: int, size: int = 8) -> int:
        count = self.unsigned(size)
        if count > limit:
            raise self.error(f"claims {count} {things}, past the limit of {limit}")
        return count

    def string(self, limit: int = MAX_HEADER_BYTES) -> str:
        # Some vocabularies hold broken UTF-8. Escaping it keeps every byte.
        return self.take(self.count("bytes of text", limit)).decode(errors="surrogateescape")

    def strings(self, count: int) -> tuple[str, ...]:
        """`string`, with the calls written out: a vocabulary is most of the time of opening."""
        file, position, length_at = self.file, self.position, _LENGTH.unpack_from
        end, found = self.end, []
        for _ in range(count):
            start = position + 8
            if start > end or (stop := start + length_at(file, position)[0]) > end:
                self.position = position
                self.string()  # which raises, and says what is wrong
            found.append(file[start:stop].decode("utf-8", "surrogateescape"))
            position = stop
        self.position = position
        return tuple(found)

    def numbers(self, type_id: int, count: int) -> Array:
        dtype = np.dtype(_NUMBERS[type_id])
        return np.frombuffer(self.take(count * dtype.itemsize), dtype)

    def error(self, cause: str) -> QrefError:
        return QrefError(f"{self.subject} {cause}")


def _check_magic_and_version(cursor: _Cursor) -> None:
    start = cursor.file[:64]
    if not start.startswith(b"GGUF"):
        if description := lookalike(start):
            raise QrefError(f"this is {description}")
        raise QrefError(f"this is not a GGUF file: it starts with {start[:8]!r}")
    _, version = struct.unpack("<4sI", cursor.take(8))
    if version in (1 << 24, 2 << 24, 3 << 24):
        raise QrefError("this GGUF file is big-endian, and qref reads little-endian ones")
    if version not in (2, 3):
        raise QrefError(f"this is GGUF version {version}, and qref reads versions 2 and 3")


def _read_metadata(cursor: _Cursor, count: int) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    for index in range(count):
        cursor.subject = f"metadata key {index}"
        key = cursor.string(MAX_NAME_BYTES)
        cursor.subject = f"metadata key {key!r}"
        if key in metadata:
            raise cursor.error("appears twice")
        metadata[key] = _read_value(cursor, _read_type(cursor))
    return metadata


def _read_type(cursor: _Cursor) -> int:
    type_id = cursor.unsigned(4)
    if type_id not in _NUMBERS and type_id not in (_STRING, _ARRAY):
        raise cursor.error(f"has the unknown value type {type_id}")
    return type_id


def _read_value(cursor: _Cursor, type_id: int) -> Any:
    if type_id == _STRING:
        return cursor.string()
    if type_id == _ARRAY:
        return _read_array(cursor, depth=1)
    return cursor.numbers(type_id, 1).item()


def _read_array(cursor: _Cursor, depth: int) -> Array | tuple[Any, ...]:
    """Numbers as a read-only array; strings and further arrays as a tuple."""
    if depth > MAX_NESTING:
        raise cursor.error(f"nests arrays past the limit of {MAX_NESTING} levels")
    type_id, count = _read_type(cursor), cursor.unsigned(8)
    if type_id in _NUMBERS:
        return cursor.numbers(type_id, count)
    cursor.items += count
    if cursor.items > MAX_ITEMS:
        raise cursor.error(f"claims {count} items, past the limit of {MAX_ITEMS} for a header")
    if type_id == _STRING:
        return cursor.strings(count)
    return tuple(_read_array(cursor, depth + 1) for _ in range(count))


def _read_table(cursor: _Cursor, count: int) -> tuple[TensorEntry, ...]:
    table: dict[str, TensorEntry] = {}
    for index in range(count):
        cursor.subject = f"the entry of tensor {index}"
        name = cursor.string(MAX_NAME_BYTES)
        cursor.subject = f"the entry of tensor {name!r}"
        if name in table:
            raise cursor.error("appears twice")
        # The file lists the fastest axis first. A scalar has no axis, and becomes one value.
        axes = [cursor.unsigned(8) for _ in range(cursor.count("axes", MAX_AXES, size=4))]
        shape = tuple(reversed(axes)) or (1,)
        if math.prod(filter(None, shape)) > MAX_ELEMENTS:
            raise cursor.error(f"claims shape {list(shape)}, past the limit of 2^60 elements")
        ggml_type, offset = cursor.unsigned(4), cursor.unsigned(8)
        table[name] = TensorEntry(name, shape, ggml_type, offset)
    return tuple(table.values())


def integer_key(metadata: dict[str, Any], key: str, default: int) -> int:
    """A key that shapes the container itself, and so has to be an integer."""
    value = metadata.get(key, default)
    if type(value) is not int:
        raise QrefError(f"metadata key {key!r} must be an integer, not {type(value).__name__}")
    return value


def _alignment(metadata: dict[str, Any]) -> int:
    alignment = integer_key(metadata, "general.alignment", DEFAULT_ALIGNMENT)
    if alignment < 1 or alignment.bit_count() != 1:
        raise QrefError(f"general.alignment is {alignment}, which is no power of two")
    return alignment
