"""Raw little-endian arrays in a folder, named by their contents."""

import hashlib
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.lib.array_utils import byte_bounds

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
    if not (path.is_file() and path.read_bytes() == data):
        with _replacing(path) as partial:
            partial.write_bytes(data)
    return name


def store_sparse(folder: Path, within: str, array: Array) -> str:
    """`store` with the array's own strides. Its gaps are holes, and no part of the name."""
    name, (start, stop) = f"{within}/sparse-{digest(array.tobytes())}.bin", byte_bounds(array)
    with _replacing(folder / name) as partial:
        memory = np.memmap(partial, mode="w+", shape=stop - start)
        np.ndarray(array.shape, array.dtype, memory, strides=array.strides)[...] = array
        del memory  # Windows does not rename a file that is mapped
    return name


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Meanwhile, a file that cannot be written is a `QrefError` that names it."""
    try:
        yield
    except OSError as error:
        raise QrefError(f"cannot write {error.filename or folder}: {error.strerror}") from None


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write, which then takes the place of `path` in one step."""
    partial = path.with_suffix(f".{os.getpid()}")  # another process may have the same bytes
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        partial.replace(path)
    except OSError as error:
        raise QrefError(f"cannot write {path}: {error.strerror}") from None


def fetch(folder: Path, name: str, dtype: DType, count: int) -> Array:
    """The `count` elements that `store` wrote."""
    return _checked(folder, name, count * dtype.itemsize, lambda path: np.fromfile(path, dtype))


def fetch_sparse(
    folder: Path, name: str, dtype: DType, count: int, view: Callable[[Array], Array]
) -> Array:
    """The `view` of a file of `count` elements that `store_sparse` wrote. It is read-only."""
    size = count * dtype.itemsize
    return _checked(folder, name, size, lambda path: view(np.memmap(path, dtype, mode="r")))


def _checked(folder: Path, name: str, size: int, read: Callable[[Path], Array]) -> Array:
    """What `read` makes of a file, which must have this size and the digest in its name."""
    path = located(folder, name)
    try:
        array = read(path) if path.is_file() and path.stat().st_size == size else None
    except OSError as error:
        raise QrefError(f"cannot read {folder / name}: {error.strerror}") from None
    if array is None or not PurePosixPath(name).stem.endswith(digest(array.tobytes())):
        state = "has changed since it was written" if path.exists() else "is missing"
        raise QrefError(f"{folder / name} {state}")
    return array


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
