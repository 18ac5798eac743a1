"""The float64 value of each operation and its bound, from inputs that may have errors too.

The rules are those of `bounds/`, with every rounding that a runtime's precision leaves open.
"""

from collections.abc import Callable

import numpy as np

from qref.conformance.bounds.estimate import Estimate
from qref.conformance.replay.estimates import attention, delta, experts, products, rowwise
from qref.conformance.replay.estimates.task import Task

__all__ = ["Task", "estimate"]

_ESTIMATES: dict[str, Callable[[Task], Estimate]] = {
    "gather": rowwise.gather,
    "norm": rowwise.norm,
    "rope": rowwise.rope,
    "glu": rowwise.glu,
    "scale": rowwise.scale,
    "softcap": rowwise.softcap,
    "copy": rowwise.copy,
    "matmul": products.matmul,
    "route.ids": experts.chosen_experts,
    "route.weights": experts.expert_weights,
    "experts": experts.experts,
    "attention": attention.attention,
    "convolution": delta.convolution,
    "log_decay": delta.log_decay,
    "gated_delta": delta.gated_delta,
}


@np.errstate(all="ignore")
def estimate(operation: str, task: Task) -> Estimate:
    """[tokens, columns] of the sample. Where nothing can be said, the radius is infinite."""
    result = _ESTIMATES[operation](task).reshape(len(task.sample.tokens), -1)
    is_known = np.isfinite(result.value) & np.isfinite(result.radius)
    return Estimate(result.value, np.where(is_known, result.radius, np.inf))
