"""The embedding, norms, RoPE, activations and scalings: a token's row at a time."""

from dataclasses import replace

import numpy as np

from qref.arguments.activation import plan_glu, plan_scale
from qref.arguments.norm import plan_norm
from qref.arguments.rope import plan_rope
from qref.config import Glu, Norm, Rope
from qref.config.norm import ROUNDINGS
from qref.conformance.bounds.activation import bound_of_scale, capped, glu_estimate
from qref.conformance.bounds.estimate import Estimate, exact
from qref.conformance.bounds.norm import bound_of_norm
from qref.conformance.bounds.rope import bound_of_rope
from qref.conformance.replay.estimates.task import Task
from qref.conformance.replay.precision import Precision
from qref.numerics import FLOAT16, FLOAT32, cast
from qref.ops import dequantize


def gather(task: Task) -> Estimate:
    rows = exact(dequantize.gather(task["decoded"] or task["w"], task["ids"], FLOAT32))
    return rows.within_ulps(1).rounded(task.precision.dtype)


def norm(task: Task) -> Estimate:
    # Statistics in 16 bits are a mistake in an RMS norm, and usual in the L2 norm of a delta layer.
    rule: Norm = task["norm"]
    rounds = tuple(step for step in ROUNDINGS if step != "statistics" or rule.kind != "rms")
    x, weight, bias, dtype = task["x"], task["weight"], task["bias"], task.precision.dtype
    plan = plan_norm(
        x, weight, replace(rule, rounds=rounds), bias=bias, gate=task["gate"], dtype=dtype
    )
    x_estimate = task.given("x").rounded(dtype)
    return Estimate(*bound_of_norm(x_estimate, weight, bias, task.optional("gate"), plan))


def rope(task: Task) -> Estimate:
    rule: Rope = replace(task["rope"], casts="stepwise")
    positions, length = task["positions"], task["sequence_length"]
    plan = replace(plan_rope(task["x"], positions, rule, length), dtype=task.precision.dtype)
    return Estimate(*bound_of_rope(task.given("x"), positions, plan, length or 0))


def glu(task: Task) -> Estimate:
    return gated(task.given("gate"), task.optional("up"), task["glu"], task.precision)


def gated(gate: Estimate, up: Estimate | None, glu: Glu | None, precision: Precision) -> Estimate:
    glu, outline = glu or Glu(), np.empty(gate.value.shape, precision.dtype)
    plan = plan_glu(outline, up and outline, replace(glu, casts="stepwise"))
    if precision.operands == "ggml" and glu.activation == "gelu_tanh" and up:
        # ggml looks GELU up in a table from float16 to float16.
        return glu_estimate(gate.rounded(FLOAT16), None, plan).rounded(FLOAT16) * up
    return glu_estimate(gate, up, plan).rounded(precision.dtype)


def scale(task: Task) -> Estimate:
    dtype, factor = task.precision.dtype, replace(task["factor"], rounded=False)
    plan = plan_scale(task["x"], factor, residual=task["residual"])
    # The constant may be rounded too, as Gemma's is.
    in_dtype = float(cast(np.array(factor.value), dtype))
    x = task.given("x")
    x = x.widened(x.size * abs(in_dtype / factor.value - 1))
    plan = replace(plan, dtype=dtype, step_dtype=FLOAT32 if factor.value == 1 else dtype)
    return Estimate(*bound_of_scale(x, factor, task.optional("residual"), plan))


def softcap(task: Task) -> Estimate:
    return capped(task.given("x"), task["cap"], task.precision.dtype).rounded(task.precision.dtype)


def copy(task: Task) -> Estimate:
    return task.given("x").rounded(task.precision.dtype)
