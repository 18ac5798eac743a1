"""Encoding: one launch of kernels.cu, after a search for peaks where a scale spans many warps."""

import math
from typing import Any

import numpy as np

from qref.arguments.one_pass import QuantizePlan, checked_result, plan_quantize
from qref.errors import QrefError
from qref.formats import BlockFormat, Format, QTensor
from qref.launch import ceil_div
from qref.numerics.dtypes import DType
from qref_cuda.formats import codebook_address
from qref_cuda.ops.quantize.encoders import Encoder, encoder_for
from qref_cuda.ops.rows import RowCall, is_regular, row_words
from qref_cuda.runtime.arrays import is_on_device, view
from qref_cuda.runtime.compiler import Kernel
from qref_cuda.runtime.spelling import element_type

_SOURCE, _THREADS = "ops/quantize/kernels.cu", 128
_SCALES = 1  # a plan's parts are the codes, then any scales, then any scale for each matrix
CLEARING_KERNEL = Kernel(_SOURCE, "encoders::clear", (_THREADS,))


def quantize(
    x: Any,
    format: str | Format,
    importance: Any = None,
    *,
    fallback: bool = False,
    rule: str | None = None,
    scale: Any = None,
    out: QTensor | None = None,
    stream: Any = None,
) -> QTensor:
    """See `qref.quantize` and `qref.backend.Backend`."""
    plan = plan_quantize(x, format, importance, fallback=fallback, rule=rule, scale=scale, out=out)
    call = RowCall([x, plan.scale], () if out is None else out.parts.values(), stream)
    addresses = [_target(call, plan, name, out) for name in plan.parts]
    is_empty = 0 in plan.shape
    for index, (dtype, shape) in enumerate(plan.parts.values()):
        # No thread writes the padding of swizzled scales, nor the scale of an empty matrix.
        if is_empty or (index == _SCALES and _is_swizzled(plan)):
            _clear(call, addresses[index], math.prod(shape) * dtype.itemsize)
    cache_scale = None if plan.scale is None else call.read(plan.scale, "scale")
    if not is_empty:
        given = cache_scale.address if cache_scale else _table(call, plan.format)
        _encode(call, plan, x, addresses, given)
    if out is not None:
        return out

    parts = dict(zip(plan.parts, call.results(), strict=True))
    on_host = any(isinstance(part, np.ndarray) for part in parts.values())
    if cache_scale:
        parts["scale"] = plan.scale if on_host or is_on_device(plan.scale) else cache_scale
    w = QTensor(plan.format, plan.shape, parts)
    return checked_result(x, w) if on_host else w


def encoding_kernel(encoder: Encoder, dtype: DType, regular: bool) -> Kernel:
    return Kernel(_SOURCE, "encoders::quantize", (encoder.type, element_type(dtype), regular))


def peaks_kernel(encoder: Encoder, dtype: DType, regular: bool) -> Kernel:
    arguments = (element_type(dtype), encoder.block_size, regular)
    return Kernel(_SOURCE, "encoders::find_peaks", arguments)


def _encode(call: RowCall, plan: QuantizePlan, x: Any, addresses: list[int], given: int) -> None:
    """`addresses` are those of the plan's parts. For `given`, see encoder.cuh's Others."""
    encoder, rows = encoder_for(plan), call.source(x, "x", plan.shape[-1])
    regular = is_regular([rows], encoder.block_size)
    *stack, outputs, inputs = (1, *plan.shape)
    count = math.prod(plan.shape) // encoder.block_size
    source = (*row_words([rows]), count, inputs // encoder.block_size)
    down, across = ceil_div(outputs, encoder.tile[0]), ceil_div(inputs, encoder.tile[1])
    tiles, blocks = (outputs, *encoder.tile, down, across), (ceil_div(count, _THREADS), 1)
    peaks = 0
    if encoder.needs_peaks:
        size = 4 * math.prod(stack) * down * across
        peaks = call.scratch(size, None)
        _clear(call, peaks, size)
        kernel = peaks_kernel(encoder, plan.x_dtype, regular)
        call.launch(kernel, blocks, (_THREADS, 1), (*source, peaks, *tiles))
    codes, scales, matrix_scales, *_ = (*addresses, 0, 0)
    others = (scales, _is_swizzled(plan), matrix_scales, given, peaks, *tiles)
    kernel = encoding_kernel(encoder, plan.x_dtype, regular)
    call.launch(kernel, blocks, (_THREADS, 1), (*source, codes, *others))


def _target(call: RowCall, plan: QuantizePlan, name: str, out: QTensor | None) -> int:
    """The address of a part of the result."""
    dtype, shape = plan.parts[name]
    if out is None:
        return call.target(None, shape, dtype, width=1).address
    part = view(out.parts[name], f"out's {name}")  # QTensor has checked its size
    if part.strides is not None or part.read_only:
        raise QrefError(f"out's {name} must be contiguous and writable")
    return part.address


def _table(call: RowCall, format: Format) -> int:
    return codebook_address(call, format) if isinstance(format, BlockFormat) else 0


def _is_swizzled(plan: QuantizePlan) -> bool:
    return getattr(plan.format, "is_swizzled", False)


def _clear(call: RowCall, address: int, size: int) -> None:
    call.launch(CLEARING_KERNEL, (ceil_div(size, _THREADS), 1), (_THREADS, 1), (address, size))
