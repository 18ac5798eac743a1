"""Other conventions of `attention`: its mask, its scale, its heads and its sinks."""

from collections.abc import Iterator

import numpy as np

from qref.conformance.alternatives.changes import Change, changed
from qref.conformance.case import Alternative, Call
from qref.conformance.inputs.attention import layout_of, plan_of

_ATTENTION_CHANGES: tuple[Change, ...] = (
    ("attention without the causal mask", "causal", False),
    ("causal attention", "causal", True),
    ("attention without a window", "window", None),
    ("scores without a softcap", "softcap", None),
    ("the default scale, 1 / √head", "scale", None),
    ("scores that are not scaled", "scale", 1.0),
)


def attention_alternatives(call: Call) -> Iterator[Alternative]:
    q, k, v, attention = call.inputs.values()
    plan, (starts, lengths, _) = plan_of(call), layout_of(call)
    changes = list(_ATTENTION_CHANGES)
    if window := attention.window:
        changes.append(("a window that does not count the query's own key", "window", window + 1))
        changes.append(("a window that is one key short", "window", window - 1))
    yield from changed(call, "attention", changes)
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
