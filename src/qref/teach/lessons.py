"""The idea, the steps and a small example of a `Rope`, a `Norm` or a `Router`."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from qref.config import Norm, Rope, Router
from qref.config.frequencies import frequencies, magnitude
from qref.conformance.conventions import HEAD, NormUse, RouterUse
from qref.conformance.generator import Generator
from qref.numerics import Array
from qref.ops.norm import add_norm, norm
from qref.ops.rope import rope
from qref.ops.routing import route
from qref.teach.working import written
from qref.wording import counted, listed


class Lesson(NamedTuple):
    """`table` starts with its header."""

    spelled: str
    idea: list[str]
    steps: list[str]
    example: str
    table: list[list[str]]


def _table(by_heading: dict[str, Any]) -> list[list[str]]:
    cells = (
        [x if isinstance(x, str) else written(x) for x in each] for each in by_heading.values()
    )
    return [list(by_heading), *map(list, zip(*cells, strict=True))]


def _those(*steps: tuple[object, str]) -> list[str]:
    return [text for applies, text in steps if applies]


_ROPE = (
    "RoPE marks a query or key with its position by turning pairs of channels, each through "
    "position × its own frequency. The dot product of two turned vectors then depends only on how "
    "far apart they are. Fast pairs tell neighbours apart, and slow pairs carry long distances."
)

# Each schedule's idea, and what it does to the frequency f of pair i.
_SCHEDULES = {
    "default": ("", ""),
    "linear": (
        "Linear scaling slows every pair alike, so a long text spans the angles seen in training.",
        "Divide every f by {r.factor:g}.",
    ),
    "dynamic": (
        "Dynamic NTK raises the base once a text outgrows the trained context, so a token's angle "
        "depends on the length of the whole sequence.",
        "For a length L past {r.context}, use base × ({r.factor:g} × (L / {r.context} − 1) + 1)"
        "^(width / (width − 2)) as the base.",
    ),
    "ntk_alpha": (
        "NTK scaling raises the base, which slows the slow pairs most and spares the fastest.",
        "Use base × {r.factor:g}^(width / (width − 2)) as the base.",
    ),
    "ntk": (
        "This NTK scaling slows each pair more than the one before, and the last by the factor.",
        "Divide f by {r.factor:g}^(((2i + 2) / width)^{r.mixed_b:g}).",
    ),
    "llama3": (
        "Llama 3 slows only the pairs that made few turns within the trained context.",
        "Count the turns {r.context} × f / 2π. Keep f above {r.high_freq_factor:g} turns, divide "
        "it by {r.factor:g} below {r.low_freq_factor:g}, and between them blend by the turns.",
    ),
    "yarn": (
        "YaRN leaves alone the pairs that made many turns within the trained context, slows those "
        "that made few, and lengthens the vectors to keep attention as sharp as it was.",
        "Find the pairs that make {r.beta_fast:g} and {r.beta_slow:g} turns in {r.context} "
        "positions{truncated}. Keep f up to the first, divide it by {r.factor:g} from the second, "
        "and between them blend in step with i.",
    ),
    "longrope": (
        "LongRoPE has a searched divisor for every pair: one list for short texts, one for long.",
        "In a sequence longer than {r.context}, divide f by long_divisors[i].",
    ),
    "proportional": (
        "Only the fastest pairs turn, at the frequencies that they would have if all did.",
        "Divide f by {r.factor:g}, and set it to 0 from pair {r.turning_pairs} on.",
    ),
}
_PAIRINGS = {
    "half": "Pair i is channels i and i + width / 2.",
    "adjacent": "Pair i is channels 2i and 2i + 1.",
    "adjacent_to_half": "Pair i is channels 2i and 2i + 1, but is written to i and i + width / 2.",
}
_CASTS = {
    "once": "Work in float32, and round once to the tensor's type.",
    "tables": "Round cos and sin to the tensor's type first, and then the result.",
    "stepwise": "Round cos and sin, each product and their sum to the tensor's type.",
}
_POSITION = 100


def rope_lesson(r: Rope) -> Lesson:
    width, length = r.width or HEAD, 4 * (r.context or _POSITION)
    idea, scaling = _SCHEDULES[r.schedule]
    scale, end = np.float32(magnitude(r, length)), "last" if r.trailing else "first"
    positions = _POSITION + np.arange(len(r.sections) or 1, dtype=np.int32)
    steps = _those(
        (r.width, f"Only a head's {end} {width} channels turn. That is the width."),
        (True, _PAIRINGS[r.pairing]),
        (True, f"Its frequency is f = base^(−2i / width), with a base of {r.base:.10g}."),
        (scaling, scaling.format(r=r, truncated=", rounding outwards" * r.truncate)),
        (r.divisors, f"{'Otherwise divide' if r.long_divisors else 'Divide'} f by divisors[i]."),
        (r.sections, f"A token has {len(r.sections)} positions, such as time, row and column. "
                     f"They share the pairs {list(r.sections)}, in the {r.layout} layout."),
        (True, f"The angle is {'−' * r.reverse}position × f, in float32."),
        (scale != 1, f"Multiply cos and sin by the magnitude, here {written(scale)}."),
        (True, "Turn the pair (a, b) into (a cos − b sin, b cos + a sin)."),
        (True, _CASTS[r.casts]),
    )  # fmt: skip

    half, start = width // 2, (HEAD - width) * r.trailing
    pairs = np.unique(np.linspace(0, half - 1, 9).astype(int))
    apart, together = np.stack([pairs, pairs + half]), np.stack([2 * pairs, 2 * pairs + 1])
    x = np.zeros((1, 1, HEAD), np.float32)
    x[0, 0, start + (apart if r.pairing == "half" else together)[0]] = 1
    given = positions[:, None] if r.sections else positions
    turned = rope(x, given, r, sequence_length=length if r.needs_length else None)[0, 0]
    a, b = turned[start + (together if r.pairing == "adjacent" else apart)]
    own, plain = (frequencies(each, width, length)[pairs] for each in (r, Rope(base=r.base)))
    with np.errstate(all="ignore"):
        slowed = [f"{each:.4g}" for each in plain / own]
        waves = [f"{each:.6g}" for each in 2 * math.pi / own.astype(np.float64)]
    example = (
        f"In a float32 head of {HEAD}, (1, 0) turns into (a, b) at "
        f"position{'s' * bool(r.sections)} {listed(list(map(str, positions)))}"
        f"{f', in a sequence of {length}' * r.needs_length}. A wavelength is in positions."
    )
    table = {"pair": pairs, "f": own, "slowed by": slowed, "wavelength": waves, "a": a, "b": b}
    return Lesson(repr(r), _those((True, _ROPE), (idea, idea)), steps, example, _table(table))


_MEAN_ROOT = "root = sqrt(mean(x²) + {eps:g})"
_NORMS = {
    "rms": ("RMSNorm scales a row until the mean of its squares is 1.", _MEAN_ROOT),
    "layer": ("LayerNorm shifts and scales a row to a mean of 0 and a variance of 1.", _MEAN_ROOT),
    "l2": ("An L2 norm scales a row to a length of 1.", "root = sqrt(sum(x²) + {eps:g})"),
    "l2_floor": ("An L2 norm scales a row to a length of 1.", "root = max(sqrt(sum(x²)), {eps:g})"),
}
_VARIANTS = (
    "Models differ in where eps, the weight and the roundings go, and in 16 bits each choice shows."
)
_RESIDUALS = {
    "rounded": "Add the residual to x, and round the sum to the residual's type. Keep that sum.",
    "clamped": "Add the residual to x, clamp a float16 sum to its finite range, round and keep it.",
    "unrounded": "Add the residual to x. Keep the rounded sum, but go on with the unrounded one.",
}


def norm_lesson(use: NormUse, adds: bool = False) -> Lesson:
    n, (idea, root) = use.norm, _NORMS[use.norm.kind]
    gain = f"{n.weight_offset:g} + weight" if n.weight_offset else "the weight"
    weigh = f"Multiply by {gain}{', which each head has of its own' * (use.weight_axes == 2)}"

    def rounded(step: str, what: str = "") -> str:
        return f" Round {what or 'that'} to the tensor's type." * (step in n.rounds)

    weigh += "." + rounded("gain", f"{gain} itself, beforehand,")
    gate = f"Multiply by {n.gate}(gate)."
    steps = _those(
        (adds, _RESIDUALS[n.residual]),
        (True, "Widen to float32."),
        (n.group_size, f"Take each run of {n.group_size} channels by itself."),
        (use.weight_axes and n.weight_first, f"{weigh} Round the product to the tensor's type."),
        (n.gate and n.gate_first, gate),
        (n.kind == "layer", "Subtract the mean."),
        (True, f"Find {root.format(eps=n.eps)}, adding neighbours in pairs."
               + rounded("statistics", "each step under the root")),
        (True, ("Divide by root." if n.divide else "Multiply by 1 / root.")
               + rounded("scale", "root" if n.divide else "1 / root")
               + rounded("normalized", "the result")),
        (use.weight_axes and not n.weight_first, weigh + rounded("weighted", "the product")),
        (use.bias, "Add the bias."),
        (n.gate and not n.gate_first, gate),
        (True, "Round to the tensor's type."),
    )  # fmt: skip

    offered = {
        "x": (True, [1, -2, 3, 0.5]),
        "residual": (adds, [0.25, 0.5, -1, 2]),
        "weight": (use.weight_axes, [1, 0.5, 0.1, 2]),
        "bias": (use.bias, [0, 0.25, 0, -1]),
        "gate": (n.gate, [2, 1, 0, -1]),
    }
    given: dict[str, Any] = {k: np.array(v, np.float16) for k, (has, v) in offered.items() if has}
    whole, bare = replace(n, group_size=None), Norm(kind=n.kind, eps=n.eps, divide=n.divide)
    table = dict(given)
    if adds:
        result, table["sum"] = add_norm(**given, norm=whole)
    else:
        result = norm(**given, norm=whole)
    if not (n.weight_first or n.gate_first):
        table["normalized"] = norm(table.get("sum", given["x"]), None, bare, dtype=np.float32)
    example = f"A float16 {'group' if n.group_size else 'row'} of four channels."
    return Lesson(
        repr(n), [f"{idea} {_VARIANTS}"], steps, example, _table(table | {"result": result})
    )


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
    steps = _those(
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
    example = "One token, with random logits: its experts, then the highest logits passed over."
    return Lesson(repr(r), [_ROUTER], steps, example, _table(_routed(use, not by_logit)))


def _routed(use: RouterUse, with_scores: bool) -> dict[str, Any]:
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
