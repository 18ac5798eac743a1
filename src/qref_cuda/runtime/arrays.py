"""Device memory: our own, and other libraries' seen through the CUDA array interface."""

import math
import weakref
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from qref.errors import QrefError
from qref.numerics import Array, as_dtype
from qref.numerics.dtypes import DType
from qref_cuda.runtime.driver import ask, call, current_gpu
from qref_cuda.runtime.libraries import driver

_POINTER_DEVICE_ORDINAL = 9


class Matrix(NamedTuple):
    """Rows of `width` values, `pitch` bytes apart. Kernels take it as it is; see launch.cuh."""

    address: int
    rows: int
    width: int
    pitch: int

    def take(self, rows: range) -> "Matrix":
        return self._replace(address=self.address + rows.start * self.pitch, rows=len(rows))

    def aligned(self, alignment: int) -> bool:
        """Whether every row starts at a multiple of `alignment`."""
        return self.address % alignment == 0 and (self.rows <= 1 or self.pitch % alignment == 0)


ABSENT = Matrix(0, 0, 0, 0)


class Stream(NamedTuple):
    """A CUDA stream, and the object that would destroy it if let go."""

    handle: int = 0
    owner: object = None

    @classmethod
    def of(cls, stream: Any) -> "Stream":
        if hasattr(stream, "__cuda_stream__"):
            return cls(stream.__cuda_stream__()[1], stream)
        handle = getattr(stream, "cuda_stream", stream)
        if not isinstance(handle, int):
            kind = type(stream).__name__
            raise QrefError(f"stream must be a CUDA stream or its handle, not {kind}")
        return cls(handle, stream)


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """An array in GPU memory. Other libraries view it through the CUDA array interface."""

    address: int
    shape: tuple[int, ...]
    dtype: DType
    strides: tuple[int, ...] | None = None  # in bytes; None if contiguous
    stream: Stream = field(default=Stream(), repr=False)  # where it was made
    read_only: bool = False
    owner: object = field(default=None, repr=False)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "data": (self.address, self.read_only),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
            "stream": self.stream.handle or 1,  # the interface's name for the default stream
        }

    def numpy(self) -> Array:
        """Wait for the device, and copy it to the host."""
        call("cuCtxSynchronize")  # as `out=`, it may have been written on any stream
        if self.strides is None or not self.nbytes:
            return _download(self.address, self.shape, self.dtype)
        # A view comes back with its gaps, from its lowest value to its highest.
        reaches = [(n - 1) * step for n, step in zip(self.shape, self.strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        size = sum(map(abs, reaches)) + self.dtype.itemsize
        stretch = _download(self.address - before, (size,), np.dtype(np.uint8))
        return np.ndarray(self.shape, self.dtype, stretch, before, self.strides).copy()

    def matrix(self, what: str) -> Matrix:
        """Its last axis as rows. They must be dense and evenly spaced: nothing is copied."""
        *outer, width = self.shape or (1,)
        rows, pitch = math.prod(outer), width * self.dtype.itemsize
        if self.strides is not None and self.nbytes:
            steps = [(n, step) for n, step in zip(outer, self.strides, strict=False) if n > 1]
            pitch = steps[-1][1] if steps else pitch
            spans = [n * step for n, step in steps[1:]]
            even = spans == [step for _, step in steps[:-1]]
            if not even or (width > 1 and self.strides[-1] != self.dtype.itemsize):
                raise QrefError(f"{what} needs dense, evenly spaced rows: make it contiguous")
        return Matrix(self.address, rows, width, pitch)


def dense_strides(shape: tuple[int, ...], dtype: DType) -> tuple[int, ...]:
    """Those of a contiguous array, in bytes."""
    return tuple(math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))


def is_on_device(array: object) -> bool:
    # torch's interface raises for some device tensors, so it is asked another way.
    return bool(getattr(array, "is_cuda", False)) or hasattr(array, "__cuda_array_interface__")


def view(array: Any, what: str) -> DeviceArray:
    """A device array of any library, which must be on the current GPU."""
    if not is_on_device(array):
        raise QrefError(f"{what} is a {type(array).__name__} on the host, not a device array")
    seen = array if isinstance(array, DeviceArray) else _foreign_view(array)
    if seen.nbytes:
        if any(step % seen.dtype.itemsize for step in (seen.address, *(seen.strides or ()))):
            raise QrefError(f"{what} is not aligned for {seen.dtype}")
        ordinal = ask("cuPointerGetAttribute", "int", _POINTER_DEVICE_ORDINAL, seen.address)
        if ordinal != current_gpu().ordinal:
            raise QrefError(f"{what} is on GPU {ordinal}, which is not the current one")
    return seen


def producers_stream(on_device: list[Any]) -> Stream:
    """The stream of the first of these arrays that names one, or the default stream."""
    seen = (one if isinstance(one, DeviceArray) else _foreign_view(one) for one in on_device)
    return next((one.stream for one in seen if one.stream.handle > 1), Stream())


def _foreign_view(array: Any) -> DeviceArray:
    shape, dtype = tuple(array.shape), as_dtype(array.dtype)  # the interface has no bfloat16
    if hasattr(array, "data_ptr"):
        steps = [step * dtype.itemsize for step in array.stride()]
        interface: Any = {"data": (array.data_ptr(), False), "strides": steps}
    else:
        interface = array.__cuda_array_interface__
    address, read_only = interface["data"]
    dense = dense_strides(shape, dtype)
    strides = tuple(interface.get("strides") or dense)
    gaps = 0 not in shape and any(
        n > 1 and a != b for n, a, b in zip(shape, strides, dense, strict=True)
    )
    stream = Stream(interface.get("stream") or 0, array)
    return DeviceArray(address, shape, dtype, strides if gaps else None, stream, read_only, array)


def reserve(shape: tuple[int, ...], dtype: DType) -> DeviceArray:
    """Memory that its maker fills once, and that belongs to no stream. Freeing it waits."""
    size = math.prod(shape) * dtype.itemsize
    if not size:
        return DeviceArray(0, shape, dtype)
    current_gpu()
    array = DeviceArray(ask("cuMemAlloc_v2", "address", size), shape, dtype, read_only=True)
    weakref.finalize(array, driver().cuMemFree_v2, array.address).atexit = False
    return array


def upload(host: Array) -> DeviceArray:
    """A copy that every stream may read at once."""
    host = np.asarray(host, order="C")
    array = reserve(host.shape, host.dtype)
    if host.nbytes:
        call("cuMemcpyHtoD_v2", array.address, host.ctypes.data, host.nbytes)
        call("cuStreamSynchronize", 0)  # the copy may return while its last piece is on the way
    return array


def _download(address: int, shape: tuple[int, ...], dtype: DType) -> Array:
    host = np.empty(shape, dtype)
    if host.nbytes:
        call("cuMemcpyDtoH_v2", host.ctypes.data, address, host.nbytes)
    return host


def allocate(shape: tuple[int, ...], dtype: DType, stream: Stream) -> DeviceArray:
    """Memory that is taken and given back in `stream`'s order, so that nothing waits."""
    size = math.prod(shape) * dtype.itemsize
    if not size:
        return DeviceArray(0, shape, dtype)
    address = ask("cuMemAllocFromPoolAsync", "address", size, current_gpu().pool, stream.handle)
    array = DeviceArray(address, shape, dtype, stream=stream)
    weakref.finalize(array, _give_back, address, stream).atexit = False
    return array


def _give_back(address: int, stream: Stream) -> None:
    driver().cuMemFreeAsync(address, stream.handle)
