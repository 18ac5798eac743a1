"""Settings that differ in effect. Two files may spell one RoPE or one router quite differently."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from qref.checkpoint.conversion import Weights
from qref.checkpoint.difference.sides import Side, Sides
from qref.checkpoint.finding import Finding
from qref.checkpoint.resolved import Resolved, resolve
from qref.checkpoint.tokens import token_rules
from qref.config import Attention, Glu, Norm, Rope, Router, Scale, Scalings
from qref.config.frequencies import frequencies, magnitude
from qref.errors import QrefError
from qref.wording import listed, spans

Effects = dict[str, Any]
_LONG = 2**20  # positions: past any model's original context
_CONSEQUENCES = {
    "rope": "positions are encoded differently: short prompts look fine, and long ones decay",
    "attention": "the models agree until a sequence is longer than the smaller window",
    "norm": "rows with small values are normalized differently",
    "activation": "every MLP computes another function",
    "router": "other experts are chosen, or they are weighted differently",
    "scalings": "activations or logits are scaled differently, though the best token may stay",
}


def compare_settings(sides: Sides) -> Iterator[Finding]:
    yield from _structure(sides.first, sides.second)
    first, second = (resolve(side.checkpoint) for side in (sides.first, sides.second))
    for subject in first.unresolved | second.unresolved:
        causes = {"A": first.unresolved.get(subject), "B": second.unresolved.get(subject)}
        message = "; ".join(f"in {label}, {cause}" for label, cause in causes.items() if cause)
        is_damage = None in causes.values() and subject != "settings"
        yield Finding("settings-unread", message, f"{subject}: not compared", is_error=is_damage)
    if len(sides.unread) == 1 and "settings" not in first.unresolved | second.unresolved:
        yield Finding("settings-unread", sides.unread[0], "the counts of heads: not compared")
    for subject in first.values:
        yield from _subject(subject, sides, first, second)
    yield from _tokens(sides)


def _structure(first: Side, second: Side) -> Iterator[Finding]:
    if first.weights and second.weights:
        a, b = _dimensions(first.weights), _dimensions(second.weights)
        for key in (key for key in a if None not in (a[key], b[key]) and a[key] != b[key]):
            is_miscount = key == "layers" and _is_miscount(first, second)
            name = "prediction-block-miscounted" if is_miscount else "structure"
            message = f"{key.replace('_', ' ')}: {a[key]} in A, {b[key]} in B"
            yield Finding(name, message, "a runtime builds another model from the same tensors")


def _dimensions(weights: Weights) -> Effects:
    """None stands for one that is not stated, or that a conversion may change."""
    architecture, widths = weights.architecture, weights.widths
    if architecture.trims_embedding:
        widths = widths._replace(vocabulary=None)
    sizes = {"layers": weights.layers, **weights.sizes._asdict(), **widths._asdict()}
    return {"architecture": architecture.name, **sizes}


def _is_miscount(first: Side, second: Side) -> bool:
    """Whether both have the same blocks, of which some predict, whatever they count as layers."""
    blocks_of_a, blocks_of_b = ({slot.layer for slot in side.sources} for side in (first, second))
    predicts = first.weights is not None and first.weights.has_prediction_blocks
    return predicts and blocks_of_a == blocks_of_b


def _subject(subject: str, sides: Sides, first: Resolved, second: Resolved) -> Iterator[Finding]:
    kind = subject.split()[-1]  # a "query norm" is a norm
    for a, own in first.values[subject].items():
        for b, others in second.values.get(subject, {}).items():
            if not (layers := sorted({*own} & {*others})):
                continue
            in_a, in_b = _EFFECTS[kind](a, sides.first), _EFFECTS[kind](b, sides.second)
            differences = [
                f"{key} is {_shown(in_a[key])} in A, {_shown(in_b[key])} in B"
                for key in in_a
                if not _same(in_a[key], in_b[key])
            ]
            if differences:
                what = f"A has {a!r}, B has {b!r}" if kind == "rope" else "; ".join(differences)
                message = f"{subject} in layers {spans(layers)}: {what}"
                yield Finding(kind, message, _CONSEQUENCES[kind])


def _shown(value: object) -> str:
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _same(first: Any, second: Any) -> bool:
    """A GGUF file has its numbers in float32, and its converter derives some in float32 too."""
    if all(isinstance(each, float | np.ndarray) for each in (first, second)):
        is_alike = np.shape(first) == np.shape(second)
        return is_alike and bool(np.allclose(first, second, rtol=4e-6, atol=1e-29))
    return bool(first == second)


def _head(side: Side) -> int | None:
    return side.weights.sizes.head if side.weights else None


def _rope(rope: Rope, side: Side) -> Effects:
    width = _head(side) if rope.width is None else rope.width
    is_permuted = side.weights and side.weights.is_gguf and side.weights.architecture.permutes
    pairing = "half" if is_permuted and rope.pairing == "adjacent" else rope.pairing
    sections = tuple(filter(None, rope.sections))
    effects: Effects = {"width": width, "form": (pairing, rope.trailing, rope.reverse, sections)}
    for length in (1, _LONG):
        try:
            turns = frequencies(rope, width or 2 * len(rope.divisors) or 128, length)
        except QrefError:  # its factors do not fit its width
            turns = np.array(rope.divisors)
        effects[f"at {length}"] = np.append(turns, magnitude(rope, length))
    return effects


def _attention(attention: Attention, side: Side) -> Effects:
    """A window that holds the whole context hides nothing, so the converter may drop it."""
    window, context = attention.window, None
    if side.weights:
        key = "context_length" if side.weights.is_gguf else "max_position_embeddings"
        context = side.weights.settings.get(key)
    is_idle = window and isinstance(context, int) and window >= context
    return {"the window": None if is_idle else window}


def _norm(norm: Norm, side: Side) -> Effects:
    return {"eps": norm.eps, "kind": norm.kind, "gate": norm.gate}


def _activation(glu: Glu, side: Side) -> Effects:
    return dict(vars(replace(glu, casts="once")))


def _router(router: Router, side: Side) -> Effects:
    if router.choose_first and router.score == "softmax":  # the softmax of the chosen sums to 1
        router = replace(router, choose_first=False, normalize=True)
    return dict(vars(replace(router, eps=0, floor=0)))


def _scalings(scalings: Scalings, side: Side) -> Effects:
    def factor(scale: Scale) -> float:
        return 1 / scale.value if scale.divide else scale.value

    head = _head(side)
    return {
        "the embedding's factor": factor(scalings.embedding),
        "the residual factor": factor(scalings.residual),
        "the logits' factor": factor(scalings.head_input) * factor(scalings.logits),
        "the attention scale": scalings.attention or (head and 1 / math.sqrt(head)),
        "the attention softcap": scalings.attention_softcap,
        "the logit softcap": scalings.logit_softcap,
        "the query temperature": np.array(scalings.query_temperature),
        "the other factors": scalings.others,
    }


_EFFECTS: dict[str, Callable[[Any, Side], Effects]] = {
    "rope": _rope,
    "attention": _attention,
    "norm": _norm,
    "activation": _activation,
    "router": _router,
    "scalings": _scalings,
}


def _tokens(sides: Sides) -> Iterator[Finding]:
    rules = {side.label: token_rules(side.checkpoint) for side in (sides.first, sides.second)}
    a, b = rules.values()
    is_another = a.adds_start and None not in (a.start, b.start) and a.start != b.start
    if None not in (a.adds_start, b.adds_start) and (a.adds_start != b.adds_start or is_another):
        starts = (f"{label} begins a prompt with {each.beginning}" for label, each in rules.items())
        consequence = "every prompt differs, and some models write nonsense after the wrong start"
        is_error = bool(is_another and b.adds_start) or not (a.is_disputed or b.is_disputed)
        yield Finding("bos-rule-ignored", "; ".join(starts), consequence, is_error=is_error)
    source, target = sides.source.label, sides.target.label
    lost = [rules[source].spelled(n) for n in rules[source].stops if n not in rules[target].stops]
    if lost and rules[target].stops:
        message = f"{source} stops at {listed(lost)}, and {target} does not"
        yield Finding("stop-token", message, "generation runs on past the end of an answer")
