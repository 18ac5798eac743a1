"""The arguments of `route`. The plan reads only shapes and dtypes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from qref.arguments.arrays import constant, float_array, index_array, require_floats, result_dtype
from qref.config import Router
from qref.errors import QrefError
from qref.numerics import FLOAT32, Array
from qref.numerics.dtypes import DType


@dataclass(frozen=True)
class RoutePlan:
    """A checked call: logits are seen as [tokens, experts]. Each float is a float32."""

    router: Router
    tokens: int
    shape: tuple[int, ...]  # of both results: [..., top_k]
    dtype: DType  # of the weights; ids are int32
    logit_scale: float
    softcap: float | None
    band: float  # twice the jitter
    eps: float
    floor: float
    scale: float


def plan_route(
    logits: Any,
    router: object,
    *,
    bias: Any = None,
    token_ids: Any = None,
    table: Any = None,
    expert_scale: Any = None,
    dtype: object = None,
) -> RoutePlan:
    """Check the arguments of `qref.route`, and round its constants."""
    if not isinstance(router, Router):
        raise QrefError(f"expected a qref.Router, not {type(router).__name__}")
    shape, _ = float_array("logits", logits)
    if shape[-1] != router.experts:
        raise QrefError(f"logits has shape {list(shape)}, and Router.experts is {router.experts}")
    for name, array in (("bias", bias), ("expert_scale", expert_scale)):
        if array is not None:
            require_floats(name, array, (router.experts,))
    if bias is not None and (router.hashed or router.score == "sparsemixer"):
        raise QrefError("bias has no meaning with a hashed router or with sparsemixer")
    if router.hashed:
        _check_table(token_ids, table, shape[:-1], router.top_k)
    elif token_ids is not None or table is not None:
        raise QrefError("token_ids and table have no meaning unless Router.hashed is set")
    return RoutePlan(
        router=router,
        tokens=math.prod(shape[:-1]),
        shape=(*shape[:-1], router.top_k),
        dtype=result_dtype(dtype, FLOAT32),
        logit_scale=constant(router.logit_scale),
        softcap=None if router.softcap is None else constant(router.softcap),
        band=2 * constant(router.jitter),
        eps=constant(router.eps),
        floor=constant(router.floor),
        scale=constant(router.scale),
    )


def check_indices(name: str, indices: Array, count: int, things: str) -> None:
    """Host indices must lie from 0 to `count` - 1. Negative ones do not wrap."""
    outside = indices[(indices < 0) | (indices >= count)]
    if outside.size:
        raise QrefError(f"{name} holds {outside[0]}, which is outside the {count} {things}")


def check_lookup(token_ids: Any, table: Any, experts: int) -> None:
    """A hashed router's token ids and the rows that they name, as far as they are on the host."""
    if isinstance(token_ids, np.ndarray):
        check_indices("token_ids", token_ids, table.shape[0], "rows of the table")
        if isinstance(table, np.ndarray):
            check_indices("table", table[token_ids.reshape(-1)], experts, "experts")


def _check_table(token_ids: Any, table: Any, tokens: tuple[int, ...], top_k: int) -> None:
    if token_ids is None or table is None:
        raise QrefError("a hashed router needs token_ids, and the table of each id's experts")
    if index_array("token_ids", token_ids) != tokens:
        raise QrefError(f"token_ids must have shape {list(tokens)}, not {list(token_ids.shape)}")
    if index_array("table", table)[1:] != (top_k,):
        raise QrefError(f"table must have shape [vocabulary, {top_k}], not {list(table.shape)}")
