"""The launches that make up a checked call of `matmul`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton.language as tl

from qref.arguments.matmul import MatmulPlan, Product
from qref.launch import ceil_div
from qref.launch.ladder import choose_rung
from qref.numerics import TensorCore
from qref_triton.ops.dequantize import decoding
from qref_triton.ops.matmul import floats, int8
from qref_triton.ops.matmul.ladders import Rung, ladder
from qref_triton.ops.matmul.results import add_segments_kernel
from qref_triton.ops.matmul.scratch import is_read_in_place
from qref_triton.runtime.launch import Aligned, Launch, device
from qref_triton.runtime.weights import Weights, device_weights, plain_weights


def takes_few_rows_kernel(plan: MatmulPlan) -> bool:
    """The choice of kernel, which decides the scratch and so is made without compiling."""
    rows = plan.rows // max(plan.batch, 1)
    rungs = ladder(plan.arithmetic)
    return choose_rung(rungs, lambda rung: rows <= rung.most_rows, lambda _: 0, device()).is_few


class Slice(NamedTuple):
    """Some rows of x, some rows of a weight, and the block of the result that they fill."""

    rows: slice
    weights: Weights
    is_in_place: bool
    bias: torch.Tensor | None
    out: torch.Tensor

    def result_arguments(self) -> tuple[Any, ...]:
        """A kernel's `bias, out, out_stride`."""
        return self.bias, Aligned(self.out), Aligned(self.out.stride(0))


@dataclass(frozen=True)
class Schedule:
    """x is [rows, width] and out is [rows, columns]."""

    plan: MatmulPlan
    is_few: bool
    x: torch.Tensor
    bias: torch.Tensor | None
    out: torch.Tensor
    scratch: dict[str, torch.Tensor]
    slice_columns: int

    def launches(self) -> list[Launch]:
        """All of them, so that whatever is refused is refused before anything is written."""
        weights = {part: device_weights(part.tensor) for part in self.plan.parts}
        launches = self._staging()
        for product in self.plan.products():
            for piece in self._slices(product, weights[product.part]):
                launches += self._multiplying(piece, self._rung(piece))
        return launches

    def _staging(self) -> list[Launch]:
        if "x" in self.scratch:
            return [decoding(plain_weights(self.x), self.scratch["x"])]
        if self.plan.arithmetic != "int8":
            return []
        rows, groups, tile = self.plan.rows, self.plan.width // 32, 16
        quantized = self._quantized(slice(None))
        arguments = (*_matrix(self.x), *quantized, groups, tile, self.is_few)
        return [
            Launch(
                int8.quantize_kernel, (self.scratch["x_scales"].shape[1] // tile, rows), arguments
            )
        ]

    def _slices(self, product: Product, weights: Weights) -> Iterator[Slice]:
        rows = slice(product.rows.start, product.rows.stop)
        is_in_place = is_read_in_place(product.part.format, self.plan)
        for start in range(0, len(product.weight_rows), self.slice_columns):
            source = product.weight_rows[start : start + self.slice_columns]
            columns = product.part.columns[start : start + self.slice_columns]
            yield Slice(
                rows,
                weights._replace(rows=weights.rows[source.start : source.stop]),
                is_in_place,
                None if self.bias is None else self.bias[columns.start : columns.stop],
                self.out[rows, columns.start : columns.stop],
            )

    def _rung(self, piece: Slice) -> Rung:
        target = device()
        return choose_rung(
            [rung for rung in ladder(self.plan.arithmetic) if rung.is_few == self.is_few],
            lambda rung: len(piece.out) <= rung.most_rows,
            lambda rung: max(step.shared_bytes(target) for step in self._multiplying(piece, rung)),
            target,
        )

    def _multiplying(self, piece: Slice, rung: Rung) -> list[Launch]:
        is_int8 = self.plan.arithmetic == "int8"
        if self.is_few:
            first = self._few_int8(piece, rung) if is_int8 else self._few_floats(piece, rung)
            return [first, self._adding_segments(piece)]
        return self._many_int8(piece, rung) if is_int8 else self._many_floats(piece, rung)

    def _few_floats(self, piece: Slice, rung: Rung) -> Launch:
        (rows, columns), chains = piece.out.shape, self.scratch["chains"]
        arguments = (
            *_matrix(self.x[piece.rows]),
            *piece.weights.arguments(),
            *(Aligned(chains), rows, Aligned(columns), Aligned(self.plan.width)),
            *(getattr(tl, self.plan.compute_dtype.name), self._operand_dtype()),
            *(self.plan.segment, rung.rows, rung.columns, rung.depth, rung.flat),
        )
        blocks = (len(chains), ceil_div(columns, rung.columns), ceil_div(rows, rung.rows))
        return Launch(
            floats.few_rows_kernel, blocks, arguments, rung.warps, rung.stages, rung.registers
        )

    def _few_int8(self, piece: Slice, rung: Rung) -> Launch:
        (rows, columns), width = piece.out.shape, self.plan.width
        arguments = (
            *self._quantized(piece.rows),
            *piece.weights.arguments(),
            *(self.scratch["chains"], rows, columns, width // 32, rung.columns, rung.depth),
        )
        blocks = (ceil_div(width, rung.depth), ceil_div(columns, rung.columns))
        return Launch(
            int8.few_rows_kernel, blocks, arguments, rung.warps, rung.stages, rung.registers
        )

    def _adding_segments(self, piece: Slice) -> Launch:
        (rows, columns), chains, tile = piece.out.shape, self.scratch["chains"], 128
        at_once = 4 if len(chains) <= 4 else 16 if len(chains) <= 16 else 64
        if rows >= 8:
            tile, at_once = 512, min(at_once, 16)
        arguments = (
            Aligned(chains),
            len(chains),
            rows,
            Aligned(columns),
            *piece.result_arguments(),
            tile,
            at_once,
        )
        return Launch(add_segments_kernel, (ceil_div(columns, tile), rows), arguments)

    def _many_floats(self, piece: Slice, rung: Rung) -> list[Launch]:
        rows, columns = piece.out.shape
        w = piece.weights.rows if piece.is_in_place else self.scratch["w"][:columns]
        arguments = (
            *_matrix(self.scratch.get("x", self.x)[piece.rows]),
            *_matrix(w),
            *(rows, Aligned(columns), Aligned(self.plan.width)),
            *piece.result_arguments(),
            *(
                self._operand_dtype(),
                self.plan.segment,
                rung.rows,
                rung.columns,
                rung.depth,
            ),
        )
        blocks = (ceil_div(rows, rung.rows), ceil_div(columns, rung.columns))
        product = Launch(floats.many_rows_kernel, blocks, arguments, rung.warps, rung.stages)
        return [product] if piece.is_in_place else [decoding(piece.weights, w), product]

    def _many_int8(self, piece: Slice, rung: Rung) -> list[Launch]:
        (rows, columns), width, decoder = piece.out.shape, self.plan.width, piece.weights.decoder
        offsets = self.scratch["w_offsets"] if decoder.has_offsets else None
        unpacked = (Aligned(self.scratch["w"]), self.scratch["w_scales"], offsets)
        tile_columns, tile_depth = 16, 256
        unpacking = Launch(
            int8.unpack_kernel,
            (ceil_div(width, tile_depth), ceil_div(columns, tile_columns)),
            (*piece.weights.arguments(), *unpacked, columns, width // 32, tile_columns, tile_depth),
        )
        arguments = (
            *self._quantized(piece.rows),
            *(
                *(Aligned(a) if isinstance(a, torch.Tensor) else a for a in unpacked),
                decoder.parts,
                rows,
                Aligned(columns),
                width // 32,
            ),
            *(
                *piece.result_arguments(),
                rung.rows,
                rung.columns,
            ),
        )
        blocks = (ceil_div(rows, rung.rows), ceil_div(columns, rung.columns))
        return [
            unpacking,
            Launch(int8.many_rows_kernel, blocks, arguments, rung.warps, rung.stages),
        ]

    def _quantized(self, rows: slice) -> tuple[Any, ...]:
        """A kernel's `x_codes, x_scales, x_sums`."""
        codes, scales, sums = (self.scratch[name] for name in ("x_codes", "x_scales", "x_sums"))
        return (
            Aligned(codes[rows]),
            Aligned(scales[rows]),
            Aligned(sums[rows]),
            Aligned(scales.shape[1]),
        )

    def _operand_dtype(self) -> tl.dtype:
        is_tensor_core = isinstance(self.plan.arithmetic, TensorCore)
        return getattr(tl, self.plan.compute_dtype.name) if is_tensor_core else tl.float32


def _matrix(rows: torch.Tensor) -> tuple[Aligned, Aligned]:
    return Aligned(rows), Aligned(rows.stride(0))
