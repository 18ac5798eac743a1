"""The idea, the steps and a small example of a `Router`."""

from typing import Any

import numpy as np

from qref.config import Router
from qref.conformance.generator import Generator
from qref.conformance.inputs.conventions import RouterUse
from qref.numerics import Array
from qref.ops.routing import route
from qref.teach.explain.lesson import Lesson, applying
from qref.wording import counted

_ROUTER = (
    "A mixture of experts has many small networks and runs only a few for each token. The router "
    "turns a token's logits, one for each expert, into the experts to run and the weights with "
    "which their outputs are added."
)
_SCORES = {
    "softmax": "a softmax",
    "sigmoid": "a sigmoid",
    "sqrt_softplus": "sqrt(ln(1 + e^logit))",
    "sparsemixer": "a softmax over the logits that are near it and not yet chosen",
}
_PASSED_OVER = 3


def router_lesson(use: RouterUse) -> Lesson:
    r = use.router
    by_logit = r.choose_first or r.score == "sparsemixer"
    key = ("logit" if by_logit else "score") + " + bias" * use.bias
    rank = "its highest value" if r.group_rank == "max" else "the sum of its two highest values"
    total = f"their sum{f' + {r.eps:g}' * bool(r.eps)}{f', or {r.floor:g} if more' * bool(r.floor)}"
    steps = applying(
        (r.logit_scale != 1, f"Multiply the logits by {r.logit_scale:g}."),
        (r.softcap, f"Cap them: {r.softcap} × tanh(logit / {r.softcap})."),
        (not by_logit, f"Score all {r.experts} experts with {_SCORES[r.score]}, in float32."),
        (r.groups > 1, f"Cut the experts into {r.groups} groups of neighbours. Rank each by "
                       f"{rank} of {key}. Outside the top {r.top_groups} groups, let that count "
                       f"as {'0' if r.zero_dropped else '−inf'}."),
        (r.hashed, f"Look up the token's {r.top_k} experts in a table, by its id."),
        (not r.hashed, f"Choose the {counted(r.top_k, 'expert')} with the highest {key}, best "
                       "first. The lowest index wins a tie."),
        (by_logit, f"Score each chosen logit with {_SCORES[r.score]}."),
        (True, f"A chosen expert's weight is its score{', without the bias' * use.bias}."),
        (r.capacity, f"An expert takes {r.capacity} tokens of a call, first choices first. Later "
                     "ones get a weight of 0."),
        (r.normalize, f"Divide the weights by {total}."),
        (r.scale != 1, f"Multiply them by {r.scale:g}."),
        (use.expert_scale, "Multiply each by its expert's own scale."),
    )  # fmt: skip
    setting = "One token, with random logits: its experts, then the highest logits passed over."
    return Lesson(repr(r), [_ROUTER], steps, setting, _example(use, with_scores=not by_logit))


def _example(use: RouterUse, *, with_scores: bool) -> dict[str, Any]:
    r, generator = use.router, Generator("example")

    def drawn(low: int, high: int, step: float) -> Array:
        return (generator.integers(low, high, r.experts) * step).astype(np.float32)

    given: dict[str, Any] = {"logits": drawn(-128, 96, 1 / 32)}
    given |= {"bias": drawn(-8, 8, 1 / 64)} if use.bias else {}
    given |= {"expert_scale": drawn(4, 12, 1 / 8)} if use.expert_scale else {}
    table = generator.permutations(1, r.experts)[:, : r.top_k].astype(np.int32)
    hashed: dict[str, Any] = {"table": table, "token_ids": np.zeros((), np.int32)}
    ids, weights = route(router=r, **given, **(hashed if r.hashed else {}))
    rest = [i for i in np.argsort(-given["logits"], kind="stable") if i not in ids]
    shown = np.append(ids, rest[:_PASSED_OVER]).astype(int)

    columns: dict[str, Any] = {"expert": shown}
    columns |= {"group": shown // (r.experts // r.groups)} if r.groups > 1 else {}
    columns |= {name.replace("logits", "logit"): values[shown] for name, values in given.items()}
    if with_scores:  # a router that takes every expert and does nothing more gives the scores
        settings: dict[str, Any] = {"logit_scale": r.logit_scale, "softcap": r.softcap}
        every = Router(experts=r.experts, top_k=r.experts, score=r.score, **settings)
        order, scores = route(given["logits"], every)
        columns["score"] = scores[np.argsort(order)][shown]
    return columns | {"weight": [*weights, *["not chosen"] * (len(shown) - len(ids))]}
