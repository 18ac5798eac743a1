"""Partial softmaxes: how they start, merge and end. See `spec/attention.md`.

A partial is a tuple: the maximum [rows], the sum of the weights [rows], and the sums of the
weighted values [rows, columns]. `tl.maximum` passes over a NaN, but its weight still carries it.
"""

import math

import triton
import triton.language as tl
from triton.language import tensor

from qref.arguments import attention
from qref_triton.functions import exp2
from qref_triton.numerics import missing, rounded, unify_nans

LOWEST = tl.constexpr(attention.LOWEST)
INFINITY = tl.constexpr(math.inf)
_LOG2_E = tl.constexpr(attention.LOG2_E)


@triton.jit
def from_sinks(sinks: tensor, head: tensor, COLUMNS: tl.constexpr) -> tl.tuple:
    """The partial of the query heads `head` [rows] before any key."""
    if sinks is None:
        score = tl.full(head.shape, -INFINITY, tl.float32)
    else:
        score = rounded(tl.load(sinks + head), tl.float32) * _LOG2_E
    maximum = tl.maximum(score, LOWEST)
    return maximum, exp2(score - maximum), tl.zeros([head.shape[0], COLUMNS], tl.float32)


@triton.jit
def merge(left: tl.tuple, right: tl.tuple) -> tl.tuple:
    maximum = tl.maximum(left[0], right[0])
    left_factor, right_factor = exp2(left[0] - maximum), exp2(right[0] - maximum)
    weight = tl.fma(right[1], right_factor, left[1] * left_factor)
    return maximum, weight, tl.fma(right[2], right_factor[:, None], left[2] * left_factor[:, None])


@triton.jit
def quotient(total: tl.tuple, dtype: tl.constexpr) -> tensor:
    _, weight, weighted = total
    result = tl.div_rn(weighted + 0.0, tl.where(weight == 0, 1.0, weight)[:, None])  # -0 + 0 is +0
    result = tl.where(tl.abs(weighted) < INFINITY, result, missing(tl.float32))
    return unify_nans(rounded(result, dtype))


@triton.jit
def is_spoiled(total: tl.tuple) -> tensor:
    """Whether a value has left some sum not finite, in a row whose scores were sound."""
    _, weight, weighted = total
    is_lost = (weight == weight)[:, None] & ~(tl.abs(weighted) < INFINITY)
    return tl.max(tl.max(is_lost.to(tl.int32), axis=1)) != 0
