"""Triton's CPU interpreter, made to give the bytes that a GPU gives.

The stock interpreter truncates casts to bfloat16, rounds `tl.fma` twice and hands `tl.dot` to
BLAS. Inside `interpret()` they follow `qref.numerics`, for any `@triton.jit` kernel:

    with qref_triton.interpret():
        my_kernel[grid](x, out)  # on CPU tensors

This leans on Triton's internals, which is why the package pins its minor version.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import (
    InterpretedFunction,
    InterpreterBuilder,
    InterpreterOptions,
    TensorHandle,
)
from triton.runtime.jit import JITFunction

from qref import numerics
from qref.errors import UnsupportedError
from qref.launch import Device
from qref.numerics import BFLOAT16, Array
from qref_triton import instructions
from qref_triton.numerics import dot_arithmetic

_stock_cast = InterpreterBuilder.cast_impl
_stock_dot = InterpreterBuilder.create_dot
_stock_patch_lang = interpreter._patch_lang
_OPERATORS = [f"__{name}__" for name in ("add", "sub", "mul", "floordiv", "and", "or", "xor")]
_devices: list[Device] = []


@contextmanager
def interpret(arch: str = "sm_90") -> Iterator[None]:
    """Run every Triton kernel in this process on the CPU, as a card of `arch` would run it."""
    replacements = [
        (JITFunction, "run", _run),
        (JITFunction, "__call__", _call),
        (interpreter, "_patch_lang", _patch_lang),
        (InterpreterBuilder, "cast_impl", _cast),
        (InterpreterBuilder, "create_fma", _fma),
        (InterpreterBuilder, "create_dot", _dot),
        (InterpreterBuilder, "create_inline_asm", _inline_asm),
        # The checks for integer overflow are computed and then ignored.
        (interpreter.interpreter_builder, "options", InterpreterOptions(sanitize_overflow=False)),
        *((tl.constexpr, name, _operator(name)) for name in _OPERATORS),
    ]
    with ExitStack() as stack:
        for owner, name, replacement in replacements:
            stack.enter_context(patch.object(owner, name, replacement))
        stack.enter_context(np.errstate(all="ignore"))  # a GPU overflows in silence
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "All-NaN")  # from tl.max
        _devices.append(Device.of_arch(arch))
        stack.callback(_devices.pop)
        yield


def interpreted_device() -> Device | None:
    """The card that the enclosing `interpret` imitates, if there is one."""
    return _devices[-1] if _devices else None


@cache
def _interpreted(function: Callable[..., Any]) -> InterpretedFunction:
    return InterpretedFunction(function)


def _run(kernel: JITFunction, *args: Any, **kwargs: Any) -> None:
    named = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
    for parameter in kernel.params:
        # The stock interpreter types a scalar by its value, even if it is annotated `tl.int64`.
        if parameter.annotation_type and isinstance(named.get(parameter.name), int | float):
            dtype = tl.str_to_ty(parameter.annotation_type, None)
            data = np.array([named[parameter.name]], interpreter._get_np_dtype(dtype))
            named[parameter.name] = tl.tensor(TensorHandle(data, dtype), dtype)
    _interpreted(kernel.fn).run(**named)


def _call(function: JITFunction, *args: Any, **kwargs: Any) -> Any:
    return _interpreted(function.fn).rewrite()(*args, **kwargs)


def _patch_lang(_: object) -> Any:
    # Helpers such as `tl.sum` are kernels too, and they reach the language through `tl.core`.
    scope = _stock_patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    # NumPy no longer turns an array of one element into an int, which loop bounds relied on.
    scope.set_attr(tl.tensor, "__index__", lambda scalar: int(scalar.handle.data.item()))
    return scope


def _operator(name: str) -> Callable[..., Any]:
    """As in compiled code, a constant combined with a tensor is a tensor and not a constant."""
    stock = getattr(tl.constexpr, name)
    return lambda left, right: (
        NotImplemented if isinstance(right, tl.tensor) else stock(left, right)
    )


def _values(handle: TensorHandle) -> Array:
    """The interpreter keeps bfloat16 as uint16."""
    data: Array = np.asarray(handle.data)
    return data.view(BFLOAT16) if handle.dtype.scalar == tl.bfloat16 else data


def _handle(values: Array, dtype: tl.dtype) -> TensorHandle:
    return TensorHandle(values.view(interpreter._get_np_dtype(dtype)), dtype)


def _cast(builder: InterpreterBuilder, source: TensorHandle, target: tl.dtype) -> TensorHandle:
    floats = {tl.float32: numerics.FLOAT32, tl.float16: numerics.FLOAT16, tl.bfloat16: BFLOAT16}
    values, dtype = _values(source), target.scalar
    if dtype not in floats or source.dtype.scalar.is_fp8():
        return _stock_cast(builder, source, target)
    if source.dtype.scalar.is_int() and values.itemsize < 8:
        values = values.astype(np.int64)
    return _handle(numerics.cast(values, floats[dtype]), dtype)


def _fma(builder: InterpreterBuilder, *operands: TensorHandle) -> TensorHandle:
    if all(operand.dtype.scalar == tl.float16 for operand in operands):
        # float64 rounds this sum only where it lies nowhere near a tie of float16.
        a, b, c = (operand.data.astype(np.float64) for operand in operands)
        return TensorHandle((a * b + c).astype(np.float16), tl.float16)
    if any(operand.dtype.scalar != tl.float32 for operand in operands):
        raise UnsupportedError("the interpreter models tl.fma in float16 and float32 only")
    return _handle(numerics.fma(*map(_values, operands)), tl.float32)


def _dot(
    builder: InterpreterBuilder,
    left: TensorHandle,
    right: TensorHandle,
    start: TensorHandle,
    precision: Any,
    *flags: Any,
) -> TensorHandle:
    dtype = left.dtype.scalar
    if dtype.is_int():
        return _stock_dot(builder, left, right, start, precision, *flags)
    is_chain = dtype == tl.float32 and precision.name == "IEEE"
    if start.dtype.scalar != tl.float32 or not (is_chain or dtype in (tl.float16, tl.bfloat16)):
        raise UnsupportedError(
            "the interpreter models tl.dot into float32, of 16-bit floats or of float32 with "
            'input_precision="ieee"'
        )
    arithmetic = "ieee" if is_chain else dot_arithmetic(_devices[-1].arch)
    a, b, result = _values(left), _values(right), _values(start).copy()
    for batch in np.ndindex(result.shape[:-2]):
        result[batch] = numerics.dot(
            a[batch], b[batch].T, arithmetic=arithmetic, start=result[batch]
        )
    return _handle(result, tl.float32)


def _dot_bytes(left: Array, right: Array, total: Array) -> Array:
    a, b = (np.ascontiguousarray(word)[..., None].view(np.int8) for word in (left, right))
    return np.asarray(total + (a.astype(np.int32) * b).sum(axis=-1, dtype=np.int32))


def _permute(low: Array, high: Array, selector: Array) -> Array:
    pool = low.astype(np.uint64) | high.astype(np.uint64) << 32
    result = np.zeros_like(low)
    for byte in range(4):
        nibble = selector >> 4 * byte & 15
        chosen = (pool >> 8 * (nibble & 7) & 255).astype(np.uint32)
        result |= np.where(nibble & 8, 255 * (chosen >> 7), chosen) << 8 * byte  # 8: its sign only
    return result


_INSTRUCTIONS: dict[str, Callable[..., Array]] = {
    instructions.PERMUTE.value: _permute,
    instructions.COUNT_ONES.value: lambda word: np.bitwise_count(word).astype(np.uint32),
    instructions.DOT_BYTES.value: _dot_bytes,
    instructions.PREFETCH.value: lambda address: address.astype(np.int32),
    instructions.MOVE.value: np.copy,
    instructions.QUIET_HALVES.value: numerics.unify_nans,
}


def _inline_asm(
    builder: InterpreterBuilder, text: str, _: str, operands: Any, types: Any, *flags: Any
) -> Any:
    if text not in _INSTRUCTIONS:
        raise UnsupportedError(f"the interpreter cannot run the inline assembly {text!r}")
    result = _handle(_INSTRUCTIONS[text](*map(_values, operands)), types[0].scalar)
    return SimpleNamespace(get_result=lambda _: result)
