"""One call of an operation: where its arrays live, its stream, and its launches."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from qref.errors import QrefError, UnsupportedError
from qref.launch import Device, grid_chunks, restricted
from qref.launch.rows import require_distinct
from qref.numerics.dtypes import DType
from qref_cuda.runtime import arrays
from qref_cuda.runtime.arrays import DeviceArray, Stream
from qref_cuda.runtime.compiler import Kernel
from qref_cuda.runtime.driver import call, current_gpu
from qref_cuda.runtime.functions import load
from qref_cuda.runtime.libraries import ffi, nvrtc

_OVERLAP_PREVIOUS_KERNEL = 6  # CUlaunchAttributeID: programmatic stream serialization


def device() -> Device:
    """Where kernels will run. Without a GPU, `UnsupportedError` says what is missing."""
    nvrtc()
    return restricted(current_gpu().device)


class Call:
    """Host inputs give a host result. With any on the device, the result stays there.

    If an input is a torch tensor, so is the result, and the stream defaults to torch's current
    one; otherwise to the one that an input was written on. torch is never imported: whoever has a
    tensor has imported it.
    """

    def __init__(self, inputs: Iterable[Any], out: Any, stream: Any) -> None:
        self.device = device()
        self.gpu = current_gpu()
        self._out = out
        self._results: list[Any] = []
        self._held: list[DeviceArray] = []  # until every launch that uses them is queued
        on_device = [array for array in (*inputs, out) if arrays.is_on_device(array)]
        self._stays_on_device = bool(on_device)
        self._torch_tensor = next((one for one in on_device if hasattr(one, "new_empty")), None)
        if stream is None and self._torch_tensor is not None:
            stream = sys.modules["torch"].cuda.current_stream()
        self._stream = arrays.producers_stream(on_device) if stream is None else Stream.of(stream)

    def read(self, array: Any, what: str) -> DeviceArray:
        on_host = isinstance(array, np.ndarray)
        self._held.append(arrays.upload(array) if on_host else arrays.view(array, what))
        return self._held[-1]

    def output(self, shape: tuple[int, ...], dtype: DType) -> DeviceArray:
        """Where the one result of this call goes."""
        out = self._add_result(self._out, shape, dtype)
        out.matrix("out")  # refuses rows that are not dense and evenly spaced
        return out

    def _add_result(self, out: Any, shape: tuple[int, ...], dtype: DType) -> DeviceArray:
        """The caller's `out`, if it can take a result of this shape and dtype, or new memory."""
        out = self._new_result(shape, dtype) if out is None else out
        seen = arrays.view(out, "out")
        if (seen.shape, seen.dtype) != (shape, dtype):
            given = f"{seen.dtype} {list(seen.shape)}"
            raise QrefError(f"out must be {dtype} {list(shape)}, not {given}")
        if seen.read_only:
            raise QrefError("out is read-only")
        require_distinct(shape, seen.strides)
        self._results.append(out)
        return seen

    def _new_result(self, shape: tuple[int, ...], dtype: DType) -> Any:
        if self._torch_tensor is None:
            return arrays.allocate(shape, dtype, self._stream)
        # torch reuses a block at once for the stream that it was made on, so that must be ours.
        torch, handle = sys.modules["torch"], self._stream.handle
        ours = torch.cuda.ExternalStream(handle) if handle else torch.cuda.default_stream()
        with torch.cuda.stream(ours):
            return self._torch_tensor.new_empty(shape, dtype=getattr(torch, dtype.name))

    def scratch(self, size: int, workspace: Any) -> int:
        """The address of `size` bytes: the caller's `workspace`, checked, or new memory."""
        if workspace is None:
            self._held.append(arrays.allocate((size,), np.dtype(np.uint8), self._stream))
            return self._held[-1].address
        given = arrays.view(workspace, "workspace")
        if given.nbytes < size or given.strides or given.address % 16 or given.read_only:
            raise QrefError(f"workspace must be {size} writable, contiguous bytes, aligned to 16")
        return given.address

    def is_captured(self) -> bool:
        """Whether the launches go into a CUDA graph, and so may run again at any later time."""
        status = ffi().new("int *")
        call("cuStreamIsCapturing", self._stream.handle, status)
        return bool(status[0])

    def wait(self) -> None:
        """Until every launch so far is done."""
        call("cuStreamSynchronize", self._stream.handle)

    def results(self) -> list[Any]:
        return [one if self._stays_on_device else one.numpy() for one in self._results]

    def result(self) -> Any:
        (only,) = self.results()
        return only

    def launch(
        self,
        kernel: Kernel,
        blocks: tuple[int, int],
        threads: tuple[int, int],
        arguments: Iterable[int],
        shared_bytes: int = 0,
        early: bool = False,
    ) -> None:
        """Run `kernel` on a grid of any size. Its parameters are a Chunk, then `arguments`.

        An `early` kernel may start before the previous one ends, and must itself wait for it.
        """
        if shared_bytes > self.device.shared_bytes:
            raise UnsupportedError(
                f"{kernel} needs {shared_bytes} bytes of shared memory, and {self.device.name} "
                f"has {self.device.shared_bytes}"
            )
        overlap = ffi().new("launch_attribute *", {"id": _OVERLAP_PREVIOUS_KERNEL, "value": 1})
        attributes = (overlap, int(early and self.device.arch >= 90))
        words = tuple(arguments)
        for chunk in grid_chunks(blocks, self.device):
            layout = ((*chunk.size, 1), (*threads, 1), shared_bytes, self._stream.handle)
            config = ffi().new("launch_config *", (*layout, *attributes))
            all_words = (*chunk.first, *words)
            load(self.gpu, kernel, self.device.arch, len(all_words)).launch(config, all_words)
