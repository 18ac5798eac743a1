"""What a runtime may have done in a step's place: the suite's mistakes and conventions, and the
slips that only a whole model has room for."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from qref.checkpoint.conversion.transforms import AdjacentPairs, Inverse, take_rows
from qref.config import Scale
from qref.conformance import alternatives, conventions
from qref.conformance.case import Call, Lapse, Misreading, Mistake
from qref.conformance.catalogue import all_mistakes, kin_of
from qref.conformance.replay.graph import Node
from qref.conformance.replay.spans import Change
from qref.conformance.replay.values import Rows
from qref.formats import QTensor, RowFormat
from qref.formats.tensor import select
from qref.model import Model
from qref.numerics import FLOAT32, Array
from qref.ops.dequantize import dequantize

_ALTERNATIVES = {
    "norm": alternatives.norm_alternatives,
    "rope": alternatives.rope_alternatives,
    "glu": alternatives.glu_alternatives,
    "scale": alternatives.scale_alternatives,
    "route": alternatives.route_alternatives,
    "experts": alternatives.experts_alternatives,
    "attention": alternatives.attention_alternatives,
}
_USUAL_BASES = (5e4, 1e5, 5e5, 1e6, 5e6, 1e7)
_TILES = (32, 64, 128, 256, 512, 1024)
_MOST_DECODED = 2**24  # weights that a suspect may decode at once


class Cause(NamedTuple):
    """`kind` is "mistake" (in the catalogue), "model", "convention" or "precision"."""

    kind: str
    name: str
    text: str
    mistake: Mistake | None = None


class Suspect(NamedTuple):
    cause: Cause
    change: Change


def _slip(name: str, text: str, **arguments: Any) -> Suspect:
    return Suspect(Cause("model", name, text), Change(lambda call: call.having(**arguments)))


def catalogued(node: Node, call: Call, model: Model, rows: Array) -> Iterator[Suspect]:
    """The mistakes of the node's operation, and of decoding the `rows` of its weight."""
    operation, family = node.operation.partition(".")[0], model.weights.architecture.name
    subjects = {subject for mistake in all_mistakes() for subject in mistake.subjects}
    if "w" in node.constants:
        subjects = kin_of(node.constants["w"].format.name)
    else:
        subjects = {each for each in subjects if _is_like(each, operation, call, family)}
    for mistake in all_mistakes():
        if mistake.is_rounding or subjects.isdisjoint(mistake.subjects):
            continue
        cause = Cause("mistake", mistake.name, mistake.wrong, mistake)
        kernel = mistake.kernels.get(operation)
        if isinstance(kernel, Misreading):
            yield Suspect(cause, Change(kernel.misread))
        # A mistaken gather may decode the whole table. Its decoding is tried on some rows below.
        elif kernel and not isinstance(kernel, Lapse) and operation != "gather":
            yield Suspect(cause, Change(kernel=kernel))
        decode = mistake.kernels.get("dequantize")
        if "w" in node.constants and decode and not isinstance(decode, Lapse):
            yield Suspect(cause, Change(partial(_misdecoded, decode, rows)))


def _is_like(subject: str, operation: str, call: Call, family: str) -> bool:
    """Whether the cases of `subject`, for which a mistake is written, are like this call."""
    if subject.startswith(("gemma3-", "minicpm-")) and not subject.startswith(family):
        return False
    given = call.arguments
    match operation:
        case "rope" if like := conventions.ROPES.get(subject):
            own = given["rope"]
            return bool((like.schedule, not like.width) == (own.schedule, not own.width))
        case "norm" if use := conventions.NORMS.get(subject):
            fields = ("kind", "weight_offset", "gate")
            return all(getattr(use.norm, name) == getattr(given["norm"], name) for name in fields)
        case "route" if router := conventions.ROUTERS.get(subject):
            return not router.bias and not router.router.hashed
        case "attention":
            return subject == "grouped"
    return operation in ("glu", "scale", "experts")


def _misdecoded(decode: Any, rows: Array, call: Call) -> Call:
    w: QTensor = call.arguments["w"]
    if w.rows * w.width <= _MOST_DECODED:
        values = Call({"w": w}, {"dtype": FLOAT32}).to(decode)
    else:
        values = np.zeros(w.shape, np.float32)  # only the rows that are read take memory
        if isinstance(w.format, RowFormat):
            values[rows] = Call({"w": select(w, rows)}, {"dtype": FLOAT32}).to(decode)
    return call.having(decoded=QTensor("f32", w.shape, {"data": values}))


def other_conventions(node: Node, call: Call) -> Iterator[Suspect]:
    """Those that differ in more than a rounding, which the bounds leave free."""
    offered = _ALTERNATIVES.get(node.operation.partition(".")[0])
    for text, _ in offered(call) if offered else ():
        if "round" not in text:
            change = Change(partial(_in_convention, offered, text))
            yield Suspect(Cause("convention", "another-convention", f"This is {text}."), change)


def _in_convention(offered: Any, wanted: str, call: Call) -> Call:
    return next((other for text, other in offered(call) if text == wanted), call)


def slips(node: Node, model: Model, first_wrong: int) -> Iterator[Suspect]:
    """A part of the step that is left out, or one of its settings that is not the model's."""
    given = node.constants
    if node.operation in ("norm", "rope", "softcap"):
        cause = Cause(
            "model", f"{node.operation}-skipped", "The step hands on its input unchanged."
        )
        yield Suspect(cause, Change(kernel=lambda x, *_, **__: x))
    if node.operation == "matmul":
        yield from _matmul_slips(node, model)
    if node.operation == "gather":
        for step, way in ((1, "after"), (-1, "before")):
            cause = Cause("model", "ids-off-by-one", f"Each token gets the row {way} its own.")
            yield Suspect(cause, Change(partial(_moved_ids, step)))
    if node.operation == "scale":
        factor: Scale = given["factor"]
        if factor.value != 1:
            said = f"The {'divisor' if factor.divide else 'factor'} {factor.value:.6g}"
            yield _slip("scaling-ignored", f"{said} is ignored.", factor=Scale(1))
            twice = replace(factor, value=factor.value**2)
            yield _slip("scaling-twice", f"{said} is applied twice.", factor=twice)
        if "residual" in node.links:
            yield _slip("residual-dropped", "The stream is not added to the branch.", residual=None)
    if node.operation == "rope":
        for base in set(_USUAL_BASES) - {given["rope"].base}:
            text = f"The base is {base:,.0f}, and the model's is {given['rope'].base:,.0f}."
            yield _slip("rope-base", text, rope=replace(given["rope"], base=base))
    if node.operation == "attention":
        rule, (heads, head) = given["attention"], node.links["q"].columns.shape
        cause = Cause("model", "attention-not-causal", "A query sees later keys too.")
        unmasked = replace(rule, causal=False)
        yield Suspect(cause, Change(lambda call: call.having(attention=unmasked), looks_ahead=True))
        if first_wrong:
            text = f"A query sees only the last {first_wrong} keys."
            yield _slip("attention-window", text, attention=replace(rule, window=first_wrong))
        for said, scale in (
            ("1 / head", 1 / head),
            ("1 / √(heads · head)", (heads * head) ** -0.5),
        ):
            text = f"The scores are scaled by {said}."
            yield _slip("attention-scale", text, attention=replace(rule, scale=scale))
    if node.operation == "gated_delta":
        text = "Value heads meet the key heads in the other container's order."
        yield _slip("value-heads-left-tiled", text, tiled=not given["tiled"])
    if node.operation == "log_decay":
        rate = given["rate"] if "rate" in given else -np.exp(given["a_log"])
        text = "The rate -exp(A_log), which a GGUF file stores, is taken for A_log."
        yield _slip("decay-stored-transformed", text, a_log=rate, rate=None)
        text = "A_log is taken for the rate, which is -exp(A_log)."
        yield _slip("decay-not-transformed", text, a_log=None, rate=np.log(np.abs(rate)))


def _moved_ids(step: int, call: Call) -> Call:
    return call.having(ids=(call.arguments["ids"] + step) % call.arguments["w"].rows)


def short_sums(node: Node) -> Iterator[Suspect]:
    """A product that lacks its last tile, or that is one rank's share of a split one."""
    width = node.constants["w"].width if node.operation == "matmul" else 0
    ends = {(width - 1) // tile * tile for tile in _TILES} | {width // ranks for ranks in (2, 4, 8)}
    for end in sorted(end for end in ends if end > 0):
        text = f"Only the first {end:,} of {width:,} columns are summed."
        yield Suspect(Cause("model", "sum-cut-short", text), Change(partial(_zeros_from, end)))


def _zeros_from(end: int, call: Call) -> Call:
    x = call.arguments["x"].copy()
    x[:, end:] = 0
    return call.having(x=x)


def _matmul_slips(node: Node, model: Model) -> Iterator[Suspect]:
    w, sizes = node.constants["w"], model.blueprint.sizes
    if "bias" in node.constants:
        yield _slip("bias-ignored", "The bias is not added.", bias=None)
    if w.rows * w.width <= _MOST_DECODED:
        cause = Cause("model", "weight-transposed", "The weight is read as [in, out].")
        yield Suspect(cause, Change(_transposed))
    if node.role not in ("attention.q", "attention.k"):
        return
    own = sizes.heads if node.role == "attention.q" else sizes.kv_heads
    for heads in dict.fromkeys((own, sizes.heads, sizes.heads // sizes.kv_heads)):
        if w.rows % (2 * heads):
            continue
        permute = AdjacentPairs(heads)
        for verb, transform in (("applied", permute), ("undone", Inverse(permute))):
            name, text = "qk-permute", f"The converter's permutation of the rows is {verb}"
            if heads == own:
                text += (
                    " once too often. That is right only if RoPE pairs the channels to match, and "
                    "then the dump must declare the other container."
                )
            else:
                name, text = "gqa-permute-head-count", f"{text} as if for {heads} heads, not {own}."
            order, bias = transform.rows(w.rows), node.constants.get("bias")
            assert order is not None
            yield _slip(
                name, text, w=take_rows(w, order), bias=None if bias is None else bias[order]
            )


def _transposed(call: Call) -> Call:
    w: QTensor = call.arguments["w"]
    values = dequantize(w, FLOAT32).reshape(w.width, w.rows).T.copy()
    return call.having(decoded=QTensor("f32", w.shape, {"data": values}))


def borrowed(node: Node, other: Node) -> Iterator[Suspect]:
    """The weights or the settings of another step."""
    if other.name == node.name:
        return
    for name, own in node.constants.items():
        theirs = other.constants.get(name)
        if name in ("rope", "attention") and theirs not in (None, own):
            text = f"The step has the settings of another type of layer: {theirs!r}, not {own!r}."
            yield _slip("wrong-layer-type", text, **{name: theirs})
        elif theirs is not None and () != _weight_shape(name, own) == _weight_shape(name, theirs):
            stored = f", {theirs.name}," if isinstance(theirs, QTensor) and theirs.name else ""
            text = f"The weight of {other.name}{stored} is used in place of the step's own."
            yield _slip("wrong-weight", text, **{name: theirs})


def _weight_shape(name: str, value: Any) -> tuple[int, ...]:
    if name in ("bank", "shared"):
        return tuple(value.down.shape)
    return tuple(value.shape) if name in ("w", "weight", "bias", "taps") else ()


def other_inputs(node: Node, known: Mapping[str, Rows], tokens: Array) -> Iterator[Suspect]:
    """An earlier output of the same size, in the place of an input: a stale or a wrong buffer."""
    first = 0 if node.mixes_tokens else tokens[0]
    for argument, link in node.links.items():
        own = known[link.source].values
        for name, rows in reversed(list(known.items())):
            alike = rows.values.shape[1] == own.shape[1] and rows.values.dtype.kind != "i"
            if alike and rows.first <= first and name not in (node.name, link.source):
                text = f"Its {argument} is taken from {name}, and not from {link.source}."
                change = Change(links={argument: link._replace(source=name)})
                yield Suspect(Cause("model", "wrong-input", text), change)
