"""A safetensors file: a JSON header, and then raw arrays."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from qref.checkpoint.files import MappedFile, lookalike
from qref.checkpoint.json_files import MAX_JSON_BYTES, json_table
from qref.errors import QrefError
from qref.formats.tensor import checked_shape
from qref.numerics import Array

_DTYPES = {
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}


@dataclass(frozen=True)
class StoredArray:
    """One entry of a header. `type` is the header's word for its dtype, such as "BF16"."""

    file: MappedFile
    type: str
    shape: tuple[int, ...]
    span: range

    def array(self) -> Array:
        """Memory-mapped and read-only."""
        if self.type not in _DTYPES:
            raise QrefError(f"the safetensors type {self.type!r} is not one that qref reads")
        data = self.file.view(self.span.start, len(self.span))
        return data.view(_DTYPES[self.type]).reshape(self.shape)


def read_arrays(path: Path) -> dict[str, StoredArray]:
    """Every array in the file, in the order of their bytes."""
    file = MappedFile(path)
    mapping = file.mapping()
    if mapping[8:9] != b"{":
        kind = lookalike(mapping[:64]) or f"not safetensors: it starts with {mapping[:8]!r}"
        raise QrefError(kind)
    length = int.from_bytes(mapping[:8], "little")
    if length > MAX_JSON_BYTES:
        raise QrefError(f"the header claims {length} bytes, past the limit of {MAX_JSON_BYTES}")
    if 8 + length > file.size:
        raise QrefError(f"the header is cut off at byte {file.size}: is the download complete?")
    header = json_table(mapping[8 : 8 + length], "the header")
    header.pop("__metadata__", None)
    arrays = {name: _entry(name, entry, file, 8 + length) for name, entry in header.items()}
    arrays = dict(sorted(arrays.items(), key=lambda item: item[1].span.start))
    _check_layout(arrays)
    return arrays


def _entry(name: str, entry: Any, file: MappedFile, data_start: int) -> StoredArray:
    match entry:
        case {"dtype": str(type), "shape": list(axes), "data_offsets": [int(start), int(stop)]}:
            is_valid = 0 <= start <= stop
        case _:
            is_valid = False
    if not is_valid:
        raise QrefError(f"tensor {name!r} lacks a valid dtype, shape or data_offsets")
    try:
        shape = checked_shape(axes) if axes else ()
    except QrefError as error:
        raise QrefError(f"tensor {name!r}: {error}") from None
    if type in _DTYPES and stop - start != math.prod(shape) * np.dtype(_DTYPES[type]).itemsize:
        raise QrefError(f"tensor {name!r} is {type} {list(shape)}, but has {stop - start} bytes")
    return StoredArray(file, type, shape, range(data_start + start, data_start + stop))


def _check_layout(arrays: dict[str, StoredArray]) -> None:
    end, previous = 0, ""
    for name, stored in arrays.items():
        stored.file.check_reaches(stored.span.stop, name)
        if stored.span:
            if stored.span.start < end:
                raise QrefError(f"tensor {previous!r} overlaps tensor {name!r}")
            end, previous = stored.span.stop, name
