"""Handing a kernel its arguments as another library's arrays."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np

from qref.conformance.case import Call, Kernel
from qref.conformance.kernels.calling import ChangedInput, on_the_host, torch_arrays
from qref.errors import QrefError
from qref.formats import QTensor
from qref.formats.bank import ExpertBank
from qref.numerics import Array

Converter: TypeAlias = Callable[[Array], Any]

# "numpy", "torch", "torch:DEVICE", or a function that makes a library's array of a NumPy one.
Arrays: TypeAlias = str | Converter


def as_numpy_kernel(implementation: Any, arrays: Arrays) -> Any:
    """A kernel, or a module of them, that takes `arrays`, as one that takes NumPy's."""
    if arrays == "numpy" or isinstance(implementation, str | None):
        return implementation
    convert = arrays if callable(arrays) else _converter(arrays)
    if callable(implementation):
        return _converting(implementation, convert)
    return _ConvertingModule(implementation, convert)


def _converter(name: str) -> Converter:
    library, _, device = str(name).partition(":")
    if library != "torch":
        raise QrefError(f"arrays is 'numpy', 'torch', 'torch:DEVICE' or a function, not {name!r}")
    convert = partial(torch_arrays().to_torch, device=device or "cpu")
    try:
        convert(np.zeros(1, np.uint8))
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise QrefError(f"torch cannot use the device {device!r}: {reason}") from None
    return convert


class _ConvertingModule:
    def __init__(self, module: object, convert: Converter) -> None:
        self._module, self._convert = module, convert

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        return _converting(found, self._convert) if callable(found) else found


def _converting(kernel: Kernel, convert: Converter) -> Kernel:
    @wraps(kernel, updated=())
    def converted(*inputs: Any, **options: Any) -> Any:
        watched = []

        def watching(name: str, array: Array) -> Any:
            # The kernel gets a copy, so it is the copy that it may not change.
            copy = convert(array)
            if hasattr(copy, "__dlpack__"):
                watched.append((name, copy, on_the_host(copy).tobytes()))
            return copy

        def argument(name: str, value: Any) -> Any:
            if isinstance(value, np.dtype):
                return convert(np.zeros(1, value)).dtype
            return map_arrays(watching, name, value)

        returned = kernel(
            *(argument(str(place), value) for place, value in enumerate(inputs)),
            **{name: argument(name, value) for name, value in options.items()},
        )
        for name, copy, before in watched:
            if on_the_host(copy).tobytes() != before:
                raise ChangedInput(name)
        return returned

    return converted


def map_arrays(function: Callable[[str, Array], Any], name: str, value: Any) -> Any:
    """An argument with `function(name, array)` in place of each array that it holds."""
    if isinstance(value, np.ndarray):
        return function(name, value)
    if type(value) is tuple:
        return tuple(map_arrays(function, f"{name}.{at}", each) for at, each in enumerate(value))
    if isinstance(value, ExpertBank):
        fields = vars(value).items()
        return replace(value, **{k: map_arrays(function, f"{name}.{k}", v) for k, v in fields})
    if isinstance(value, QTensor):
        parts = {k: function(f"{name}.{k}", part) for k, part in value.parts.items()}
        # Past the constructor, which has checked these parts and may not know the new dtypes.
        tensor = object.__new__(QTensor)
        vars(tensor).update(vars(value), parts=MappingProxyType(parts))
        return tensor
    return value


def copied(call: Call) -> Call:
    """`call` with contiguous copies of its arrays, for a kernel that may write to them."""
    copy = partial(map_arrays, lambda name, array: array.copy())
    return call.having(**{name: copy(name, value) for name, value in call.arguments.items()})
