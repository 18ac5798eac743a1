"""Why a span is wrong: the suspect that reproduces the dump, or else what the errors share."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from qref.conformance.case import Remark
from qref.conformance.diagnosis.patterns import find_patterns
from qref.conformance.replay.outcome import Finding
from qref.conformance.replay.precision import Precision
from qref.conformance.replay.spans import Change, Comparison, Span, looseness
from qref.conformance.replay.suspects import Cause, Suspect, suspects_of
from qref.conformance.wording import number
from qref.errors import QrefError
from qref.model import Model
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32, Array
from qref.wording import listed, spans

_TOKENS = 8  # on which suspects are tried

# A suspect must be this many times nearer to the dump than the right answer is: where the bound
# has shown the step wrong, and where it is too wide to show anything.
_NEARER, _FAR_NEARER = 2, 16
_AS_NEAR = 1.25  # times the distance of the nearest suspect, within which the order decides
_MOST_ROUNDING = 0.1  # of a row's length. Over a whole layer, 8-bit activations cost about 0.01


class _Fit(NamedTuple):
    cause: Cause
    steps: tuple[str, ...]
    difference: float


@np.errstate(all="ignore")
def diagnose(whole: Span, seen: Comparison, model: Model) -> Finding | None:
    """None if no element is out of bounds and no suspect is far nearer than the right answer."""
    is_wrong = bool(seen.wrong.any())
    rows = np.flatnonzero(seen.wrong.any(axis=1)) if is_wrong else np.arange(len(seen.actual))
    tokens = whole.sample.tokens[rows[:_TOKENS]]
    part = replace(whole, sample=whole.sample._replace(tokens=tokens))
    limit = part.compare().difference / (_NEARER if is_wrong else _FAR_NEARER)
    fits = [fit for fit in _fits(part, model) if fit.difference < limit]
    least = min((fit.difference for fit in fits), default=0)
    fits = [fit for fit in fits if fit.difference <= _AS_NEAR * least]
    if not fits and is_wrong:
        fits = list(islice(_lower_precisions(whole), 1))
    if not fits and not is_wrong:
        return None

    remarks = _told(fits) if fits else _patterns(whole, seen)
    if len(whole.nodes) > 1:
        names = listed([node.name for node in whole.nodes[:-1]], limit=4)
        remarks += [Remark("Span", f"Seen in {whole.last.name}. The dump lacks {names}.")]
    if is_wrong:
        remarks += _extent(whole, seen, model)
    else:
        text = f"The bound is too wide here, but the dump is {seen.difference:.2g} from the right "
        remarks += [Remark("Evidence", f"{text}answer, and {least:.2g} from this one.")]
    if fits:
        return Finding(fits[0].cause.kind, fits[0].cause.name, fits[0].steps, tuple(remarks))
    return Finding("pattern", "wrong-values", (whole.last.name,), tuple(remarks))


def _fits(part: Span, model: Model) -> Iterator[_Fit]:
    """Each suspect in each step, and in all that it may be in: both RoPEs share one bug."""
    places: dict[tuple[str, str], dict[str, Suspect]] = defaultdict(dict)
    for node, suspect in suspects_of(part, model):
        places[suspect.cause.name, suspect.cause.text].setdefault(node.name, suspect)
    for own in places.values():
        trials = [{name: each.change} for name, each in own.items()]
        if len(own) > 1:
            trials.insert(0, {name: each.change for name, each in own.items()})
        for changes in trials:
            try:
                seen = part.compare(changes)
            except (QrefError, KeyError, ValueError):
                # It takes other arguments, such as a page table, or it gives another shape.
                continue
            if not seen.wrong.any():
                yield _Fit(next(iter(own.values())).cause, tuple(changes), seen.difference)


def _lower_precisions(whole: Span) -> Iterator[_Fit]:
    """One declaration at a time, from the mildest."""
    own = whole.replayer.precision
    others = [replace(own, operands=each) for each in ("float32", "ggml", "float16", "bfloat16")]
    others += [replace(own, cache=dtype) for dtype in (FLOAT16, BFLOAT16)]
    others += [replace(own, cache=FLOAT16, attention_sums=FLOAT16)]
    others += [Precision(dtype, str(dtype), dtype, FLOAT32) for dtype in (FLOAT16, BFLOAT16)]
    others += [replace(own, operands="int8")]
    everywhere = {node.name: Change() for node in whole.nodes}
    for other in others:
        replayer = replace(whole.replayer, precision=other)
        try:
            seen = replace(whole, replayer=replayer).compare(everywhere)
        except QrefError:  # ggml has no such format
            continue
        # Over a long span the bound may let even zeros pass, and then it is no evidence.
        is_sharp = looseness(seen.due.value, seen.due.radius) < 1
        is_small = seen.difference < _MOST_ROUNDING and np.isfinite(seen.due.radius).any()
        if not seen.wrong.any() and (is_sharp or is_small):
            changed = other.declarations().items() - own.declarations().items()
            lines = listed([f"'{key} {value}'" for key, value in sorted(changed)])
            text = (
                f"The error is small enough for {lines}. If the runtime is meant to round so, "
                "declare that in the dump's index."
            )
            yield _Fit(Cause("precision", "lower-precision", text), (whole.last.name,), 0)


def _told(fits: Sequence[_Fit]) -> list[Remark]:
    cause = fits[0].cause
    if cause.kind == "precision":
        return [Remark("Precision", cause.text)]
    label = "Convention" if cause.kind == "convention" else "Mistake"
    remarks = [Remark(label, f"{cause.text} That reproduces the dump.")]
    others = dict.fromkeys(fit.cause.text for fit in fits if fit.cause.text != cause.text)
    remarks += [Remark("Also fits", text) for text in list(others)[:1]]
    if mistake := cause.mistake:
        remarks += [Remark("Fix", mistake.fix), Remark(mistake.source_label, mistake.source)]
    return remarks


def _patterns(whole: Span, seen: Comparison) -> list[Remark]:
    got, due = seen.actual.astype(np.float64), seen.due
    texts = []
    # The suite's patterns count rows and columns, so they need them all.
    if len(whole.sample.columns) == whole.last.width and whole.sample.tokens[-1] < len(got):
        expected = due.value.astype(seen.actual.dtype)
        head = whole.last.shape[-1] if len(whole.last.shape) == 2 else 1
        texts += [each.text for each in find_patterns(seen.actual, expected, seen.wrong, head)]
    if not texts and len(np.unique(got)) == 1 < got.size:
        fill = number(seen.actual.flat[0])
        texts += [f"Every value judged is {fill}, as in memory that was never written."]
    factor = np.sum(got * due.value) / np.sum(due.value**2)
    scaled = Comparison(seen.actual, due * float(factor))
    if 0 < abs(factor) < np.inf and scaled.difference < seen.difference / _FAR_NEARER:
        texts = [f"Every value is {factor:.4g} times the right one: a constant factor."]
    return [Remark("Pattern", " ".join(texts) or "None, and no known mistake was recognized.")]


def _extent(whole: Span, seen: Comparison, model: Model) -> list[Remark]:
    (tokens, columns), node = whole.sample, whole.last
    row, column = np.unravel_index(seen.wrong.argmax(), seen.wrong.shape)
    at = [int(tokens[row]), *map(int, np.unravel_index(columns[column], node.shape))]
    count = f"{np.count_nonzero(seen.wrong):,} of {seen.wrong.size:,} values judged"
    due = seen.due[row, column]
    places = [_some("tokens", tokens[seen.wrong.any(axis=1)], tokens)]
    if len(node.shape) == 2 or node.role in ("attention.q", "attention.k", "attention.v"):
        head = node.shape[-1] if len(node.shape) == 2 else model.blueprint.sizes.head
        places += [_some("heads", columns[seen.wrong.any(axis=0)] // head, columns // head)]
    if node.operation == "experts":
        ids = whole.replayer.known[node.links["ids"].source].at(tokens, node.links["ids"].columns)
        for expert in np.unique(ids):
            if np.array_equal((ids == expert).any(axis=1), seen.wrong.any(axis=1)):
                places += [f"the tokens of expert {int(expert)}, and no others"]
    return [
        Remark("Wrong", f"{count}, first at {at}; rows are off by {seen.difference:.2g}"),
        Remark("Where", "; ".join(places)),
        Remark("Expected", f"{due.value:.7g}; this precision may cost {due.radius:.2g}"),
        Remark("Got", number(seen.actual[row, column])),
    ]


def _some(noun: str, wrong: Array, judged: Array) -> str:
    own = np.unique(wrong).tolist()
    return f"all {noun}" if len(own) == len(np.unique(judged)) else f"{noun} {spans(own)}"
