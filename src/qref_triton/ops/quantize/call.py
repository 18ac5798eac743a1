"""`quantize` as callers see it: checks, transfers, and the cut of x into blocks and tiles."""

import math
from typing import Any

import numpy as np
import torch

from qref.arguments.one_pass import QuantizePlan, checked_result, plan_quantize
from qref.errors import QrefError
from qref.formats import BlockFormat, Format, LayerFormat, QTensor
from qref.formats.fp8 import Fp8
from qref.formats.nvfp4 import Nvfp4
from qref.launch import ceil_div
from qref.launch.rows import next_power_of_two
from qref_triton.encoders import Encoder, find_encoder
from qref_triton.ops.quantize.kernels import Shape, quantize_kernel, survey_kernel
from qref_triton.runtime import arrays
from qref_triton.runtime.launch import Launch
from qref_triton.runtime.rows import RowLaunch, Rows, vector_length

_VALUES = 2048  # for each program, 16 to a thread
_MOST_BLOCKS = 1024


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
    """See `qref.quantize`. On the device, a block that it would refuse gets a scale of NaN."""
    plan = plan_quantize(x, format, importance, fallback=fallback, rule=rule, scale=scale, out=out)
    with arrays.working_on(stream):
        values, parts = arrays.as_tensor(x, "x"), _parts(plan, out)
        for launch in encoding(plan, values, parts):
            launch.run()
        if out is not None:
            return out
        if arrays.on_device(x, plan.scale):
            return QTensor(plan.format, plan.shape, parts)
        on_host = {name: arrays.download(part) for name, part in parts.items()}
        return checked_result(x, QTensor(plan.format, plan.shape, on_host))


def encoding(plan: QuantizePlan, x: torch.Tensor, parts: dict[str, torch.Tensor]) -> list[Launch]:
    """The launches that fill `parts`. What no block owns is cleared here."""
    encoder = find_encoder(plan.format, plan.rule, plan.shape[-1])
    codes, scales, shared = _by_role(plan, parts)
    if x.numel() == 0:
        for name in plan.parts:
            _bytes(parts[name]).zero_()
        return []
    if codes.data_ptr() % encoder.alignment:
        raise QrefError(f"out's codes must be aligned to {encoder.alignment} bytes")
    if scales is not None and encoder.is_swizzled:
        scales.zero_()

    count = min(_VALUES // encoder.size, _MOST_BLOCKS)
    matrices, shape = _shape(plan, encoder, count)
    grid = (ceil_div(shape.rows, count >> shape.shift), ceil_div(shape.blocks, 1 << shape.shift))
    rows = Rows.of(x, "x", plan.shape[-1])
    constants = (count, vector_length([rows], encoder.size))

    def launch(kernel: Any, *arguments: Any) -> Launch:
        return RowLaunch(kernel, (*grid, matrices), (rows, shape, *arguments, *constants))

    if (shape.tile_rows, shape.tile_blocks) == (1, 1) and not isinstance(plan.format, Nvfp4):
        return [launch(quantize_kernel, None, codes, scales, shared, encoder)]
    across = ceil_div(shape.rows, shape.tile_rows) * ceil_div(shape.blocks, shape.tile_blocks)
    tiles = arrays.empty((matrices * across,), np.dtype(np.int32)).zero_()
    return [
        launch(survey_kernel, tiles, encoder.size),
        launch(quantize_kernel, tiles, codes, scales, shared, encoder),
    ]


def _shape(plan: QuantizePlan, encoder: Encoder, count: int) -> tuple[int, Shape]:
    """How many matrices there are, and each one. Only a layer's format cares where they end."""
    split = -2 if isinstance(plan.format, LayerFormat) else 0
    rows, width = math.prod(plan.shape[split:-1]), plan.shape[-1]
    tile = (rows, width) if isinstance(plan.format, Nvfp4) else (1, encoder.size)
    if isinstance(plan.format, Fp8):
        tile = plan.format.tile_shape(rows, width)
    blocks = width // encoder.size
    shift = min(next_power_of_two(blocks), count).bit_length() - 1
    shape = Shape(rows, blocks, min(tile[0], rows), min(tile[1], width) // encoder.size, shift)
    return math.prod(plan.shape[:split]), shape


def _parts(plan: QuantizePlan, out: QTensor | None) -> dict[str, torch.Tensor]:
    parts = {}
    for name, (dtype, shape) in plan.parts.items():
        given = None if out is None else arrays.device_tensor(out.parts[name], "out")
        if given is not None and isinstance(plan.format, BlockFormat) and given.is_contiguous():
            given = _bytes(given).view(shape)  # blocks may come in an array of any shape
        parts[name] = arrays.output(given, shape, dtype)
    return parts | ({} if plan.scale is None else {"scale": arrays.as_tensor(plan.scale, "scale")})


def _by_role(
    plan: QuantizePlan, parts: dict[str, torch.Tensor]
) -> tuple[torch.Tensor, torch.Tensor | None, torch.Tensor | None]:
    """The kernel's `codes, scales, shared`. Every format declares its parts in that order."""
    codes, scales, shared = [*(parts[name] for name in plan.parts), None, None][:3]
    assert codes is not None
    if scales is not None and scales.itemsize == 1:
        scales = _bytes(scales)  # Triton has no 8-bit floats on older cards
    return _bytes(codes), scales, parts.get("scale", shared)


def _bytes(part: torch.Tensor) -> torch.Tensor:
    return part.view(-1).view(torch.uint8) if part.numel() else part.new_empty(0, dtype=torch.uint8)
