"""Raw little-endian arrays in a folder, named by their contents."""

import hashlib
import math
import os
from pathlib import Path, PurePosixPath

import numpy as np

from qref.errors import QrefError
from qref.numerics import Array, as_dtype
from qref.numerics.dtypes import DType

_NAME_DIGITS = 24


def digest(data: bytes) -> str:
    """The start of the SHA-256, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()[:_NAME_DIGITS]


def store(folder: Path, within: str, array: Array) -> str:
    """Write the array's bytes, unless they are there already. Returns the path from `folder`."""
    data = array.tobytes()
    name = f"{within}/{digest(data)}.bin"
    path = folder / name
    try:
        if not (path.is_file() and path.read_bytes() == data):
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}")  # another process may have the same bytes
            partial.write_bytes(data)
            partial.replace(path)
    except OSError as error:
        raise QrefError(f"cannot write {path}: {error.strerror}") from None
    return name


def fetch(folder: Path, name: str, dtype: DType, count: int) -> Array:
    """The `count` elements that `store` wrote."""
    path = located(folder, name)
    try:
        fits = path.is_file() and path.stat().st_size == count * dtype.itemsize
        data = path.read_bytes() if fits else None
    except OSError as error:
        raise QrefError(f"cannot read {folder / name}: {error.strerror}") from None
    if data is None or digest(data) != PurePosixPath(name).stem:
        state = "has changed since it was written" if path.exists() else "is missing"
        raise QrefError(f"{folder / name} {state}")
    return np.frombuffer(data, dtype).copy()


def located(folder: Path, name: str) -> Path:
    """`folder / name`, which neither `..` nor a link may lead out of the folder."""
    try:
        path = Path(os.path.realpath(folder / name))
    except (TypeError, ValueError):
        raise QrefError(f"{name!r} is not a path") from None
    if not path.is_relative_to(os.path.realpath(folder)):
        raise QrefError(f"the path {name!r} leads out of {folder}")
    return path


def checked_dtype(name: object) -> DType:
    dtype = as_dtype(name)
    if dtype.name != name or dtype.kind in "OSUMm" or not dtype.itemsize:
        raise QrefError(f"{name!r} is not the name of a type of number")
    return dtype


def checked_counts(numbers: object) -> tuple[int, ...]:
    """A shape, or strides."""
    if not isinstance(numbers, list) or any(type(n) is not int or n < 0 for n in numbers):
        raise QrefError(f"{numbers!r} is not a list of counts")
    return tuple(numbers)


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
