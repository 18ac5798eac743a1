"""From GGUF headers to tensors: where each one's bytes are, and whether they can be trusted."""

import itertools
import math
from functools import partial
from pathlib import Path

from qref.checkpoint.files import MappedFile, blame
from qref.checkpoint.gguf.header import Header, TensorEntry, padded, read_header
from qref.checkpoint.gguf.shards import check_shards, shard_paths
from qref.checkpoint.tensors import Checkpoint, Reader, Refusal
from qref.errors import QrefError
from qref.formats import QTensor, find_ggml_type


def open_gguf(path: Path) -> Checkpoint:
    """The model that the GGUF file at `path` is, or is a shard of."""
    with blame(path):
        path.stat()  # a mistyped name is not a model with every shard missing
        paths = shard_paths(path)
    headers: dict[Path, Header] = {}
    readers: dict[str, Reader] = {}
    for shard in paths:
        with blame(shard):
            file = MappedFile(shard)
            header = headers[shard] = read_header(file.mapping())
            refusals = _check_layout(header, file)
        for entry in header.tensors:
            reader = partial(_read_tensor, file, header.data_start, entry)
            readers[entry.name] = refusals.get(entry.name, reader)
    check_shards(headers)
    return Checkpoint(tuple(paths), headers[paths[0]].metadata, readers)


def _read_tensor(file: MappedFile, data_start: int, entry: TensorEntry) -> QTensor:
    data = file.view(data_start + entry.offset, _byte_count(entry))
    return QTensor(find_ggml_type(entry.ggml_type), entry.shape, {"data": data}, entry.name)


def _byte_count(entry: TensorEntry) -> int:
    *rows, width = entry.shape
    return math.prod(rows) * find_ggml_type(entry.ggml_type).row_bytes(width)


def _check_layout(header: Header, file: MappedFile) -> dict[str, Refusal]:
    """The tensors that cannot be read. Damage that puts the whole file in doubt is an error."""
    refusals: dict[str, Refusal] = {}
    sizes: dict[str, int] = {}
    for entry in header.tensors:
        try:
            sizes[entry.name] = _byte_count(entry)
        except QrefError as error:
            refusals[entry.name] = Refusal(str(error))
            sizes[entry.name] = min(math.prod(entry.shape), 1)  # the least that it can take

    stored = sorted((e for e in header.tensors if sizes[e.name]), key=lambda entry: entry.offset)
    for entry in stored:
        if entry.offset % header.alignment:
            raise QrefError(
                f"tensor {entry.name!r} is at offset {entry.offset}, "
                f"which is no multiple of the alignment of {header.alignment}"
            )
        file.check_reaches(header.data_start + entry.offset + sizes[entry.name], entry.name)
    for entry, following in itertools.pairwise(stored):
        size, room = sizes[entry.name], following.offset - entry.offset
        if size > room:
            raise QrefError(
                f"tensor {entry.name!r} overlaps tensor {following.name!r}, "
                f"which starts {room} bytes into it"
            )
        # Spare room means that the writer had another block size in mind for this type id.
        if padded(size, header.alignment) < room and entry.name not in refusals:
            refusals[entry.name] = Refusal(
                f"{find_ggml_type(entry.ggml_type)} of shape {list(entry.shape)} takes "
                f"{size} bytes, but the file gives it {room}"
            )
    return refusals
