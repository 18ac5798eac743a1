"""Calling someone else's kernel, and bringing what it returns to the host."""

import importlib
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType

import numpy as np

from qref.conformance.case import Call, Kernel, Outputs
from qref.conformance.kernels.dlpack import from_dlpack
from qref.errors import UnsupportedError
from qref.formats import QTensor
from qref.numerics import Array
from qref.wording import counted

# The suite's modules whose frames lie between it and a kernel.
_CALLERS = re.compile(r"qref\.conformance\.(.+\.)?(calling|case|arrays)")


class KernelFault(Exception):
    """The kernel left no output to judge."""

    def __init__(self, problem: str, message: str) -> None:
        super().__init__(message)
        self.problem = problem


class ChangedInput(Exception):
    """Raised by a wrapper that gave the kernel copies of its inputs, if it changed one.

    The wrapper knows a positional input only by its place, so the message may be "0.data".
    """


def call_kernel(kernel: Kernel, call: Call, count: int = 1) -> Outputs:
    """Its `count` outputs, on the host. Raises only `KernelFault` and `UnsupportedError`."""
    before = {name: array.tobytes() for name, array in call.arrays().items()}
    try:
        returned = call.to(kernel)
    except ChangedInput as change:
        place, dot, part = str(change).partition(".")
        name = list(call.inputs)[int(place)] if place.isdigit() else place
        raise _mutation(name + dot + part) from None
    except KernelFault:
        raise
    except (UnsupportedError, NotImplementedError) as refusal:
        raise UnsupportedError(str(refusal) or type(refusal).__name__) from None
    except (Exception, SystemExit) as error:
        raise KernelFault("raised", f"The kernel raised {error!r}{_origin(error)}.") from error

    for name, array in call.arrays().items():
        if array.tobytes() != before[name]:
            raise _mutation(name)
    outputs = (returned,) if count == 1 else returned
    if not isinstance(outputs, tuple | list) or len(outputs) != count:
        raise KernelFault("type", f"The kernel must return a tuple of {counted(count, 'array')}.")
    return tuple(map(on_the_host, outputs))


def _mutation(name: str) -> KernelFault:
    return KernelFault("mutated", f"The kernel changed its input {name}.")


def _origin(error: BaseException) -> str:
    """The line of the kernel itself that was running."""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if not _CALLERS.fullmatch(str(frame.f_globals.get("__name__"))):
            return f" at {Path(frame.f_code.co_filename).name}:{line}"
    return ""


def on_the_host(output: object) -> Array:
    """Any library's array as NumPy's, or the bytes of a `QTensor`."""
    if isinstance(output, QTensor):
        if "data" not in output.parts:  # the bytes of its parts, end to end
            parts = (on_the_host(part).tobytes() for part in output.parts.values())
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
            return np.asarray(torch_arrays().from_torch(output))
        return from_dlpack(output)
    except Exception as error:
        message = f"The kernel returned {kind} that NumPy cannot take: {error!r}."
        raise KernelFault("type", message) from error


def torch_arrays() -> ModuleType:
    """The conversions to and from torch, which is imported only when someone asks for it."""
    try:
        return importlib.import_module("qref.conformance.runtimes._torch_arrays")
    except ModuleNotFoundError as error:
        raise UnsupportedError(f"{error.name} is not installed: pip install torch") from None
