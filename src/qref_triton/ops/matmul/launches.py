"""Launches and kernel arguments that `matmul` shares with the products of `experts`."""

from typing import Any

import torch
import triton.language as tl

from qref.arguments.matmul import MatmulPlan
from qref.launch import ceil_div
from qref.numerics import TensorCore
from qref_triton.ops.dequantize.call import decoding
from qref_triton.ops.matmul.int8.activations import quantize_kernel
from qref_triton.ops.matmul.int8.many_rows import unpack_kernel
from qref_triton.ops.matmul.ladders import Rung
from qref_triton.runtime.arrays import triton_dtype
from qref_triton.runtime.launch import Aligned, Launch
from qref_triton.runtime.weights import AnyWeights, Weights, plain_weights
from qref_triton.runtime.workspace import Views


def staging(plan: MatmulPlan, is_few: bool, x: torch.Tensor, scratch: Views) -> list[Launch]:
    """Bring all of x into the arithmetic's terms, unless the product does that itself."""
    if "x" in scratch:
        return [decoding(plain_weights(x), scratch["x"])]
    if plan.arithmetic != "int8":
        return []
    (rows, pitch), tile = scratch["x_scales"].shape, 16
    arguments = (*matrix(x), *quantized(scratch), plan.width // 32, tile, is_few)
    return [Launch(quantize_kernel, (pitch // tile, rows), arguments)]


def unpacking(weights: AnyWeights, width: int, scratch: Views) -> tuple[Launch, tuple[Any, ...]]:
    """The launch that fills a kernel's `w_codes, w_scales, w_offsets, parts`, and those."""
    offsets = Aligned(scratch["w_offsets"]) if weights.decoder.has_offsets else None
    unpacked = (Aligned(scratch["w"]), Aligned(scratch["w_scales"]), offsets)
    columns, tile_columns, tile_depth = weights.height, 16, 256
    launch = Launch(
        unpack_kernel,
        (ceil_div(width, tile_depth), ceil_div(columns, tile_columns)),
        (*weights.arguments(), *unpacked, columns, width // 32, tile_columns, tile_depth),
    )
    return launch, (*unpacked, weights.decoder.parts)


def stored_rows(weights: AnyWeights) -> torch.Tensor:
    """The numbers of a weight that is read in place."""
    assert isinstance(weights, Weights)
    return weights.rows


def adding_tile(segments: int, rows: int) -> tuple[int, int]:
    """The `COLUMNS, AT_ONCE` of the kernel that adds segments."""
    # A thread takes four columns if there is plenty of work, and else more segments at once.
    tile, most = (512, 16) if rows >= 8 else (128, 64)
    return tile, min(4 if segments <= 4 else 16 if segments <= 16 else 64, most)


def quantized(scratch: Views, rows: slice = slice(None)) -> tuple[Aligned, ...]:
    """A kernel's `x_codes, x_scales, x_sums, pitch`."""
    arrays = (scratch[name][rows] for name in ("x_codes", "x_scales", "x_sums"))
    return *map(Aligned, arrays), Aligned(scratch["x_scales"].shape[1])


def float_constants(plan: MatmulPlan, rung: Rung) -> tuple[Any, ...]:
    """A kernel's `operand_dtype, SEGMENT, ROWS, COLUMNS, DEPTH`."""
    is_tensor_core = isinstance(plan.arithmetic, TensorCore)
    dtype = triton_dtype(plan.compute_dtype) if is_tensor_core else tl.float32
    return dtype, plan.segment, rung.rows, rung.columns, rung.depth


def matrix(rows: torch.Tensor) -> tuple[Aligned, Aligned]:
    """A kernel's pointer and row stride."""
    return Aligned(rows), Aligned(rows.stride(0))


def on_rung(kernel: Any, blocks: tuple[int, ...], arguments: tuple[Any, ...], rung: Rung) -> Launch:
    return Launch(kernel, blocks, arguments, rung.warps, rung.stages, rung.registers)
