"""A dump: a folder with a text index and one raw file for each array. See `spec/trace.md`."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qref.checkpoint.files import blame
from qref.errors import QrefError
from qref.numerics import FLOATS, Array
from qref.numerics.dtypes import DType

FORMAT_VERSION = 1
INDEX = "index.txt"
_MAGIC = "qref-trace"
_MAX_INDEX_BYTES = 2**24

_FLOATS = tuple(map(str, FLOATS))
_DTYPES = {str(dtype): dtype for dtype in (*FLOATS, np.dtype("<i4"), np.dtype("<i8"))}
_NAME = re.compile(r"\w[\w.-]{0,199}", re.ASCII)

# What a dump may declare, and the choices. None is any text.
DECLARATIONS: dict[str, tuple[str, ...] | None] = {
    "runtime": None,
    "container": ("huggingface", "gguf"),
    "precision": _FLOATS,
    "operands": (*_FLOATS, "int8", "ggml"),
    "cache": _FLOATS,
    "attention-sums": _FLOATS,
}


class Entry(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Dump:
    """An opened dump. Every file has the size that the index gives it, and none is read yet."""

    folder: Path
    ids: tuple[int, ...]
    declared: Mapping[str, str]
    entries: Mapping[str, Entry]

    def read(self, name: str) -> Array:
        """A read-only view of the file."""
        path, (dtype, shape) = self.folder / f"{name}.bin", self.entries[name]
        with blame(path):
            return np.asarray(np.memmap(path, dtype, "r", shape=shape))


def open_dump(path: Path) -> Dump:
    """`path` is the folder or its index."""
    index = path if path.name == INDEX else path / INDEX
    with blame(index):
        with index.open("rb") as file:
            raw = file.read(_MAX_INDEX_BYTES + 1)
        if len(raw) > _MAX_INDEX_BYTES:
            raise QrefError("an index is at most 16 MiB")
        dump = _parse(index.parent, raw.decode("utf-8-sig", "replace").splitlines())
    for name, (dtype, shape) in dump.entries.items():
        with blame(data := dump.folder / f"{name}.bin"):
            size, due = data.stat().st_size, math.prod(shape) * dtype.itemsize
            if size != due:
                raise QrefError(f"it has {size:,} bytes, and {dtype} {list(shape)} takes {due:,}")
    return dump


def _parse(folder: Path, lines: Sequence[str]) -> Dump:
    numbered = [(place, line.split()) for place, line in enumerate(lines, 1)]
    numbered = [(place, words) for place, words in numbered if words and words[0][0] != "#"]
    if not numbered or numbered[0][1][0] != _MAGIC:
        raise QrefError(f"not a dump's index, whose first line is '{_MAGIC} {FORMAT_VERSION}'")
    if (version := " ".join(numbered[0][1][1:])) != str(FORMAT_VERSION):
        raise QrefError(f"its version is {version[:20]!r}, and this qref reads {FORMAT_VERSION}")
    if numbered[-1][1] != ["end"]:
        raise QrefError("its last line is not 'end': did the runtime stop early?")

    ids: list[int] = []
    declared: dict[str, str] = {}
    entries: dict[str, Entry] = {}
    for place, (key, *words) in numbered[1:-1]:
        try:
            if key == "ids":
                ids += _numbers(words, least=0)
            elif key == "array":
                name, entry = _entry(words)
                if entries.setdefault(name, entry) is not entry:
                    raise QrefError(f"{name} is listed twice: a dump holds one pass")
            else:
                declared[key] = _declaration(key, " ".join(words))
        except QrefError as error:
            raise QrefError(f"line {place}: {error}") from None
    if not ids:
        raise QrefError("it has no 'ids' line with the prompt's tokens")
    return Dump(folder, tuple(ids), declared, entries)


def _numbers(words: Sequence[str], least: int) -> list[int]:
    for word in words:
        if not re.fullmatch(r"[0-9]{1,9}", word) or int(word) < least:
            raise QrefError(f"{word[:40]!r} is not a whole number from {least} to 999,999,999")
    return list(map(int, words))


def _entry(words: Sequence[str]) -> tuple[str, Entry]:
    if not 3 <= len(words) <= 10:
        raise QrefError("an array is listed as 'array NAME DTYPE SIZE...', with at most 8 sizes")
    name, dtype, *sizes = words
    if not _NAME.fullmatch(name):
        raise QrefError(f"{name[:40]!r} is no name: use letters, digits, '_', '.' and '-'")
    if dtype not in _DTYPES:
        raise QrefError(f"the dtype of {name} is {dtype[:40]!r}, not one of {', '.join(_DTYPES)}")
    return name, Entry(_DTYPES[dtype], tuple(_numbers(sizes, least=1)))


def _declaration(key: str, value: str) -> str:
    if key not in DECLARATIONS:
        raise QrefError(f"{key[:40]!r} is none of ids, array, {', '.join(DECLARATIONS)}")
    if (choices := DECLARATIONS[key]) and value not in choices:
        raise QrefError(f"{key} is {value[:40]!r}, not one of {', '.join(choices)}")
    return value


@contextmanager
def writing(
    folder: Path, ids: Sequence[int], declared: Mapping[str, str]
) -> Iterator[Callable[[str, Array], None]]:
    """Yields `write(name, array)`. The folder is new, empty, or a dump, which is replaced."""
    with blame(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()) and not _is_dump(folder):
            raise QrefError("it holds other files: name a new or empty folder, or an earlier dump")
        with (folder / INDEX).open("w", encoding="utf-8") as index:
            print(_MAGIC, FORMAT_VERSION, file=index)
            index.writelines(f"{key} {value}\n" for key, value in declared.items())
            print("ids", *ids, file=index, flush=True)

    def append(*words: object) -> None:
        with blame(folder), (folder / INDEX).open("a", encoding="utf-8") as index:
            print(*words, file=index)

    def write(name: str, array: Array) -> None:
        with blame(folder):
            (folder / f"{name}.bin").write_bytes(array.tobytes())
        append("array", name, array.dtype, *array.shape)

    yield write
    append("end")


def _is_dump(folder: Path) -> bool:
    if not (folder / INDEX).is_file():
        return False
    with (folder / INDEX).open("rb") as index:
        return index.read(len(_MAGIC)) == _MAGIC.encode()
