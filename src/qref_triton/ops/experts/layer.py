"""The steps that a chunk of tokens takes through the layer. Only the last one writes `out`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import torch

from qref.arguments.experts import BankPlan, ExpertsPlan
from qref.launch import ceil_div
from qref.launch.ladder import force_rung
from qref_triton.ops.activation.call import glu
from qref_triton.ops.experts.products import Projection, Routed
from qref_triton.ops.experts.scratch import with_rows
from qref_triton.ops.experts.tokens import COLUMNS, choices, strided, sum_kernel, weigh_kernel
from qref_triton.ops.matmul.ladders import Rung
from qref_triton.ops.matmul.launches import matrix
from qref_triton.ops.matmul.product import product_launches
from qref_triton.runtime import arrays
from qref_triton.runtime.launch import Aligned, Launch
from qref_triton.runtime.workspace import Views

# The launches that take x through some projections, into as many arrays.
Multiplying: TypeAlias = Callable[
    [torch.Tensor, Sequence[Projection], Sequence[torch.Tensor]], Iterable[Launch]
]


class Tokens(NamedTuple):
    """The arrays of a call that have a row for each token, as matrices on the device."""

    x: torch.Tensor
    ids: torch.Tensor
    weights: torch.Tensor
    shared_logits: torch.Tensor | None
    out: torch.Tensor

    @classmethod
    def of(
        cls, plan: ExpertsPlan, x: Any, ids: Any, weights: Any, logits: Any, out: torch.Tensor
    ) -> "Tokens":
        return cls(
            arrays.as_rows(x, (plan.tokens, plan.hidden), "x"),
            arrays.as_rows(ids, (plan.tokens, plan.top_k), "ids"),
            arrays.as_rows(weights, (plan.tokens, plan.top_k), "weights"),
            None if logits is None else arrays.as_rows(logits, (plan.tokens, 1), "shared_logits"),
            out.view(plan.tokens, plan.hidden),
        )

    def take(self, rows: slice) -> "Tokens":
        logits = None if self.shared_logits is None else self.shared_logits[rows]
        return Tokens(self.x[rows], self.ids[rows], self.weights[rows], logits, self.out[rows])


class Mlp:
    """A bank on the device. `role` names its arrays in the scratch."""

    def __init__(self, role: str, plan: BankPlan) -> None:
        self.role, self.plan = role, plan
        *self.first, self.down = (Projection.of(plan, name) for name in plan.bank.names)

    def run(self, x: torch.Tensor, multiplying: Multiplying, scratch: Views) -> None:
        """Fill its "results". Gate and up lie side by side, as a fused weight would leave them."""
        sides, inner = scratch[f"{self.role} sides"], scratch[f"{self.role} inner"]
        _run(multiplying(x, self.first, sides.tensor_split(len(self.first), dim=1)))
        if self.plan.bank.interleaved:
            halves: Sequence[Any] = (sides[:, 0::2], sides[:, 1::2])
        elif self.plan.bank.names == ("up", "down"):
            halves = (sides, None)
        else:
            halves = sides.tensor_split(2, dim=1)
        glu(halves[0], halves[1], self.plan.glu.glu, out=inner)
        _run(multiplying(inner, [self.down], [scratch[f"{self.role} results"]]))


class ExpertLayer:
    def __init__(self, plan: ExpertsPlan, rung: Rung) -> None:
        self.plan, self.rung = plan, rung
        self.routed = Mlp("routed", plan.routed)
        self.shared = None if plan.shared is None else Mlp("shared", plan.shared)

    def run(self, tokens: Tokens, scratch: Views) -> None:
        if self.plan.top_k:
            x, routed = tokens.x, Routed(self.rung, tokens.ids, self.plan.experts, scratch)
            if self.plan.weight_input:
                x = scratch["weighted"]
                self._weighing(tokens, x).run()
            _run(routed.sorting())
            self.routed.run(x, routed.multiplying, scratch)
        if self.shared is not None:
            with force_rung(None):  # a forced rung is one of ours, and not one of matmul's
                self.shared.run(tokens.x, partial(_matmuls, scratch["product"]), scratch)
        self._summing(tokens, scratch).run()

    def _weighing(self, tokens: Tokens, out: torch.Tensor) -> Launch:
        pairs, hidden = out.shape
        weights = (*strided(tokens.weights), self.plan.top_k)
        arguments = (*matrix(tokens.x), *weights, Aligned(out), Aligned(hidden))
        return Launch(weigh_kernel, (ceil_div(hidden, COLUMNS.value), pairs), arguments)

    def _summing(self, tokens: Tokens, scratch: Views) -> Launch:
        count, hidden = tokens.out.shape
        arguments = (
            Aligned(scratch["routed results"]),
            *choices(tokens.ids, self.plan.experts),
            *strided(None if self.plan.weight_input else tokens.weights),
            None if self.shared is None else Aligned(scratch["shared results"]),
            *strided(tokens.shared_logits),
            Aligned(tokens.out),
            Aligned(hidden),
        )
        return Launch(sum_kernel, (ceil_div(hidden, COLUMNS.value), count), arguments)


def _matmuls(
    workspace: torch.Tensor,
    x: torch.Tensor,
    projections: Sequence[Projection],
    outs: Sequence[torch.Tensor],
) -> Iterator[Launch]:
    for (plan, weights, bias), out in zip(projections, outs, strict=True):
        own_bias = None if bias is None else bias[0]
        yield from product_launches(with_rows(plan, len(x)), x, [weights], own_bias, out, workspace)


def _run(launches: Iterable[Launch]) -> None:
    for launch in launches:
        launch.run()
