"""Mapping a model's file into memory, and saying what is wrong with it."""

import mmap
import os
import re
import stat
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from qref.errors import QrefError
from qref.numerics import Array

PICKLE = "a pickle, which can run code when it is read: convert it to safetensors"

# What turns up under a model's name, by its first bytes.
_LOOKALIKES = {
    rb"version https://git-lfs": "a Git LFS pointer, not the weights: run `git lfs pull`",
    rb"(\xef\xbb\xbf)?\s*<[!?hH]": "a web page: download the file itself, not the page about it",
    rb"lmgg|fmgg|tjgg": "a GGML file from before GGUF: convert the model again",
    rb".{4}\0{4}\{": "a safetensors file: its name must end in .safetensors",
    rb"GGUF": "a GGUF file: its name must end in .gguf",
    rb"PK\x03\x04|\x80[\x02-\x05]": f"a zip archive or {PICKLE}",
    rb"\0{16}": "blank at its start: is the download complete?",
}


@contextmanager
def blame(path: Path) -> Iterator[None]:
    """Put the file's name in front of whatever goes wrong, be it our error or the system's."""
    try:
        yield
    except OSError as error:
        raise QrefError(f"{str(path)!r}: {error.strerror}") from None
    except QrefError as error:
        raise QrefError(f"{str(path)!r}: {error}") from None


def lookalike(start: bytes) -> str | None:
    """What a file that starts so is, if it is one of the usual accidents."""
    for pattern, description in _LOOKALIKES.items():
        if re.match(pattern, start, re.DOTALL):
            return description
    return None


def visible_files(folder: Path, *suffixes: str) -> list[Path]:
    """Sorted, and without hidden ones: macOS leaves a "._" twin beside each file it copies."""
    paths = (path for path in sorted(folder.iterdir()) if path.suffix.lower() in suffixes)
    return [path for path in paths if not path.name.startswith(".") and not path.is_dir()]


class MappedFile:
    """A file that is mapped only while some array still views it.

    Each mapping holds a file descriptor, and a model may have more shards than a process has
    descriptors.
    """

    def __init__(self, path: Path) -> None:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise QrefError("not a regular file, so it cannot be memory-mapped")
        if status.st_size == 0:
            raise QrefError("the file is empty: is the download complete?")
        self.path = path.absolute()  # links stay links: a shard's siblings lie beside the link
        self.size = status.st_size
        self._version = _version(status)
        self._mapping: weakref.ref[mmap.mmap] | None = None

    def mapping(self) -> mmap.mmap:
        mapping = self._mapping() if self._mapping else None
        if mapping is None:
            with self.path.open("rb") as file:
                if _version(os.fstat(file.fileno())) != self._version:
                    raise QrefError("the file has changed since it was loaded")
                mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._mapping = weakref.ref(mapping)
        return mapping

    def check_reaches(self, end: int, tensor: str) -> None:
        if end > self.size:
            raise QrefError(
                f"tensor {tensor!r} needs the file to reach byte {end}, "
                f"but it is cut off at {self.size}: is the download complete?"
            )

    def view(self, start: int, count: int) -> Array:
        """uint8 [count], read-only. No byte is read until it is used."""
        if count == 0:  # it may be placed past the end of the file
            return np.frombuffer(b"", np.uint8)
        with blame(self.path):
            return np.frombuffer(self.mapping(), np.uint8, count, start)


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
