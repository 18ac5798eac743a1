"""Which steps a convention takes. Kernels are compiled for these, and get its numbers at run time.

So models that differ only in eps, limits, schedules or sizes share their kernels.
"""

from dataclasses import dataclass

from qref.arguments.activation import GluPlan
from qref.arguments.norm import NormPlan
from qref.arguments.rope import RopePlan
from qref.arguments.routing import RoutePlan
from qref.errors import UnsupportedError
from qref.numerics import FLOAT32


@dataclass(frozen=True)
class NormSteps:
    kind: str
    gate: str  # "none" without one
    residual: str
    offset: bool
    gate_first: bool
    weight_first: bool
    divide: bool
    round_gain: bool
    round_statistics: bool
    round_scale: bool
    round_normalized: bool
    round_weighted: bool

    @classmethod
    def of(cls, plan: NormPlan) -> "NormSteps":
        norm = plan.norm
        rounds = () if plan.dtype == FLOAT32 else norm.rounds
        return cls(
            kind=norm.kind,
            gate=norm.gate or "none",
            residual="none" if plan.residual_dtype is None else norm.residual,
            offset=bool(plan.weight_offset),
            gate_first=norm.gate_first,
            weight_first=norm.weight_first,
            divide=norm.divide,
            round_gain="gain" in rounds,
            round_statistics="statistics" in rounds,
            round_scale="scale" in rounds,
            round_normalized="normalized" in rounds,
            round_weighted="weighted" in rounds,
        )


@dataclass(frozen=True)
class GluSteps:
    activation: str
    stepwise: bool
    sparse: bool
    limit: bool
    limit_after: bool
    gate_softcap: bool
    up_softcap: bool
    up_offset: bool

    @classmethod
    def of(cls, plan: GluPlan) -> "GluSteps":
        return cls(
            activation=plan.glu.activation,
            stepwise=plan.step_dtype != FLOAT32,
            sparse=plan.sparsity is not None,
            limit=plan.limit is not None,
            limit_after=plan.glu.limit_after,
            gate_softcap=plan.gate_softcap is not None,
            up_softcap=plan.up_softcap is not None,
            up_offset=bool(plan.up_offset),
        )


def glu_numbers(plan: GluPlan) -> tuple[float, ...]:
    """sparsity, limit, alpha, gate_softcap, up_softcap, up_offset, xielu's four. Unset is 0."""
    numbers = (plan.sparsity, plan.limit, plan.alpha, plan.gate_softcap, plan.up_softcap)
    given = tuple(0.0 if number is None else number for number in numbers)
    return (*given, plan.up_offset, *(plan.xielu or (0.0,) * 4))


@dataclass(frozen=True)
class RopeSteps:
    adjacent_in: bool  # whether a pair's members are neighbours in x, or half the width apart
    adjacent_out: bool
    round_tables: bool
    round_products: bool
    split_pairs: bool

    @classmethod
    def of(cls, plan: RopePlan) -> "RopeSteps":
        casts = "once" if plan.dtype == FLOAT32 else plan.rope.casts
        return cls(
            adjacent_in=plan.rope.pairing != "half",
            adjacent_out=plan.rope.pairing == "adjacent",
            round_tables=casts != "once",
            round_products=casts == "stepwise",
            split_pairs=plan.table.split_pairs,
        )


def require_room_in_place(plan: RopePlan, pairs_in_tile: int) -> None:
    """Channels that change places can overwrite x only if one tile reads all of them first."""
    if plan.rope.pairing == "adjacent_to_half" and plan.width > 2 * pairs_in_tile:
        raise UnsupportedError(
            f"with adjacent_to_half pairing, out can be x for at most {2 * pairs_in_tile} "
            f"turning channels, not {plan.width}"
        )


@dataclass(frozen=True)
class RouteSteps:
    score: str
    softcap: bool
    choose_first: bool
    grouped: bool
    top_two: bool  # whether a group's rank is the sum of two keys
    zero_dropped: bool
    normalize: bool

    @classmethod
    def of(cls, plan: RoutePlan) -> "RouteSteps":
        router = plan.router
        if router.capacity is not None:
            raise UnsupportedError(
                "Router.capacity makes tokens depend on each other, and only qref.route has it"
            )
        return cls(
            score=router.score,
            softcap=plan.softcap is not None,
            choose_first=router.choose_first,
            grouped=router.groups > 1,
            top_two=router.group_rank == "top2",
            zero_dropped=router.zero_dropped,
            normalize=router.normalize,
        )


def route_counts(plan: RoutePlan) -> tuple[int, ...]:
    """experts, top_k, groups, top_groups."""
    return plan.router.experts, plan.router.top_k, plan.router.groups, plan.router.top_groups


def route_numbers(plan: RoutePlan) -> tuple[float, ...]:
    """logit_scale, softcap, band, eps, floor, scale. Unset is 0."""
    return plan.logit_scale, plan.softcap or 0.0, plan.band, plan.eps, plan.floor, plan.scale
