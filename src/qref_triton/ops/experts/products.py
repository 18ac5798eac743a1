"""The launches that take each pair through its expert's rows of a weight."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from qref.arguments.experts import BankPlan
from qref.arguments.matmul import MatmulPlan
from qref.launch import ceil_div
from qref_triton.ops.dequantize.call import decoding
from qref_triton.ops.experts import grouped, pairs
from qref_triton.ops.experts.scratch import product_layout, slice_shape
from qref_triton.ops.experts.tokens import choices, strided
from qref_triton.ops.matmul import transforms
from qref_triton.ops.matmul.ladders import Rung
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
from qref_triton.ops.matmul.scratch import is_read_in_place
from qref_triton.runtime import arrays
from qref_triton.runtime.launch import Aligned, Launch
from qref_triton.runtime.layers import LayerWeights
from qref_triton.runtime.weights import AnyWeights, product_weights
from qref_triton.runtime.workspace import Views, carved


class Projection(NamedTuple):
    """A weight on the device as [experts * columns, width], and its bias as [experts, columns]."""

    plan: MatmulPlan
    weights: AnyWeights
    bias: torch.Tensor | None

    @classmethod
    def of(cls, bank: BankPlan, name: str) -> "Projection":
        plan, (_, bias) = bank.products[name], bank.bank.projection(name)
        if bias is not None:
            bias = arrays.as_rows(bias, (plan.batch, plan.columns), f"{name}_bias")
        return cls(plan, product_weights(plan.parts[0].tensor), bias)


@dataclass(frozen=True)
class Routed:
    """A chunk of tokens: its `ids` [tokens, top_k] and its scratch."""

    rung: Rung
    ids: torch.Tensor
    experts: int
    scratch: Views

    def sorting(self) -> list[Launch]:
        """What has to come before any product."""
        if self.rung.is_few:
            return []
        groups = (self.ids.numel(), self.scratch["starts"], self.scratch["order"])
        arguments = (*choices(self.ids, self.experts), *groups)
        return [Launch(grouped.sort_kernel, (self.experts,), arguments, warps=16)]

    def multiplying(
        self, x: torch.Tensor, projections: Sequence[Projection], outs: Sequence[torch.Tensor]
    ) -> Iterator[Launch]:
        """x [tokens or pairs, width] -> [pairs, columns] in the `outs` of each projection."""
        is_staged = False  # x comes first in every layout, so the next projection finds it too
        for projection, out in zip(projections, outs, strict=True):
            layout = product_layout(projection.plan, self.rung.is_few, len(x), len(out))
            own = carved(layout, self.scratch["product"])
            if "moved" in own:
                yield from self._transformed(x, projection, out, own)
            else:
                yield from self._dot(x, projection, out, own, is_staged)
            is_staged = "moved" not in own

    def _transformed(
        self, x: torch.Tensor, projection: Projection, out: torch.Tensor, own: Views
    ) -> Iterator[Launch]:
        (plan, weights, bias), chosen = projection, choices(self.ids, self.experts)
        assert isinstance(weights, LayerWeights)
        inner = Projection(transforms.inner_plan(plan), weights, None if "totals" in own else bias)
        yield transforms.before(weights, chosen, x, own)
        yield from self._dot(own["moved"], inner, own.get("totals", out), own, is_staged=False)
        yield from transforms.after(weights, chosen, own, strided(bias), out)

    def _dot(
        self,
        x: torch.Tensor,
        projection: Projection,
        out: torch.Tensor,
        own: Views,
        is_staged: bool,
    ) -> Iterator[Launch]:
        is_few, is_int8 = self.rung.is_few, projection.plan.arithmetic == "int8"
        if not is_staged:
            yield from staging(projection.plan, is_few, x, own)
        source = (len(out) // len(x), *(quantized(own) if is_int8 else matrix(own.get("x", x))))
        yield from (self._by_pair if is_few else self._by_expert)(source, projection, out, own)

    def _by_pair(
        self, source: tuple[Any, ...], projection: Projection, out: torch.Tensor, own: Views
    ) -> Iterator[Launch]:
        (plan, weights, bias), rung, chains = projection, self.rung, own["chains"]
        segments, count, columns = chains.shape
        chosen = choices(self.ids, self.experts)
        sizes = (count, Aligned(columns))
        operands = (*chosen, *source, *weights.arguments(), Aligned(chains), *sizes)
        if plan.arithmetic == "int8":
            kernel, depth_tiles = pairs.int8_kernel, ceil_div(plan.width, rung.depth)
            rest: tuple[Any, ...] = (plan.width // 32, rung.columns)
        else:
            kernel, depth_tiles = pairs.floats_kernel, segments
            compute_dtype = arrays.triton_dtype(plan.compute_dtype)
            rest = (Aligned(plan.width), compute_dtype, *float_constants(plan, rung))
        blocks = (depth_tiles, ceil_div(columns, rung.columns), count)
        yield on_rung(kernel, blocks, (*operands, *rest), rung)

        tile, at_once = adding_tile(segments, 1)
        ending = (*strided(bias), *matrix(out), tile, at_once)
        arguments = (*chosen, Aligned(chains), segments, *sizes, *ending)
        yield Launch(pairs.finish_kernel, (ceil_div(columns, tile), count), arguments)

    def _by_expert(
        self, source: tuple[Any, ...], projection: Projection, out: torch.Tensor, own: Views
    ) -> Iterator[Launch]:
        plan, rung = projection.plan, self.rung
        # Enough for an expert that is twice as busy as the average to need no second round.
        lanes = ceil_div(min(2 * len(out) // self.experts + 1, len(out)), rung.rows)
        for experts, columns, weights in _slices(projection):
            part = out[:, columns]
            bias = None if projection.bias is None else projection.bias[experts, columns]
            groups = (self.scratch["starts"][experts], self.scratch["order"], lanes)
            if plan.arithmetic == "int8":
                unpack, unpacked = unpacking(weights, plan.width, own)
                yield unpack
                kernel, w = grouped.int8_kernel, (*unpacked, Aligned(weights.height))
                width: Any = plan.width // 32
                constants: tuple[Any, ...] = (rung.rows, rung.columns)
            else:
                if is_read_in_place(plan.parts[0].format, plan):
                    decoded = stored_rows(weights)
                else:
                    decoded = own["w"][: weights.height]
                    yield decoding(weights, decoded)
                kernel, w = grouped.floats_kernel, matrix(decoded)
                width, constants = Aligned(plan.width), float_constants(plan, rung)
            operands = (*groups, *source, *w, Aligned(part.shape[1]), width)
            blocks = (lanes, ceil_div(part.shape[1], rung.columns), experts.stop - experts.start)
            arguments = (*operands, *strided(bias), *matrix(part), *constants)
            yield on_rung(kernel, blocks, arguments, rung)


def _slices(projection: Projection) -> Iterator[tuple[slice, slice, AnyWeights]]:
    """Some experts, some of the columns that they fill, and their weights for those."""
    (plan, weights, _), (expert_step, column_step) = projection, slice_shape(projection.plan)
    for first in range(0, plan.batch, expert_step):
        last = min(first + expert_step, plan.batch) - 1
        for start in range(0, plan.columns, column_step):
            stop = min(start + column_step, plan.columns)
            rows = slice(first * plan.columns + start, last * plan.columns + stop)
            yield slice(first, last + 1), slice(start, stop), weights.take(rows)
