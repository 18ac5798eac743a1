"""The arguments of `norm` and `add_norm`. Only shapes and dtypes are read."""

import math
from dataclasses import dataclass
from typing import Any

from qref.arguments.arrays import companion, constant, convention, float_array, result_dtype
from qref.config import Norm
from qref.errors import QrefError
from qref.numerics.dtypes import DType, float_info

MAX_GROUP_SIZE = 2**24  # the mean divides by it as a float32


@dataclass(frozen=True)
class NormPlan:
    """A checked call. x, gate, residual and the results are each seen as [groups, group_size].

    Weight and bias are seen as [weight_groups, group_size], and group g takes their row
    g % weight_groups.
    """

    norm: Norm
    shape: tuple[int, ...]
    dtype: DType  # of the result, and of every rounding in `norm.rounds`
    groups: int
    group_size: int
    weight_groups: int
    eps: float  # a float32, like the next two
    weight_offset: float
    residual_limit: float  # what `add_norm` clamps its sum to: infinite unless "clamped"
    residual_dtype: DType | None


def plan_norm(
    x: Any,
    weight: Any,
    norm: object,
    *,
    bias: Any = None,
    gate: Any = None,
    residual: Any = None,
    dtype: object = None,
) -> NormPlan:
    """Check the arguments of `qref.norm`, or with a `residual` those of `qref.add_norm`."""
    norm = convention(norm, Norm)
    shape, x_dtype = float_array("x", x)
    group_size = norm.group_size or max(shape[-1], 1)
    if shape[-1] % group_size:
        raise QrefError(f"Norm.group_size {group_size} does not divide x's {shape[-1]} channels")
    if group_size > MAX_GROUP_SIZE:
        raise QrefError(f"a norm over {group_size} channels is past the limit of 2^24")
    if (gate is None) != (norm.gate is None):
        raise QrefError(
            f"Norm.gate is {norm.gate}, and {'no' if gate is None else 'a'} gate is given"
        )
    if gate is not None:
        companion("gate", gate, "x", shape)
    residual_dtype = None if residual is None else companion("residual", residual, "x", shape)
    limit = math.inf
    if residual_dtype is not None and norm.residual == "clamped":
        limit = float(float_info(residual_dtype).max)
    return NormPlan(
        norm=norm,
        shape=shape,
        dtype=result_dtype(dtype, x_dtype),
        groups=math.prod(shape) // group_size,
        group_size=group_size,
        weight_groups=_weight_groups(weight, bias, norm, shape, group_size),
        eps=constant(norm.eps),
        weight_offset=constant(norm.weight_offset),
        residual_limit=limit,
        residual_dtype=residual_dtype,
    )


def plan_add_norm(
    x: Any, residual: Any, weight: Any, norm: object, *, bias: Any = None, dtype: object = None
) -> NormPlan:
    """Check the arguments of `qref.add_norm`."""
    float_array("residual", residual)
    return plan_norm(x, weight, norm, bias=bias, residual=residual, dtype=dtype)


def _weight_groups(
    weight: Any, bias: Any, norm: Norm, shape: tuple[int, ...], group_size: int
) -> int:
    if weight is None:
        if bias is not None or norm.weight_offset or norm.weight_first:
            raise QrefError("a bias, Norm.weight_offset and Norm.weight_first each need a weight")
        return 1
    weight_shape, _ = float_array("weight", weight)
    if weight_shape not in (shape[-len(weight_shape) :], (group_size,)):
        raise QrefError(
            f"weight has shape {list(weight_shape)}: it must be the end of x's {list(shape)}"
            + (f", or one group's [{group_size}]" if norm.group_size else "")
        )
    if bias is not None:
        companion("bias", bias, "weight", weight_shape)
    return max(math.prod(weight_shape) // group_size, 1)
