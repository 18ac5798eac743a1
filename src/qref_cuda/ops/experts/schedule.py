"""How a call of `experts` is cut into slices and tiles, and where its scratch lies.

Only shapes are read, so the answer is the same before the arrays are placed.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

from qref.arguments.experts import BankPlan, ExpertsPlan
from qref.arguments.matmul import MatmulPlan
from qref.integers import round_up
from qref.launch import Device, ceil_div
from qref.launch.ladder import choose_rung, force_rung
from qref_cuda.ops.matmul.ladder import Rung, rung_for
from qref_cuda.ops.matmul.packed import PackedRung, span_alignments
from qref_cuda.ops.matmul.transforms import Inner

# A slice re-reads every expert, so it should hold thousands of tokens.
_SLICE_BYTES = 2**29
_MOST_PAIRS = 2**18  # one block sorts them


class _Tiling(NamedTuple):
    name: str


_GROUPED, _PAIRS = _Tiling("grouped"), _Tiling("pairs")


@dataclass(frozen=True)
class Schedule:
    """`tokens` go at a time. Unless they are `grouped` by expert, each pair has its own tile."""

    plan: ExpertsPlan
    tokens: int
    grouped: bool
    rungs: dict[str, PackedRung]  # by the weight's name
    shared_rungs: dict[str, Rung]

    def tiles(self, rung: PackedRung, pairs: int) -> int:
        """The most that `pairs` can fill, however they are routed."""
        if not self.grouped:
            return pairs
        return (pairs + min(pairs, self.plan.experts) * (rung.tokens - 1)) // rung.tokens

    @cached_property
    def offsets(self) -> dict[str, int]:
        """Where each part of the scratch starts, and its "end"."""
        sizes = self._sizes()
        starts = itertools.accumulate((round_up(n, 16) for n in sizes.values()), initial=0)
        return dict(zip([*sizes, "end"], starts, strict=True))

    @property
    def scratch_bytes(self) -> int:
        return self.offsets["end"]

    def _sizes(self) -> dict[str, int]:
        plan, pairs = self.plan, self.tokens * self.plan.top_k
        arranged, slots, tiles = [0], [0], [0]
        for name, rung in self.rungs.items():
            inner = inner_of(plan.routed.products[name])
            tiles.append(self.tiles(rung, pairs))
            slots.append(tiles[-1] * rung.tokens)
            arranged.append(slots[-1] * rung.arranged_row_bytes(inner.plan, inner.format))
        between = [pairs * _between_bytes(plan.routed)]
        transformed = [pairs * _transformed_bytes(plan.routed)]
        if plan.shared is not None:
            between.append(self.tokens * _between_bytes(plan.shared))
            transformed.append(self.tokens * _transformed_bytes(plan.shared))
            for name, product in plan.shared.products.items():
                inner = inner_of(product)
                size = (inner.format, self.tokens, inner.columns)
                arranged.append(self.shared_rungs[name].scratch_bytes(inner.plan, *size))
        x_bytes = pitch(plan.hidden, plan.routed.products["down"].x_dtype.itemsize)
        return {
            "arranged": max(arranged),
            "between": max(between),
            "weighted": pairs * x_bytes * plan.weight_input,
            "routed": pairs * pitch(plan.hidden, 4),
            "shared": self.tokens * pitch(plan.hidden, 4) * (plan.shared is not None),
            "expert_of_tile": 4 * max(tiles) * self.grouped,
            "pair_of_slot": 4 * max(slots) * self.grouped,
            "transformed": max(transformed),
        }


def schedule(plan: ExpertsPlan, device: Device) -> Schedule:
    def suits(tiling: _Tiling) -> bool:  # with fewer pairs than experts, few would share a tile
        return tiling is _PAIRS or plan.tokens * plan.top_k > plan.experts

    grouped = choose_rung((_GROUPED, _PAIRS), suits, lambda _: 0, device) is _GROUPED
    most_pairs = min(_MOST_PAIRS, _SLICE_BYTES // _pair_bytes(plan, grouped))
    if not grouped:  # a pair is a row of the grid, so launches end where tokens do
        most_pairs = min(most_pairs, device.grid_limits[1])
    tokens = max(min(plan.tokens, most_pairs // max(plan.top_k, 1)), 1)
    pairs = tokens * plan.top_k
    busy = max(min(pairs, plan.experts) if grouped else pairs, 1)
    load = max(ceil_div(pairs, busy), 1)

    def rung(product: MatmulPlan, rows: int, experts: int = 0) -> Rung:
        inner = inner_of(product)
        worst = min(span_alignments(inner.format))  # it needs the most shared memory
        with force_rung(None):
            return rung_for(inner.plan, inner.format, worst, rows, inner.columns, device, experts)

    rungs = {name: rung(product, load, busy) for name, product in plan.routed.products.items()}
    shared = {} if plan.shared is None else plan.shared.products
    shared_rungs = {name: rung(product, tokens) for name, product in shared.items()}
    return Schedule(plan, tokens, grouped, cast(dict[str, PackedRung], rungs), shared_rungs)


def inner_of(product: MatmulPlan) -> Inner:
    return Inner.of(product, product.parts[0])


def pitch(width: int, value_bytes: int) -> int:
    """Of a row in scratch. It is whole octets, which the activation moves fastest."""
    return round_up(width, 8) * value_bytes


def _between_bytes(bank: BankPlan) -> int:
    """One row of each first product's result, and one of the activation's."""
    *first, down = bank.products.values()
    widths = [down.width, *(product.columns for product in first)]
    return sum(pitch(width, down.x_dtype.itemsize) for width in widths)


def _transformed_bytes(bank: BankPlan) -> int:
    return max(inner_of(product).row_bytes for product in bank.products.values())


def _pair_bytes(plan: ExpertsPlan, grouped: bool) -> int:
    """About the scratch that one more pair takes. Alone in a tile, it may have 8 slots."""
    banks = [plan.routed] if plan.shared is None else [plan.routed, plan.shared]
    widest = max(256, plan.hidden, *(bank.products["down"].width for bank in banks))
    arranged = widest * (4 if grouped else 16)
    results = pitch(plan.hidden, 4) * (len(banks) + plan.weight_input)
    between = max(_between_bytes(bank) + _transformed_bytes(bank) for bank in banks)
    return arranged + results + between
