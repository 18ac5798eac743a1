"""The calls that differ from a case's in one convention: what a failing kernel may be right for."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from qref.arguments.rope import MAX_POSITION
from qref.config import Rope, Router
from qref.config.glu import ACTIVATIONS
from qref.config.rope import LAYOUTS, SCHEDULES
from qref.config.router import SCORES
from qref.conformance.attention_inputs import layout_of, plan_of
from qref.conformance.case import Alternative, Call
from qref.errors import QrefError

# What to call it, the field, and its value.
_Change: TypeAlias = tuple[str, str, Any]

_ROPE_CHANGES: tuple[_Change, ...] = (
    ("half-split pairing", "pairing", "half"),
    ("adjacent pairing", "pairing", "adjacent"),
    ("adjacent pairing with a half-split result", "pairing", "adjacent_to_half"),
    ("rotation by the negative angle", "reverse", True),
    ("rotation by the positive angle", "reverse", False),
    ("rotation of the whole head", "width", None),
    ("rotation of the leading channels", "trailing", False),
    ("rotation of the trailing channels", "trailing", True),
    ("rounding of the result alone", "casts", "once"),
    ("rounding of cos and sin before they are used", "casts", "tables"),
    ("rounding after every step", "casts", "stepwise"),
    ("the default base", "base", 10000.0),
    ("YaRN with its ramp cut at whole pairs", "truncate", True),
    ("YaRN with its ramp not cut at whole pairs", "truncate", False),
    ("the schedule's own magnitude", "attention_factor", None),
    ("cos and sin without a magnitude", "attention_factor", 1.0),
    ("rotation without the divisors", "divisors", ()),
    *((f"the {layout} layout of the axes", "layout", layout) for layout in LAYOUTS),
)
_NORM_CHANGES: tuple[_Change, ...] = (
    ("the 1+w norm", "weight_offset", 1.0),
    ("the norm whose gain is w itself", "weight_offset", 0.0),
    ("the RMS norm", "kind", "rms"),
    ("the layer norm, which subtracts the mean", "kind", "layer"),
    ("the L2 norm, which does not divide by the width", "kind", "l2"),
    ("the L2 norm that has eps as a floor", "kind", "l2_floor"),
    ("one norm over the whole row", "group_size", None),
    ("the gate before the norm", "gate_first", True),
    ("the gate after the norm", "gate_first", False),
    ("a SiLU gate", "gate", "silu"),
    ("a sigmoid gate", "gate", "sigmoid"),
    ("the weight before the norm", "weight_first", True),
    ("the weight after the norm", "weight_first", False),
    ("rounding of the result alone", "rounds", ()),
    ("Llama's rounding, before the weight", "rounds", ("normalized",)),
    ("rounding of 1+w before it is used", "rounds", ("gain",)),
    ("rounding of the reciprocal root", "rounds", ("scale",)),
    ("division by the root", "divide", True),
    ("multiplication by the reciprocal root", "divide", False),
    ("the norm of the rounded sum", "residual", "rounded"),
    ("the norm of the sum before it is rounded", "residual", "unrounded"),
    ("a sum clamped to the largest finite value", "residual", "clamped"),
    *(("another eps", "eps", eps) for eps in (1e-5, 1e-6, 0.0)),
)
_GLU_CHANGES: tuple[_Change, ...] = (
    *((f"the {name} activation", "activation", name) for name in ACTIVATIONS),
    ("rounding of the result alone", "casts", "once"),
    ("rounding after every step", "casts", "stepwise"),
    ("the limit on the gate", "limit_after", False),
    ("the limit on the activation's result", "limit_after", True),
    ("the activation without a limit", "limit", None),
    ("up without an offset", "up_offset", 0.0),
    ("swish without its alpha", "alpha", 1.0),
    ("the activation without sparsity", "sparsity", None),
)
_SCALE_CHANGES: tuple[_Change, ...] = (
    ("multiplication by the value", "divide", False),
    ("division by the value", "divide", True),
    ("scaling by the value as it is", "rounded", False),
    ("scaling by the value rounded to x's type", "rounded", True),
)
_ROUTER_CHANGES: tuple[_Change, ...] = (
    *((f"the {name} score", "score", name) for name in SCORES),
    ("weights that are divided by their sum", "normalize", True),
    ("choosing by logit, and then scoring the chosen", "choose_first", True),
    ("scoring every expert, and then choosing", "choose_first", False),
    ("weights without the routed scale", "scale", 1.0),
    ("logits without their scale", "logit_scale", 1.0),
    ("logits without a softcap", "softcap", None),
    ("ranking each group by its best expert", "group_rank", "max"),
    ("ranking each group by its best two", "group_rank", "top2"),
    ("masking the dropped groups with 0", "zero_dropped", True),
    ("masking the dropped groups with -inf", "zero_dropped", False),
    ("routing without a capacity", "capacity", None),
)
_ATTENTION_CHANGES: tuple[_Change, ...] = (
    ("attention without the causal mask", "causal", False),
    ("causal attention", "causal", True),
    ("attention without a window", "window", None),
    ("scores without a softcap", "softcap", None),
    ("the default scale, 1 / √head", "scale", None),
    ("scores that are not scaled", "scale", 1.0),
)


def _changed(call: Call, argument: str, changes: Iterable[_Change]) -> Iterator[Alternative]:
    own = call.inputs[argument]
    for text, field, value in changes:
        try:
            other = replace(own, **{field: value})
        except QrefError:  # the other fields rule this value out
            continue
        if other != own:
            yield Alternative(f"{text} ({field}={value!r})", call.having(**{argument: other}))


def rescheduled(rope: Rope, schedule: str = "default", **fields: Any) -> Rope:
    """The same channels, pairing and casts under another frequency schedule."""
    plain = {name: getattr(Rope(), name) for name in SCHEDULES[rope.schedule]}
    return replace(rope, schedule=schedule, **plain | fields)


def rope_alternatives(call: Call) -> Iterator[Alternative]:
    yield from _changed(call, "rope", _ROPE_CHANGES)
    rope, positions = call.inputs["rope"], call.inputs["positions"]
    if rope.schedule != "default":
        yield Alternative("the default schedule", call.having(rope=rescheduled(rope)))
        for schedule in ("linear", "ntk_alpha"):
            other = rescheduled(rope, schedule, factor=rope.factor)
            yield Alternative(f"the {schedule} schedule", call.having(rope=other))
    for text, fields in _other_readings(rope, call.inputs["x"].shape[-1]):
        if (other := replace(rope, **fields)) != rope:
            yield Alternative(text, call.having(rope=other))
    if rope.needs_length:
        for side, length in (("within", rope.context), ("past", rope.context + 1)):
            text = f"the rotation for a sequence {side} the original context"
            yield Alternative(text, replace(call, options={"sequence_length": length}))
    if positions.ndim == 2:
        yield Alternative("the first axis for every pair", call.having(positions=positions[0]))
    for text, others in (
        ("positions that count from 1", np.minimum(positions + 1, MAX_POSITION)),
        ("each token's index as its position", np.arange(positions.shape[-1])),
    ):
        yield Alternative(text, call.having(positions=others))


def _other_readings(rope: Rope, head: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """What some runtimes take the same config to mean."""
    if rope.schedule == "yarn":
        yield "YaRN with the default betas, 32 and 1", {"beta_fast": 32, "beta_slow": 1}
    if rope.schedule in ("yarn", "llama3"):
        extended = round((rope.context or 0) * rope.factor)
        yield "a ramp placed by the extended context, not the original", {"context": extended}
    if rope.schedule == "proportional":
        yield "proportional RoPE without its factor", {"factor": 1}
    if rope.schedule == "ntk":
        yield "fixed NTK scaling, without mixed_b", {"mixed_b": 1}
    if rope.width:
        base = rope.base ** (rope.width / head)
        yield "partial rotation at the frequencies of the whole head", {"base": base}


def norm_alternatives(call: Call) -> Iterator[Alternative]:
    yield from _changed(call, "norm", _NORM_CHANGES)
    weight, bias = call.inputs["weight"], call.options.get("bias")
    if bias is not None:
        options = {**call.options, "bias": None}
        yield Alternative("the norm without a bias", replace(call, options=options))
    elif weight is not None:
        plain = replace(call.inputs["norm"], weight_offset=0, weight_first=False)
        yield Alternative("the norm without a weight", call.having(weight=None, norm=plain))
        if weight.ndim > 1:
            yield Alternative("the first head's weight for all", call.having(weight=weight[0]))


def glu_alternatives(call: Call) -> Iterator[Alternative]:
    yield from _changed(call, "glu", _GLU_CHANGES)
    gate, up = call.inputs["gate"], call.inputs["up"]
    if up is not None:
        yield Alternative("gate and up in the other order", call.having(gate=up, up=gate))


def softcap_alternatives(call: Call) -> Iterator[Alternative]:
    for text, field, value in _GLU_CHANGES:
        if field == "casts":
            other = replace(call, options={**call.options, field: value})
            yield Alternative(f"{text} ({field}={value!r})", other)


def scale_alternatives(call: Call) -> Iterator[Alternative]:
    yield from _changed(call, "factor", _SCALE_CHANGES)


def unnormalized(router: Router) -> Router:
    return replace(router, normalize=False, eps=0, floor=0)


def route_alternatives(call: Call) -> Iterator[Alternative]:
    yield from _changed(call, "router", _ROUTER_CHANGES)
    router = call.inputs["router"]
    if router.normalize:
        text = "weights that are not divided by their sum (normalize=False)"
        yield Alternative(text, call.having(router=unnormalized(router)))
        for text, eps, floor in (
            ("no guard against a sum of 0", 0, 0),
            ("DeepSeek's guard, added to the sum", 1e-20, 0),
            ("LFM2's guard, added to the sum", 1e-6, 0),
            ("llama.cpp's guard, a floor under the sum", 0, 2**-14),
        ):
            guarded = replace(router, eps=eps, floor=floor)
            yield Alternative(f"{text} ({eps=}, {floor=})", call.having(router=guarded))
    if router.groups > 1:
        whole = replace(router, groups=1, top_groups=1, group_rank="top2", zero_dropped=False)
        yield Alternative("choosing among all groups (groups=1)", call.having(router=whole))
    for name in ("bias", "expert_scale"):
        if name in call.options:
            yield Alternative(f"routing without the {name}", call.having(**{name: None}))


def experts_alternatives(call: Call) -> Iterator[Alternative]:
    bank, on_input = call.inputs["bank"], call.options.get("weight_input", False)
    text = f"the weight on each expert's {'result' if on_input else 'input'}"
    yield Alternative(text, call.having(weight_input=not on_input))
    if bank.gate is not None:
        swapped = replace(
            bank, gate=bank.up, up=bank.gate, gate_bias=bank.up_bias, up_bias=bank.gate_bias
        )
        yield Alternative("gate and up in the other order", call.having(bank=swapped))
    if bank.gate_up is not None:
        text = f"gate_up {'in halves' if bank.interleaved else 'with alternating rows'}"
        yield Alternative(text, call.having(bank=replace(bank, interleaved=not bank.interleaved)))
    if biases := [f"{name}_bias" for name in bank.names if bank.projection(name)[1] is not None]:
        unbiased = replace(bank, **dict.fromkeys(biases))
        yield Alternative("the experts without their biases", call.having(bank=unbiased))
    if "shared_logits" in call.options:
        yield Alternative("the shared expert without its gate", call.having(shared_logits=None))
    if "shared" in call.options:
        alone = call.having(shared=None, shared_glu=None, shared_logits=None)
        yield Alternative("the layer without its shared expert", alone)
    yield from _changed(call, "glu", _GLU_CHANGES)


def attention_alternatives(call: Call) -> Iterator[Alternative]:
    q, k, v, attention = call.inputs.values()
    plan, (starts, lengths, _) = plan_of(call), layout_of(call)
    changes = list(_ATTENTION_CHANGES)
    if window := attention.window:
        changes.append(("a window that does not count the query's own key", "window", window + 1))
        changes.append(("a window that is one key short", "window", window - 1))
    yield from _changed(call, "attention", changes)
    if attention.causal:
        text = "a causal mask that puts the first query at key 0, as PyTorch's is_causal does"
        yield Alternative(text, call.having(key_lengths=np.diff(starts)))
    text = "key lengths that do not count the new tokens"
    yield Alternative(text, call.having(key_lengths=lengths + np.diff(starts)))
    if 1 < plan.kv_heads < plan.heads and isinstance(k, np.ndarray) and isinstance(v, np.ndarray):
        tiled = np.arange(plan.heads) % plan.kv_heads
        other = call.having(k=k[..., tiled, :], v=v[..., tiled, :])
        yield Alternative("query head h reading KV head h % kv_heads", other)
    if (sinks := call.options.get("sinks")) is not None:
        yield Alternative("attention without the sinks", call.having(sinks=None))
        for text, factor in (
            ("sinks that are scaled as the scores are", attention.scale or q.shape[-1] ** -0.5),
            ("sinks taken as scores in base 2", np.log(2)),
        ):
            yield Alternative(text, call.having(sinks=sinks * np.float32(factor)))
