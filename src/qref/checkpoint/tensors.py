"""A model's tensors by name, whatever container holds them."""

import contextlib
import difflib
import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from qref.errors import QrefError
from qref.formats import Format, QTensor

_MOST_NAMES_TO_SEARCH = 4096  # for a hint; among more, the error would take seconds


class Refusal(NamedTuple):
    """Why a tensor that is in the file cannot be read."""

    cause: str


# How a container lists a tensor: a function that reads it, or why none can.
Reader = Callable[[], QTensor] | Refusal


class MissingTensorError(QrefError, KeyError):
    """A KeyError too, as a mapping's users expect."""

    __str__ = QrefError.__str__


class Checkpoint(Mapping[str, QTensor]):
    """A read-only mapping from names to memory-mapped tensors, in the order of the files.

    metadata: a GGUF file's keys and values, or what is in config.json.
    files: every file of the model, in order.
    refused: the cause for each tensor that cannot be read. Such a tensor is still listed, so
        that nothing goes missing unseen, and asking for it raises `QrefError`.
    """

    def __init__(
        self,
        files: tuple[Path, ...],
        metadata: Mapping[str, Any],
        readers: Mapping[str, Reader],
    ) -> None:
        self.files = files
        self.metadata = MappingProxyType(metadata)
        self._readers = readers

    @property
    def is_gguf(self) -> bool:
        return self.files[0].suffix.lower() != ".safetensors"

    @cached_property
    def refused(self) -> Mapping[str, str]:
        read = ((name, self._read(name)) for name in self)
        return MappingProxyType({name: w.cause for name, w in read if isinstance(w, Refusal)})

    def _read(self, name: str) -> QTensor | Refusal:
        reader = self._readers[name]
        try:
            w = reader if isinstance(reader, Refusal) else reader()
        except QrefError as error:
            return Refusal(str(error))
        if isinstance(w, Refusal) or w.name == name:
            return w
        return QTensor(w.format, w.shape, w.parts, name)

    def __getitem__(self, name: str) -> QTensor:
        if name not in self._readers:
            candidates = self._readers if len(self) <= _MOST_NAMES_TO_SEARCH else ()
            nearest = difflib.get_close_matches(str(name), candidates, n=1)
            hint = f": did you mean {nearest[0]!r}?" if nearest else ""
            raise MissingTensorError(f"there is no tensor {name!r}{hint}")
        w = self._read(name)
        if isinstance(w, Refusal):
            raise QrefError(f"tensor {name!r}: {w.cause}")
        return w

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._readers else default  # spares the search for a hint

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)

    def __repr__(self) -> str:
        return f"<Checkpoint {self.files[0].name!r}, {len(self)} tensors>"

    # A mapping compares its values, and tensors are equal only to themselves.
    __eq__ = object.__eq__
    __hash__ = object.__hash__


class Outline(NamedTuple):
    """A tensor without its bytes. Unlike the tensor, it does not keep its file open."""

    format: Format
    shape: tuple[int, ...]
    nbytes: int

    @property
    def values(self) -> int:
        return math.prod(self.shape)


def outlines(checkpoint: Checkpoint) -> dict[str, Outline]:
    """Of every tensor that is not refused."""
    found = {}
    for name in checkpoint:
        with contextlib.suppress(QrefError):
            w = checkpoint[name]
            found[name] = Outline(w.format, w.shape, w.nbytes)
    return found
