"""Calling someone else's kernel, and bringing what it returns to the host."""

import sys
import traceback
from pathlib import Path
from typing import Any

import numpy as np

from qref.conformance.case import Call, Kernel, Outputs
from qref.conformance.wording import counted
from qref.errors import UnsupportedError
from qref.formats import QTensor
from qref.numerics import Array, as_dtype


class KernelFault(Exception):
    """The kernel left no output to judge."""

    def __init__(self, problem: str, message: str) -> None:
        super().__init__(message)
        self.problem = problem


def call_kernel(kernel: Kernel, call: Call, count: int = 1) -> Outputs:
    """Its `count` outputs, on the host. Raises only `KernelFault` and `UnsupportedError`."""
    before = {name: array.tobytes() for name, array in call.arrays().items()}
    try:
        returned = call.to(kernel)
    except (UnsupportedError, NotImplementedError) as refusal:
        raise UnsupportedError(str(refusal) or type(refusal).__name__) from None
    except (Exception, SystemExit) as error:
        raise KernelFault("raised", f"The kernel raised {error!r}{_origin(error)}.") from error

    for name, array in call.arrays().items():
        if array.tobytes() != before[name]:
            raise KernelFault("mutated", f"The kernel changed its input {name}.")
    outputs = (returned,) if count == 1 else returned
    if not isinstance(outputs, tuple | list) or len(outputs) != count:
        raise KernelFault("type", f"The kernel must return a tuple of {counted(count, 'array')}.")
    return tuple(map(_on_the_host, outputs))


def _origin(error: BaseException) -> str:
    """The line of the kernel itself that was running: the frame below `Call.to`."""
    frames = traceback.extract_tb(error.__traceback__)[2:]
    return f" at {Path(frames[0].filename).name}:{frames[0].lineno}" if frames else ""


def _on_the_host(output: object) -> Array:
    if isinstance(output, QTensor):
        if "data" not in output.parts:  # the bytes of its parts, end to end
            parts = (_on_the_host(part).tobytes() for part in output.parts.values())
            return np.frombuffer(b"".join(parts), np.uint8)
        output = output.parts["data"]
    if isinstance(output, np.ndarray):
        return np.asarray(output)
    kind = "None" if output is None else f"a {type(output).__name__}"
    if not hasattr(output, "__dlpack__"):
        raise KernelFault("type", f"The kernel returned {kind}, not an array.")
    torch = sys.modules.get("torch")  # whoever returns a tensor has imported it already
    try:
        if torch and isinstance(output, torch.Tensor):
            return _from_torch(output, torch)
        return np.from_dlpack(output, device="cpu")
    except Exception as error:
        message = f"The kernel returned {kind} that NumPy cannot take: {error!r}."
        raise KernelFault("type", message) from error


def _from_torch(tensor: Any, torch: Any) -> Array:
    """By way of integers, because neither DLPack nor torch hands bfloat16 to NumPy."""
    integers = tensor.detach().cpu().view(getattr(torch, f"int{8 * tensor.element_size()}"))
    return np.asarray(integers.numpy()).view(as_dtype(tensor.dtype))
