"""The float64 value of each operation and its bound, from inputs that may have errors too.

The rules are those of `bounds/`, with every rounding that a runtime's precision leaves open.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qref.arguments.activation import plan_glu, plan_scale
from qref.arguments.matmul import plan_matmul
from qref.arguments.norm import plan_norm
from qref.arguments.rope import plan_rope
from qref.config import Glu, Norm, Rope
from qref.config.norm import ROUNDINGS
from qref.conformance.bounds.activation import bound_of_scale, capped, glu_estimate
from qref.conformance.bounds.estimate import FUNCTION_ULPS, ROUNDOFF, Estimate, exact
from qref.conformance.bounds.matmul import product_estimate
from qref.conformance.bounds.norm import bound_of_norm
from qref.conformance.bounds.rope import bound_of_rope
from qref.conformance.bounds.routing import Routing
from qref.conformance.case import Call
from qref.conformance.replay import mixing
from qref.conformance.replay.precision import Precision
from qref.conformance.replay.sampling import Sample
from qref.formats import PlainFormat, QTensor
from qref.formats.bank import ExpertBank
from qref.formats.tensor import select
from qref.numerics import FLOAT16, FLOAT32, Array, cast
from qref.ops.dequantize import gather
from qref.ops.routing import route

_SLICE_WEIGHTS = 2**18


@dataclass(frozen=True)
class Task:
    """A call, and the part of its output that is wanted.

    The arrays of `call` hold the tokens of `sample`, or all up to its last if the operation mixes
    tokens. `radii` has the errors of those that the runtime did not dump.
    """

    call: Call
    radii: Mapping[str, Array]
    precision: Precision
    sample: Sample
    claimed: Array | None = None  # the runtime's output, where there are several right ones

    def __getitem__(self, name: str) -> Any:
        return self.call.arguments.get(name)

    def given(self, name: str) -> Estimate:
        values, radius = exact(self[name]), self.radii.get(name)
        return (
            values if radius is None or radius.shape != self[name].shape else values.widened(radius)
        )

    def optional(self, name: str) -> Estimate | None:
        return None if self[name] is None else self.given(name)


@np.errstate(all="ignore")
def estimate(operation: str, task: Task) -> Estimate:
    """[tokens, columns] of the sample. Where nothing can be said, the radius is infinite."""
    result = _ESTIMATES[operation](task).reshape(len(task.sample.tokens), -1)
    is_known = np.isfinite(result.value) & np.isfinite(result.radius)
    return Estimate(result.value, np.where(is_known, result.radius, np.inf))


def _gather(task: Task) -> Estimate:
    rows = exact(gather(task["decoded"] or task["w"], task["ids"], FLOAT32))
    return rows.within_ulps(1).rounded(task.precision.dtype)


def _norm(task: Task) -> Estimate:
    # Statistics in 16 bits are a mistake in an RMS norm, and usual in the L2 norm of a delta layer.
    norm: Norm = task["norm"]
    rounds = tuple(step for step in ROUNDINGS if step != "statistics" or norm.kind != "rms")
    x, weight, bias, dtype = task["x"], task["weight"], task["bias"], task.precision.dtype
    plan = plan_norm(
        x, weight, replace(norm, rounds=rounds), bias=bias, gate=task["gate"], dtype=dtype
    )
    x_estimate = task.given("x").rounded(dtype)
    return Estimate(*bound_of_norm(x_estimate, weight, bias, task.optional("gate"), plan))


def _rope(task: Task) -> Estimate:
    rope: Rope = replace(task["rope"], casts="stepwise")
    positions, length = task["positions"], task["sequence_length"]
    plan = replace(plan_rope(task["x"], positions, rope, length), dtype=task.precision.dtype)
    return Estimate(*bound_of_rope(task.given("x"), positions, plan, length or 0))


def _glu(task: Task) -> Estimate:
    return _gated(task.given("gate"), task.optional("up"), task["glu"], task.precision)


def _gated(gate: Estimate, up: Estimate | None, glu: Glu | None, precision: Precision) -> Estimate:
    glu, outline = glu or Glu(), np.empty(gate.value.shape, precision.dtype)
    plan = plan_glu(outline, up and outline, replace(glu, casts="stepwise"))
    if precision.operands == "ggml" and glu.activation == "gelu_tanh" and up:
        # ggml looks GELU up in a table from float16 to float16.
        return glu_estimate(gate.rounded(FLOAT16), None, plan).rounded(FLOAT16) * up
    return glu_estimate(gate, up, plan).rounded(precision.dtype)


def _scale(task: Task) -> Estimate:
    dtype, factor = task.precision.dtype, replace(task["factor"], rounded=False)
    plan = plan_scale(task["x"], factor, residual=task["residual"])
    # The constant may be rounded too, as Gemma's is.
    in_dtype = float(cast(np.array(factor.value), dtype))
    x = task.given("x")
    x = x.widened(x.size * abs(in_dtype / factor.value - 1))
    plan = replace(plan, dtype=dtype, step_dtype=FLOAT32 if factor.value == 1 else dtype)
    return Estimate(*bound_of_scale(x, factor, task.optional("residual"), plan))


def _softcap(task: Task) -> Estimate:
    return capped(task.given("x"), task["cap"], task.precision.dtype).rounded(task.precision.dtype)


def _matmul(task: Task) -> Estimate:
    """`decoded` stands for a weight that is read wrongly, and still multiplied as its format is."""
    x = task.precision.activations(task.given("x"), task["w"])
    return _product(
        x, task["decoded"] or task["w"], task.sample.columns, task["bias"], task.precision
    )


def _product(
    x: Estimate, w: QTensor, rows: Array, bias: Array | None, precision: Precision
) -> Estimate:
    """[M, K] times some rows of a weight -> [M, rows]. A bias may be added after the cast."""
    out = exact(np.zeros((len(x.value), len(rows))))
    outline, step = np.empty((1, w.width), FLOAT32), max(_SLICE_WEIGHTS // w.width, 128)
    is_rounded = not isinstance(w.format, PlainFormat) or w.format.dtype != precision.weight_dtype
    for start in range(0, len(rows), step):
        some = select(w, rows[start : start + step])
        plan = plan_matmul(
            outline, some, compute_dtype=precision.weight_dtype if is_rounded else None
        )
        part = product_estimate(x, some, np.zeros(some.rows), plan)
        out.value[:, start : start + step] = part.value
        out.radius[:, start : start + step] = part.radius
    if bias is not None:
        # Or before the sum, which then holds it through all of its roundings.
        own = exact(bias.reshape(-1)[rows])
        out = out.rounded(precision.dtype) + own.within_ulps(w.width / 2)
    return out.rounded(precision.dtype)


def _routing(task: Task) -> Routing:
    routing = Routing(task["logits"], task["router"], dtype=task.precision.dtype)
    routing.radius = task.given("logits").radius
    return routing


def _chosen_experts(task: Task) -> Estimate:
    """The runtime's choice wherever it is a right one. Without one, a near tie is left open."""
    routing, (ids, _) = _routing(task), route(task["logits"], task["router"])
    keys = routing.keys
    if task.claimed is not None:
        # Logits that are hardly known permit any choice, which is no check.
        logits = task.given("logits")
        is_known = logits.radius.mean(axis=1) <= np.abs(logits.value).mean(axis=1)
        chosen = exact(np.where(routing.permits(task.claimed), task.claimed, ids))
        return chosen.widened(np.where(is_known, 0, np.inf)[:, None])
    highest = keys.value + keys.radius
    np.put_along_axis(highest, ids, -np.inf, axis=1)
    lowest = np.take_along_axis(keys.value - keys.radius, ids, axis=1)
    return exact(ids).widened(np.where(lowest > highest.max(axis=1, keepdims=True), 0, np.inf))


def _expert_weights(task: Task) -> Estimate:
    ids = task.given("ids")
    known = ids.value.astype(np.int64).clip(0, task["router"].experts - 1)
    weights = Estimate(*_routing(task).weights(known)).rounded(task.precision.dtype)
    return weights.widened(np.where(known == ids.value, ids.radius, np.inf))


def _experts(task: Task) -> Estimate:
    """A token's results are added in any order, and in the runtime's type."""
    x, ids, weights = task.given("x"), task.given("ids"), task.given("weights")
    columns, precision = task.sample.columns, task.precision
    top_k, count = ids.value.shape[1], task["bank"].down.shape[0]
    terms = exact(np.zeros((len(x.value), len(columns), top_k + 1)))
    for expert in np.intersect1d(ids.value, np.arange(count)).astype(int).tolist():
        tokens, slots = np.nonzero(ids.value == expert)
        own, weight = x[tokens], weights[tokens, slots, None]
        if task["weight_input"]:
            own, weight = (own * weight).rounded(precision.dtype), exact(1)
        result = _expert(own, task["bank"], expert, task["glu"], columns, precision) * weight
        terms.value[tokens, :, slots], terms.radius[tokens, :, slots] = result.value, result.radius
    if task["shared"] is not None:
        result = _expert(
            x, task["shared"], 0, task["shared_glu"] or task["glu"], columns, precision
        )
        if logits := task.optional("shared_logits"):
            result = result * logits.sigmoid().rounded(precision.dtype)
        terms.value[..., -1], terms.radius[..., -1] = result.value, result.radius
    total = terms.rounded(precision.dtype).total()[..., 0]
    in_sums = mixing.sum_growth(top_k + 1, precision.dtype) * terms.size.sum(axis=2)
    is_open = (ids.radius > 0) | (ids.value < 0) | (ids.value >= count)
    return total.widened(np.where(is_open.any(axis=1, keepdims=True), math.inf, in_sums))


def _expert(
    x: Estimate, bank: ExpertBank, expert: int, glu: Glu, columns: Array, precision: Precision
) -> Estimate:
    def project(name: str, x: Estimate, rows: Array | None = None) -> Estimate:
        w, bias = bank.projection(name)
        rows = np.arange(w.shape[-2]) if rows is None else rows
        return _product(
            precision.activations(x, w), w, expert * w.shape[-2] + rows, bias, precision
        )

    if bank.gate_up is None:
        gate, up = project("gate", x), project("up", x)
    else:
        both, half = project("gate_up", x), bank.down.shape[-1]
        gate, up = both[:, :half], both[:, half:]
        if bank.interleaved:
            gate, up = both[:, 0::2], both[:, 1::2]
    return project("down", _gated(gate, up, glu, precision), columns)


def _attention(task: Task) -> Estimate:
    q, k, v = map(task.given, "qkv")
    return mixing.attention(q, k, v, task["attention"], task.sample.tokens, task.precision)


def _convolution(task: Task) -> Estimate:
    result = mixing.convolution(task.given("x"), task["taps"], task.sample.tokens)
    return result.rounded(task.precision.dtype)


def _log_decay(task: Task) -> Estimate:
    dtype, x = task.precision.dtype, task.given("a") + exact(task["bias"])
    rate = exact(task["rate"]) if task["a_log"] is None else -exact(task["a_log"]).exp()
    # Taken as log(1 + e^x), a softplus loses a small e^x.
    softplus = x.rounded(dtype).through(lambda x: np.logaddexp(0, x), 2 * FUNCTION_ULPS)
    return (rate.rounded(dtype) * softplus.widened(ROUNDOFF).rounded(dtype)).rounded(dtype)


def _gated_delta(task: Task) -> Estimate:
    q, k, v, log_decay, strength = map(task.given, ("q", "k", "v", "log_decay", "strength"))
    heads, key_heads = v.value.shape[1], k.value.shape[1]
    own = (
        np.arange(heads) % key_heads if task["tiled"] else np.arange(heads) // (heads // key_heads)
    )
    result = mixing.gated_delta(q[:, own], k[:, own], v, log_decay, strength)
    return result[task.sample.tokens].rounded(task.precision.dtype)


_ESTIMATES: dict[str, Callable[[Task], Estimate]] = {
    "gather": _gather,
    "norm": _norm,
    "rope": _rope,
    "glu": _glu,
    "scale": _scale,
    "softcap": _softcap,
    "matmul": _matmul,
    "route.ids": _chosen_experts,
    "route.weights": _expert_weights,
    "experts": _experts,
    "attention": _attention,
    "convolution": _convolution,
    "log_decay": _log_decay,
    "gated_delta": _gated_delta,
    "copy": lambda task: task.given("x").rounded(task.precision.dtype),
}
