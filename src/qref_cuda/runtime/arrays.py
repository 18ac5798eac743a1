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


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """An array in GPU memory. torch, CuPy and Numba can view it without a copy."""

    address: int
    shape: tuple[int, ...]
    dtype: DType
    strides: tuple[int, ...] | None = None  # in bytes; None if contiguous
    stream: int = 0  # where it is being written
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
            "stream": self.stream or 1,  # the interface's name for the default stream
        }

    def numpy(self) -> Array:
        """Wait for it, and copy it to the host."""
        host = np.empty(self.shape, self.dtype)
        call("cuStreamSynchronize", self.stream)
        if self.nbytes:
            call("cuMemcpyDtoH_v2", host.ctypes.data, self.address, self.nbytes)
        return host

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


def is_on_device(array: object) -> bool:
    # torch's interface raises for some device tensors, so it is asked another way.
    return bool(getattr(array, "is_cuda", False)) or hasattr(array, "__cuda_array_interface__")


def view(array: Any, what: str) -> DeviceArray:
    """A device array of any library, which must be on the current GPU."""
    if not is_on_device(array):
        raise QrefError(f"{what} must be a device array, not {type(array).__name__} on the host")
    seen = array if isinstance(array, DeviceArray) else _foreign_view(array)
    if seen.nbytes:
        ordinal = ask("cuPointerGetAttribute", "int", _POINTER_DEVICE_ORDINAL, seen.address)
        if ordinal != current_gpu().ordinal:
            raise QrefError(f"{what} is on GPU {ordinal}, which is not the current one")
    return seen


def _foreign_view(array: Any) -> DeviceArray:
    dtype = as_dtype(array.dtype)  # the interface has no name for bfloat16
    if hasattr(array, "data_ptr"):
        address = array.data_ptr()
        steps = tuple(step * dtype.itemsize for step in array.stride())
        strides = None if array.is_contiguous() else steps
    else:
        interface = array.__cuda_array_interface__
        address, strides = interface["data"][0], interface.get("strides")
    return DeviceArray(address, tuple(array.shape), dtype, strides, owner=array)


def upload(host: Array) -> DeviceArray:
    """A copy that every stream may read at once. Freeing it waits for the device."""
    host = np.asarray(host, order="C")
    if not host.nbytes:
        return DeviceArray(0, host.shape, host.dtype)
    current_gpu()
    array = DeviceArray(
        ask("cuMemAlloc_v2", "address", host.nbytes), host.shape, host.dtype, read_only=True
    )
    weakref.finalize(array, driver().cuMemFree_v2, array.address).atexit = False
    call("cuMemcpyHtoD_v2", array.address, host.ctypes.data, host.nbytes)
    call("cuStreamSynchronize", 0)  # the copy may return while its last piece is on the way
    return array


def allocate(shape: tuple[int, ...], dtype: DType, stream: int) -> DeviceArray:
    """Memory that is taken and given back in `stream`'s order, so that nothing waits."""
    size = math.prod(shape) * dtype.itemsize
    if not size:
        return DeviceArray(0, shape, dtype)
    address = ask("cuMemAllocFromPoolAsync", "address", size, current_gpu().pool, stream)
    array = DeviceArray(address, shape, dtype, stream=stream)
    weakref.finalize(array, driver().cuMemFreeAsync, address, stream).atexit = False
    return array
