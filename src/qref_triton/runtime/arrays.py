"""Moving arrays between NumPy and torch, and checking those that are already on the device."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
import triton.language as tl

from qref.errors import QrefError
from qref.formats import QTensor
from qref.numerics import Array, as_dtype
from qref.numerics.dtypes import DType
from qref_triton.interpreter import interpreted_device
from qref_triton.runtime.launch import device


def torch_device() -> torch.device:
    """Where kernels read and write. For the interpreter, that is host memory."""
    if interpreted_device() is not None:
        return torch.device("cpu")
    device()  # says what is missing if there is no GPU
    return torch.device("cuda", torch.cuda.current_device())


def torch_dtype(dtype: DType) -> torch.dtype:
    result: torch.dtype = getattr(torch, dtype.name)
    return result


def triton_dtype(dtype: DType) -> tl.dtype:
    return getattr(tl, dtype.name)


def on_device(*arrays: object) -> bool:
    """Whether the result of an operation on `arrays` stays on the device."""
    return any(hasattr(a, "data_ptr") or hasattr(a, "__cuda_array_interface__") for a in arrays)


def empty(shape: tuple[int, ...], dtype: DType) -> torch.Tensor:
    return torch.empty(shape, dtype=torch_dtype(dtype), device=torch_device())


def upload(array: Array) -> torch.Tensor:
    """A contiguous copy on the device. It travels as bytes, since torch lacks NumPy's bfloat16."""
    result = empty(array.shape, array.dtype)
    if array.size:
        with warnings.catch_warnings(action="ignore"):  # torch distrusts read-only memory maps
            host = torch.from_numpy(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        result.view(-1).view(torch.uint8).copy_(host)
    return result


def download(tensor: torch.Tensor) -> Array:
    """A NumPy copy of a contiguous tensor."""
    result = np.empty(tuple(tensor.shape), as_dtype(tensor.dtype))
    if result.size:
        torch.from_numpy(result.reshape(-1).view(np.uint8)).copy_(tensor.view(-1).view(torch.uint8))
    return result


def device_tensor(array: Any, role: str) -> torch.Tensor:
    """A caller's device array as a torch tensor over the same memory."""
    here = torch_device()
    if not on_device(array):
        raise QrefError(f"{role} must be an array on {here}, not {type(array).__name__}")
    try:
        tensor = array.detach() if isinstance(array, torch.Tensor) else torch.as_tensor(array)
    except TypeError as error:  # the CUDA array interface's read-only arrays, and its bfloat16
        raise QrefError(f"torch cannot view {role}: {error}") from None
    if tensor.device != here:
        raise QrefError(f"{role} is on {tensor.device}, but kernels run on {here}")
    return tensor


def as_tensor(array: Any, role: str) -> torch.Tensor:
    """An input on the device. One that is already there is never copied."""
    if isinstance(array, np.ndarray):
        return upload(np.asarray(array))
    return device_tensor(array, role)


def contiguous_parts(w: QTensor) -> dict[str, torch.Tensor]:
    """Every part of a tensor on the device, where it may have no gaps."""
    parts = {}
    with naming(w):
        for name, array in w.parts.items():
            part = parts[name] = as_tensor(array, name)
            if not part.is_contiguous():
                raise QrefError(f"{name} must be contiguous, but has strides {list(part.stride())}")
    return parts


@contextmanager
def naming(w: QTensor) -> Iterator[None]:
    """Put the name of `w` in the message of an error, which keeps its type."""
    try:
        yield
    except QrefError as error:
        raise type(error)(*w.error(str(error)).args) from None


def as_rows(array: Any, shape: tuple[int, int], role: str) -> torch.Tensor:
    """An input as a matrix on the device. One that is already there is never copied."""
    tensor = as_tensor(array, role)
    with suppress(RuntimeError):  # the leading axes may have no common stride
        rows = tensor.view(shape)
        if rows.stride(1) == 1 or shape[1] == 1 or 0 in shape:
            return rows
    raise QrefError(
        f"{role} must have contiguous, evenly spaced rows, but has shape {list(tensor.shape)} "
        f"and strides {list(tensor.stride())}"
    )


def output(out: Any, shape: tuple[int, ...], dtype: DType) -> torch.Tensor:
    """The tensor to write a result to: a caller's `out=` if there is one."""
    if out is None:
        return empty(shape, dtype)
    tensor = device_tensor(out, "out")
    if (tuple(tensor.shape), tensor.dtype) != (shape, torch_dtype(dtype)):
        raise QrefError(
            f"out must be {dtype} of shape {list(shape)}, "
            f"not {as_dtype(tensor.dtype)} of shape {list(tensor.shape)}"
        )
    if not tensor.is_contiguous():
        raise QrefError(f"out must be contiguous, but has strides {list(tensor.stride())}")
    return tensor


def delivered(result: torch.Tensor, out: Any, *inputs: object) -> Any:
    """What an operation returns: `out` itself, or `result` on the side that `inputs` came from."""
    if out is not None:
        return out
    return result if on_device(*inputs) else download(result)


def is_captured() -> bool:
    """Whether launches now go into a CUDA graph, and so may run again at any later time."""
    return interpreted_device() is None and torch.cuda.is_current_stream_capturing()


def wait() -> None:
    """Until the current stream has done its work."""
    if interpreted_device() is None:
        torch.cuda.current_stream().synchronize()


@contextmanager
def working_on(stream: Any) -> Iterator[None]:
    """Allocate, copy and launch on `stream`: torch's, a raw handle, or None for the current one."""
    here = torch_device()
    handle = getattr(stream, "cuda_stream", stream)
    if handle is not None and not isinstance(handle, int):
        raise QrefError(f"stream must be a CUDA stream or its handle, not {type(stream).__name__}")
    if handle is None or here.type == "cpu":
        yield
        return
    external = (
        torch.cuda.get_stream_from_external(handle) if handle else torch.cuda.default_stream()
    )
    with torch.cuda.stream(external):
        yield
