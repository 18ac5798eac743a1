"""A `Call` as a flat JSON object and raw files, and back.

Keys are dotted paths, such as "w.data.shape", and values are scalars or lists of scalars. So each
key stands once in a line, and a C program finds it with `strstr`. See `spec/protocol.md`.
"""

import dataclasses
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from qref.config import Attention, Glu, Norm, Rope, Router, Scale
from qref.conformance.case import Call
from qref.conformance.directory import files
from qref.conformance.inputs.sparse import is_sparse
from qref.errors import QrefError
from qref.formats import Format, QTensor, RowFormat
from qref.formats.bank import ExpertBank
from qref.numerics import Array, as_dtype, bits_of
from qref.numerics.tensor_cores import TensorCore

Record: TypeAlias = dict[str, Any]

INPUTS = "inputs"  # the subfolder

_STRUCTURES: dict[str, Any] = {
    kind.__name__: kind for kind in (Attention, ExpertBank, Glu, Norm, Rope, Router, Scale)
}
_ALIGNMENT = 16  # bytes. A view keeps its distance from a multiple of this


def write_call(call: Call, folder: Path) -> Record:
    """Put the call's arrays in `folder`/inputs, and return the object that describes it."""
    record: Record = {"inputs": list(call.inputs), "options": list(call.options)}
    for name, value in call.arguments.items():
        record |= write_value(name, value, folder)
    return record


def read_call(record: Mapping[str, Any], folder: Path) -> Call:
    """The call that `write_call` was given, with fresh arrays of the same strides."""
    try:
        inputs, options = (
            {name: _read(record, name, folder) for name in record[kind]}
            for kind in ("inputs", "options")
        )
    except KeyError as error:
        raise QrefError(f"the key {error} is missing") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise QrefError(f"the call is malformed: {error}") from None
    return Call(inputs, options)


def write_value(key: str, value: Any, folder: Path) -> Record:
    """The keys that describe one argument: `key` itself, or those that start with `key` + "."."""
    if value is not None and key.endswith("dtype"):
        return {key: as_dtype(value).name}
    if isinstance(value, Format | TensorCore):
        return {key: value.name}
    if isinstance(value, np.generic):
        return {key: value.item()}
    if _is_scalar(value):
        return {key: value}
    if isinstance(value, tuple | list) and all(map(_is_scalar, value)):
        return {key: list(value)}

    members: Mapping[Any, Any] = {}
    if isinstance(value, np.ndarray):
        own = _write_array(value, folder)
    elif isinstance(value, QTensor):
        own = {"type": "packed", "format": value.format.name, "shape": list(value.shape)}
        if isinstance(value.format, RowFormat):
            own["ggml_type"] = value.format.ggml_type
        own["parts"], members = list(value.parts), value.parts
    elif isinstance(value, tuple | list):
        own, members = {"type": "list", "count": len(value)}, dict(enumerate(value))
    elif type(value) in _STRUCTURES.values():
        own = {"type": type(value).__name__}
        members = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    else:
        raise QrefError(f"{key} is a {type(value).__name__}, which cannot be written to a file")

    record = {f"{key}.{name}": each for name, each in own.items()}
    for name, member in members.items():
        record |= write_value(f"{key}.{name}", member, folder)
    return record


def _is_scalar(value: object) -> bool:
    return value is None or isinstance(value, bool | int | float | str)


def _read(record: Mapping[str, Any], key: str, folder: Path) -> Any:
    if key in record:
        value = record[key]
        if value is not None and key.endswith("dtype"):
            return files.checked_dtype(value)
        return tuple(value) if isinstance(value, list) else value

    kind = record[f"{key}.type"]
    if kind == "array":
        return _read_array(record, key, folder)
    if kind == "packed":
        parts = {name: _read(record, f"{key}.{name}", folder) for name in record[f"{key}.parts"]}
        return QTensor(record[f"{key}.format"], record[f"{key}.shape"], parts)
    if kind == "list":
        return tuple(_read(record, f"{key}.{n}", folder) for n in range(record[f"{key}.count"]))
    if kind not in _STRUCTURES:
        raise QrefError(f"{key} has the unknown type {kind!r}")
    # A field that the record lacks came later, and its default is the earlier behaviour.
    given = {name.split(".")[1 + key.count(".")] for name in record if name.startswith(f"{key}.")}
    fields = {name: _read(record, f"{key}.{name}", folder) for name in sorted(given - {"type"})}
    return _STRUCTURES[kind](**fields)


def _write_array(array: Array, folder: Path) -> Record:
    """Gaps are part of a case, so they are kept, and filled with ones: NaN, or -1."""
    described = {"type": "array", "dtype": array.dtype.name, "shape": list(array.shape)}
    if is_sparse(array):
        steps = [stride // array.itemsize for stride in array.strides]
        name = files.store_sparse(folder, INPUTS, array)
        return described | {"strides": steps, "offset": 0, "file": name, "sparse": True}
    stored, strides, offset = array, files.dense_strides(array.shape), 0
    is_forward = all(stride > 0 and stride % array.itemsize == 0 for stride in array.strides)
    if is_forward and not array.flags.c_contiguous:
        strides = tuple(stride // array.itemsize for stride in array.strides)
        offset = array.ctypes.data % _ALIGNMENT // array.itemsize
        size = _extent(array.shape, strides, offset) * array.itemsize
        stored = np.full(size, 0xFF, np.uint8).view(bits_of(array).dtype)
        _view(stored, array.shape, strides, offset)[...] = bits_of(array)
    name = files.store(folder, INPUTS, stored)
    return described | {"strides": list(strides), "offset": offset, "file": name}


def _read_array(record: Mapping[str, Any], key: str, folder: Path) -> Array:
    dtype = files.checked_dtype(record[f"{key}.dtype"])
    shape, strides = (files.checked_counts(record[f"{key}.{n}"]) for n in ("shape", "strides"))
    (offset,) = files.checked_counts([record[f"{key}.offset"]])
    name, count = record[f"{key}.file"], _extent(shape, strides, offset)
    if count and 0 in strides:  # a few bytes could stand for any number of elements
        raise QrefError(f"{key} has a stride of 0")
    if record.get(f"{key}.sparse"):
        view = partial(_view, shape=shape, strides=strides, offset=offset)
        return files.fetch_sparse(folder, name, dtype, count, view)
    stored = files.fetch(folder, name, dtype, count)
    return _view(stored, shape, strides, offset) if stored.size else stored.reshape(shape)


def _extent(shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> int:
    """How many elements the file holds."""
    last = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    return 0 if 0 in shape else offset + last + 1


def _view(stored: Array, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Array:
    size = stored.itemsize
    in_bytes = [stride * size for stride in strides]
    return np.ndarray(shape, stored.dtype, stored.view(np.uint8), offset * size, in_bytes)
