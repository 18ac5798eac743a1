"""The launches that make up a checked call of `matmul`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from qref.arguments.matmul import MatmulPlan, Product
from qref.launch import ceil_div
from qref.launch.ladder import choose_rung
from qref_triton.ops.dequantize.call import decoding
from qref_triton.ops.matmul import floats
from qref_triton.ops.matmul.int8.few_rows import int8_few_rows_kernel
from qref_triton.ops.matmul.int8.many_rows import int8_many_rows_kernel
from qref_triton.ops.matmul.ladders import Rung, ladder
from qref_triton.ops.matmul.launches import (
    adding_tile,
    float_constants,
    matrix,
    on_rung,
    quantized,
    staging,
    stored_rows,
    unpacking,
)
from qref_triton.ops.matmul.results import add_segments_kernel
from qref_triton.ops.matmul.scratch import is_read_in_place
from qref_triton.runtime.arrays import triton_dtype
from qref_triton.runtime.launch import Aligned, Launch, device
from qref_triton.runtime.weights import AnyWeights
from qref_triton.runtime.workspace import Views


def takes_few_rows_kernel(plan: MatmulPlan) -> bool:
    """The choice of kernel, which decides the scratch and so is made without compiling."""
    rows = plan.rows // max(plan.batch, 1)
    rungs = ladder(plan.arithmetic)
    return choose_rung(rungs, lambda rung: rows <= rung.most_rows, lambda _: 0, device()).is_few


class Slice(NamedTuple):
    """Some rows of x, some rows of a weight, and the block of the result that they fill."""

    rows: slice
    weights: AnyWeights
    is_in_place: bool
    bias: torch.Tensor | None
    out: torch.Tensor

    def result_arguments(self) -> tuple[Any, ...]:
        """A kernel's `bias, out, out_stride`."""
        return self.bias, *matrix(self.out)


@dataclass(frozen=True)
class Schedule:
    """x is [rows, width] and out is [rows, columns]."""

    plan: MatmulPlan
    is_few: bool
    x: torch.Tensor
    weights: Sequence[AnyWeights]  # of each part
    bias: torch.Tensor | None
    out: torch.Tensor
    scratch: Views
    slice_columns: int

    def launches(self) -> list[Launch]:
        """All of them, so that whatever is refused is refused before anything is written."""
        weights = dict(zip(self.plan.parts, self.weights, strict=True))
        launches = staging(self.plan, self.is_few, self.x, self.scratch)
        for product in self.plan.products():
            for piece in self._slices(product, weights[product.part]):
                launches += self._multiplying(piece, self._rung(piece))
        return launches

    def _slices(self, product: Product, weights: AnyWeights) -> Iterator[Slice]:
        rows = slice(product.rows.start, product.rows.stop)
        is_in_place = is_read_in_place(product.part.format, self.plan)
        for start in range(0, len(product.weight_rows), self.slice_columns):
            source = product.weight_rows[start : start + self.slice_columns]
            columns = product.part.columns[start : start + self.slice_columns]
            yield Slice(
                rows,
                weights.take(slice(source.start, source.stop)),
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
        blocks = (len(chains), ceil_div(columns, rung.columns), ceil_div(rows, rung.rows))
        operands = (*matrix(self.x[piece.rows]), *piece.weights.arguments())
        sizes = (rows, Aligned(columns), Aligned(self.plan.width))
        constants = (triton_dtype(self.plan.compute_dtype), *float_constants(self.plan, rung))
        arguments = (*operands, Aligned(chains), *sizes, *constants)
        return on_rung(floats.few_rows_kernel, blocks, arguments, rung)

    def _few_int8(self, piece: Slice, rung: Rung) -> Launch:
        (rows, columns), width = piece.out.shape, self.plan.width
        blocks = (ceil_div(width, rung.depth), ceil_div(columns, rung.columns))
        operands = (*quantized(self.scratch, piece.rows), *piece.weights.arguments())
        arguments = (*operands, self.scratch["chains"], rows, columns, width // 32, rung.columns)
        return on_rung(int8_few_rows_kernel, blocks, arguments, rung)

    def _adding_segments(self, piece: Slice) -> Launch:
        (rows, columns), chains = piece.out.shape, self.scratch["chains"]
        tile, at_once = adding_tile(len(chains), rows)
        sizes = (len(chains), rows, Aligned(columns))
        arguments = (Aligned(chains), *sizes, *piece.result_arguments(), tile, at_once)
        return Launch(add_segments_kernel, (ceil_div(columns, tile), rows), arguments)

    def _many_floats(self, piece: Slice, rung: Rung) -> list[Launch]:
        rows, columns = piece.out.shape
        x = self.scratch.get("x", self.x)[piece.rows]
        w = stored_rows(piece.weights) if piece.is_in_place else self.scratch["w"][:columns]
        blocks = (ceil_div(rows, rung.rows), ceil_div(columns, rung.columns))
        operands = (*matrix(x), *matrix(w))
        sizes = (rows, Aligned(columns), Aligned(self.plan.width))
        arguments = (
            *operands,
            *sizes,
            *piece.result_arguments(),
            *float_constants(self.plan, rung),
        )
        product = on_rung(floats.many_rows_kernel, blocks, arguments, rung)
        return [product] if piece.is_in_place else [decoding(piece.weights, w), product]

    def _many_int8(self, piece: Slice, rung: Rung) -> list[Launch]:
        (rows, columns), width = piece.out.shape, self.plan.width
        first, unpacked = unpacking(piece.weights, width, self.scratch)
        blocks = (ceil_div(rows, rung.rows), ceil_div(columns, rung.columns))
        operands = (*quantized(self.scratch, piece.rows), *unpacked)
        sizes = (rows, Aligned(columns), width // 32)
        arguments = (*operands, *sizes, *piece.result_arguments(), rung.rows, rung.columns)
        return [first, on_rung(int8_many_rows_kernel, blocks, arguments, rung)]
