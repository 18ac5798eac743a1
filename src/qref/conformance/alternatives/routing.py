"""Other conventions of `route`."""

from collections.abc import Iterator
from dataclasses import replace

from qref.config import Router
from qref.config.router import SCORES
from qref.conformance.alternatives.changes import Change, changed
from qref.conformance.case import Alternative, Call

_ROUTER_CHANGES: tuple[Change, ...] = (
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


def unnormalized(router: Router) -> Router:
    return replace(router, normalize=False, eps=0, floor=0)


def route_alternatives(call: Call) -> Iterator[Alternative]:
    yield from changed(call, "router", _ROUTER_CHANGES)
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
