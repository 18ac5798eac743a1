"""The arguments of `experts`. Only shapes and dtypes are read."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from qref.arguments.activation import GluPlan, plan_glu
from qref.arguments.arrays import companion, float_array, index_array, require_floats, result_dtype
from qref.arguments.matmul import MatmulPlan, plan_matmul
from qref.config import fields
from qref.config.router import MAX_EXPERTS
from qref.errors import QrefError
from qref.formats.bank import ExpertBank
from qref.numerics import FLOAT32
from qref.numerics.dtypes import DType


class _Outline(NamedTuple):
    """Stands for an intermediate array, so that its own operation can check it."""

    shape: tuple[int, ...]
    dtype: DType


@dataclass(frozen=True)
class BankPlan:
    """The steps of one of a bank's experts."""

    bank: ExpertBank
    products: Mapping[str, MatmulPlan]  # by the weight's name, planned for one row of x per expert
    glu: GluPlan


@dataclass(frozen=True)
class ExpertsPlan:
    """A checked call: x is seen as [tokens, hidden], and ids and weights as [tokens, top_k]."""

    shape: tuple[int, ...]
    dtype: DType
    tokens: int
    hidden: int
    top_k: int
    experts: int
    weight_input: bool
    routed: BankPlan
    shared: BankPlan | None


def plan_experts(
    x: Any,
    ids: Any,
    weights: Any,
    bank: Any,
    glu: object = None,
    *,
    weight_input: object = False,
    shared: Any = None,
    shared_glu: object = None,
    shared_logits: Any = None,
    arithmetic: object = "ieee",
    compute_dtype: object = None,
    dtype: object = None,
) -> ExpertsPlan:
    """Check the arguments of `qref.experts`."""
    shape, x_dtype = float_array("x", x)
    ids_shape = index_array("ids", ids)
    if len(ids_shape) != len(shape) or ids_shape[:-1] != shape[:-1]:
        raise QrefError(
            f"ids has shape {list(ids_shape)}, and x's {list(shape)} needs k for each row"
        )
    companion("weights", weights, "ids", ids_shape)
    routed = _plan_bank("bank", bank, 3, x, glu, arithmetic, compute_dtype)
    experts, top_k = bank.down.shape[0], ids_shape[-1]
    if experts > MAX_EXPERTS:
        raise QrefError(f"the bank has {experts} experts, past the limit of {MAX_EXPERTS}")
    if top_k > experts:
        raise QrefError(f"ids has {top_k} experts for each token, and the bank has {experts}")

    shared_plan = None
    if shared is not None:
        shared_glu = glu if shared_glu is None else shared_glu
        shared_plan = _plan_bank("shared", shared, 2, x, shared_glu, arithmetic, compute_dtype)
    elif shared_glu is not None or shared_logits is not None:
        raise QrefError("shared_glu and shared_logits have no meaning without a shared expert")
    if shared_logits is not None:
        require_floats("shared_logits", shared_logits, (*shape[:-1], 1))
    return ExpertsPlan(
        shape=shape,
        dtype=result_dtype(dtype, x_dtype),
        tokens=math.prod(shape[:-1]),
        hidden=shape[-1],
        top_k=top_k,
        experts=experts,
        weight_input=fields.flag("weight_input", weight_input),
        routed=routed,
        shared=shared_plan,
    )


def _plan_bank(
    role: str, bank: Any, axes: int, x: Any, glu: object, arithmetic: object, compute_dtype: object
) -> BankPlan:
    """`role` is the argument's name. A routed bank's weights have 3 `axes`, a shared one's 2."""
    if not isinstance(bank, ExpertBank):
        raise QrefError(f"{role} must be a qref.ExpertBank, not {type(bank).__name__}")
    shape, x_dtype = float_array("x", x)
    *stack, hidden, inner = down = list(bank.down.shape)
    if len(down) != axes or hidden != shape[-1]:
        needed = f"[{'experts, ' if axes == 3 else ''}{shape[-1]}, in]"
        raise QrefError(f"{role}.down has shape {down}, and x's {list(shape)} needs {needed}")

    products = {}
    for name in bank.names:
        weight, bias = bank.projection(name)
        if bias is not None:
            float_array(f"{role}.{name}_bias", bias)
        try:
            products[name] = plan_matmul(
                _Outline((*stack, 1, weight.shape[-1]), x_dtype),
                weight,
                arithmetic=arithmetic,
                compute_dtype=compute_dtype,
                dtype=FLOAT32 if name == "down" else x_dtype,
            )
        except QrefError as error:
            raise QrefError(f"{role}.{name}: {error}") from None
    row = _Outline((1, inner), x_dtype)
    gated = bank.names != ("up", "down")
    return BankPlan(bank, products, plan_glu(row, row if gated else None, glu))
