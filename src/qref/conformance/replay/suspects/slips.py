"""A part of a step that is left out, or one of its settings that is not the model's."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from qref.checkpoint.conversion.transforms import AdjacentPairs, take_rows
from qref.config import Rope, Scale
from qref.conformance.case import Call
from qref.conformance.replay.graph import Node
from qref.conformance.replay.spans import Change
from qref.conformance.replay.suspects.suspect import (
    MOST_DECODED,
    Suspect,
    slip,
    slip_by,
    with_decoded,
)
from qref.formats import QTensor
from qref.model import Model
from qref.numerics import FLOAT32
from qref.ops.dequantize import dequantize

_USUAL_BASES = (5e4, 1e5, 5e5, 1e6, 5e6, 1e7)
_TILES = (32, 64, 128, 256, 512, 1024)


def slips(node: Node, model: Model, first_wrong: int) -> Iterable[Suspect]:
    """`first_wrong` is the position of the first token whose output is wrong."""
    match node.operation:
        case "norm" | "softcap":
            return [_skipped(node)]
        case "rope":
            return [_skipped(node), *_other_bases(node.constants["rope"])]
        case "gather":
            return _of_gather()
        case "matmul":
            return chain(_of_matmul(node), _permutations(node, model))
        case "scale":
            return _of_scale(node)
        case "attention":
            return _of_attention(node, first_wrong)
        case "gated_delta":
            text = "Value heads meet the key heads in the other container's order."
            return [slip("value-heads-left-tiled", text, tiled=not node.constants["tiled"])]
        case "log_decay":
            return _of_decay(node.constants)
    return ()


def _skipped(node: Node) -> Suspect:
    text = "The step hands on its input unchanged."
    return slip_by(f"{node.operation}-skipped", text, Change(kernel=lambda x, *_, **__: x))


def _other_bases(rope: Rope) -> Iterator[Suspect]:
    for base in set(_USUAL_BASES) - {rope.base}:
        text = f"The base is {base:,.0f}, and the model's is {rope.base:,.0f}."
        yield slip("rope-base", text, rope=replace(rope, base=base))


def _of_gather() -> Iterator[Suspect]:
    for step, way in ((1, "after"), (-1, "before")):
        text = f"Each token gets the row {way} its own."
        yield slip_by("ids-off-by-one", text, Change(partial(_moved_ids, step)))


def _moved_ids(step: int, call: Call) -> Call:
    return call.having(ids=(call.arguments["ids"] + step) % call.arguments["w"].rows)


def _of_matmul(node: Node) -> Iterator[Suspect]:
    w = node.constants["w"]
    if "bias" in node.constants:
        yield slip("bias-ignored", "The bias is not added.", bias=None)
    if w.rows * w.width <= MOST_DECODED:
        yield slip_by("weight-transposed", "The weight is read as [in, out].", Change(_transposed))


def _transposed(call: Call) -> Call:
    w: QTensor = call.arguments["w"]
    return with_decoded(call, dequantize(w, FLOAT32).reshape(w.width, w.rows).T.copy())


def _permutations(node: Node, model: Model) -> Iterator[Suspect]:
    """The rows of Q or K, moved as the converter moves them or back, for any likely head count."""
    if node.role not in ("attention.q", "attention.k"):
        return
    w, bias, sizes = node.constants["w"], node.constants.get("bias"), model.blueprint.sizes
    own = sizes.heads if node.role == "attention.q" else sizes.kv_heads
    for heads in dict.fromkeys((own, sizes.heads, sizes.heads // sizes.kv_heads)):
        if w.rows % (2 * heads):
            continue
        name, how = "gqa-permute-head-count", f"as if for {heads} heads, not {own}."
        if heads == own:
            name = "qk-permute"
            how = (
                "once too often. That is right only if RoPE pairs the channels to match, and "
                "then the dump must declare the other container."
            )
        forward = AdjacentPairs(heads).rows(w.rows)
        for verb, order in (("applied", forward), ("undone", np.argsort(forward))):
            text = f"The converter's permutation of the rows is {verb} {how}"
            moved_bias = None if bias is None else bias[order]
            yield slip(name, text, w=take_rows(w, order), bias=moved_bias)


def _of_scale(node: Node) -> Iterator[Suspect]:
    factor: Scale = node.constants["factor"]
    if factor.value != 1:
        said = f"The {'divisor' if factor.divide else 'factor'} {factor.value:.6g}"
        yield slip("scaling-ignored", f"{said} is ignored.", factor=Scale(1))
        twice = replace(factor, value=factor.value**2)
        yield slip("scaling-twice", f"{said} is applied twice.", factor=twice)
    if "residual" in node.links:
        yield slip("residual-dropped", "The stream is not added to the branch.", residual=None)


def _of_attention(node: Node, first_wrong: int) -> Iterator[Suspect]:
    rule, (heads, head) = node.constants["attention"], node.links["q"].columns.shape
    unmasked = replace(rule, causal=False)
    change = Change(lambda call: call.having(attention=unmasked), looks_ahead=True)
    yield slip_by("attention-not-causal", "A query sees later keys too.", change)
    if first_wrong:  # a window of n keys first shows at position n
        text = f"A query sees only the last {first_wrong} keys."
        yield slip("attention-window", text, attention=replace(rule, window=first_wrong))
    scales = {"1 / head": 1 / head, "1 / √(heads · head)": (heads * head) ** -0.5}
    for said, scale in scales.items():
        text = f"The scores are scaled by {said}."
        yield slip("attention-scale", text, attention=replace(rule, scale=scale))


def _of_decay(given: Mapping[str, Any]) -> Iterator[Suspect]:
    rate = given["rate"] if "rate" in given else -np.exp(given["a_log"])
    text = "The rate -exp(A_log), which a GGUF file stores, is taken for A_log."
    yield slip("decay-stored-transformed", text, a_log=rate, rate=None)
    text = "A_log is taken for the rate, which is -exp(A_log)."
    yield slip("decay-not-transformed", text, a_log=None, rate=np.log(np.abs(rate)))


def short_sums(node: Node) -> Iterator[Suspect]:
    """A product that lacks its last tile, or that is one rank's share of a split one."""
    width = node.constants["w"].width if node.operation == "matmul" else 0
    ends = {(width - 1) // tile * tile for tile in _TILES} | {width // ranks for ranks in (2, 4, 8)}
    for end in sorted(end for end in ends if end > 0):
        text = f"Only the first {end:,} of {width:,} columns are summed."
        yield slip_by("sum-cut-short", text, Change(partial(_zeros_from, end)))


def _zeros_from(end: int, call: Call) -> Call:
    x = call.arguments["x"].copy()
    x[:, end:] = 0
    return call.having(x=x)
