"""Cases for `attention`. The subject is a kind of layer, and the variant is the arithmetic.

A kernel is compiled for each layer, so those are few, and one of them gets most of the cases. A
case has either at most 16 rows for a KV head, as in decoding, or more than 128.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from qref.arguments.attention import SEGMENT, STEP
from qref.config import Attention
from qref.conformance.alternatives.attention import attention_alternatives
from qref.conformance.bounds.attention import attention_bound
from qref.conformance.case import Bound, Call, Case, Index, Kernel, Operation, Remark
from qref.conformance.generator import Generator
from qref.conformance.inputs import attention as inputs
from qref.conformance.inputs.attention import LAYERS, Batch, Layer, layout_of, plan_of
from qref.conformance.inputs.recipes import MANY
from qref.ops.attention import attention

# In `ieee`, these subjects have only the cases of one kind. Tensor cores get them all.
_IN_IEEE = {
    "plain": "prefill",
    "sinks": "decode",
    "softcap": "prefill",
    "q8_0-q4_0": "decode",
    "f8_e4m3": "prefill",
}
_ON_EVERY_TENSOR_CORE = ("plain", "sinks")


def _explain(call: Call, at: Index, kernel: Kernel | None) -> list[Remark]:
    plan, (starts, lengths, _) = plan_of(call), layout_of(call)
    sequence = int(np.searchsorted(starts, at[0], side="right")) - 1
    position = lengths[sequence] - starts[sequence + 1] + at[0]
    first, last = max(position - plan.before, 0), min(position + plan.after, lengths[sequence] - 1)
    keys = f"keys {first} to {last} of KV head {at[1] // plan.group}" if first <= last else "no key"
    text = f"the query at position {position} of sequence {sequence}, which sees {keys}"
    return [Remark("Fed by", text)]


ATTENTION = Operation("attention", attention, explain=_explain, alternatives=attention_alternatives)


class _Recipe(NamedTuple):
    """A case before its arithmetic is chosen. `change` is made to an ordinary call."""

    name: str
    purpose: str
    layer: Layer
    batch: Batch
    change: Callable[[Call, Generator], Call] = lambda call, generator: call
    large: bool = False

    @property
    def kind(self) -> str:
        rows = max(count for count, _ in self.batch) * self.layer.heads // self.layer.kv_heads
        return "decode" if rows <= 16 else "prefill"

    def make(self, arithmetic: str, generator: Generator) -> Call:
        call = inputs.ordinary_call(self.layer, self.batch, arithmetic, generator)
        return self.change(call, generator)


def cases() -> Iterator[Case]:
    for subject, layer in LAYERS.items():
        for arithmetic in _arithmetics(subject):
            only = _IN_IEEE.get(subject) if arithmetic == "ieee" else None
            for recipe in _recipes(subject, layer):
                if only in (None, recipe.kind):
                    yield Case(
                        ATTENTION,
                        subject,
                        arithmetic,
                        recipe.name,
                        recipe.purpose,
                        partial(recipe.make, arithmetic),
                        large=recipe.large,
                        bounds=bounds_of,
                    )


def bounds_of(call: Call) -> list[Bound]:
    return [call.to(attention_bound)]


def _arithmetics(subject: str) -> list[str]:
    others = ["sm80", "sm100"] if subject in _ON_EVERY_TENSOR_CORE else []
    return ["ieee"] if subject == "float32" else ["ieee", "sm90", "sm75", *others]


def _recipes(subject: str, layer: Layer) -> Iterator[_Recipe]:
    yield from _uniform(layer) if layer.index_dtype is None else _basics(layer)
    if subject == "grouped":
        for family in (_lengths, _masks, _layouts, _values):
            yield from family(layer)
    if subject in ("grouped", "float32", "f8_e4m3"):
        yield from _order_proof(layer)
    if subject == "sinks":
        purpose = "Sinks that are infinite, NaN, or far from every score."
        yield _Recipe("awkward-sinks", purpose, layer, _decoding(1, 1100), inputs.awkward_sinks)
        yield _Recipe("sinks-alone", "Queries that see only their sink.", layer, [(40, 3)])
        purpose = "Sinks so heavy that tiny values vanish beside them, to +0 whatever their sign."
        for name, batch in (("decode", _decoding(5, 1030)), ("extend", [(33, 40)])):
            yield _Recipe(f"heavy-sinks-{name}", purpose, layer, batch, inputs.heavy_sinks)
    if subject == "float32":
        purpose = "Values near float32's limit, whose weighted sums overflow."
        change = partial(inputs.scaled_values, exponent=126)
        yield _Recipe("sums-overflow", purpose, layer, [(70, 70)], change)
        purpose = "Values and sums that are subnormal in float32."
        change = partial(inputs.scaled_values, exponent=-127)
        yield _Recipe("sums-vanish", purpose, layer, _decoding(5, 1030), change)


def _decoding(*lengths: int) -> Batch:
    return [(1, length) for length in lengths]


def _beside(*edges: int) -> Batch:
    return _decoding(*(edge + side for edge in edges for side in (-1, 0, 1)))


def _masked(layer: Layer, **fields: Any) -> Layer:
    return layer._replace(attention=replace(layer.attention, **fields))


def _basics(layer: Layer) -> Iterator[_Recipe]:
    many = 128 * layer.kv_heads // layer.heads + 1
    yield _Recipe("prefill", "As many queries as keys.", layer, [(many, many)])
    yield _Recipe("extend", "New tokens after a cached prefix.", layer, [(many, 2 * STEP + 7)])
    purpose = "One token each, in sequences of one key, two steps and two segments."
    yield _Recipe("decode", purpose, layer, _decoding(1, STEP + 1, SEGMENT + 1))
    purpose = "Every slot that no query sees is NaN."
    for name, batch in (("decode", _decoding(1, 37, 1030)), ("extend", [(many, 37), (many, 75)])):
        yield _Recipe(f"unused-nan-{name}", purpose, layer, batch, inputs.unused_slots_nan)


def _uniform(layer: Layer) -> Iterator[_Recipe]:
    """Without index arrays, all sequences are alike."""
    unmasked = _masked(layer, causal=False)
    yield _Recipe("prefill", "One sequence, whose caches have three axes.", layer, [(131, 131)])
    yield _Recipe("extend", "New tokens after a cached prefix.", layer, [(130, 200)] * 2)
    yield _Recipe("decode", "One token each, over two segments.", layer, _decoding(1100, 1100))
    yield _Recipe("no-mask", "Every query sees every key.", unmasked, [(130, 77)] * 2)
    purpose = "Each query picks out one value, across the end of a segment."
    yield _Recipe("needles", purpose, layer, [(130, SEGMENT + 60)], inputs.needles)
    change = partial(inputs.scaled_values, exponent=-16)
    yield _Recipe("tiny-values", "Subnormal values and results.", layer, [(131, 131)], change)
    yield _Recipe("many-tokens", "More than 65,535 tokens.", unmasked, [(MANY, 3)], large=True)


def _order_proof(layer: Layer) -> Iterator[_Recipe]:
    shapes = {"decode": _decoding(2, STEP, 2 * SEGMENT + 1), "extend": [(67, 2 * STEP + 3)]}
    for name, batch in shapes.items():
        purpose = "Each query picks out one value, so any order of summation gives one answer."
        yield _Recipe(f"needles-{name}", purpose, layer, batch, inputs.needles)
        purpose = "Equal scores and one-hot values, which count the keys that each query sees."
        yield _Recipe(f"census-{name}", purpose, layer, batch, inputs.census)


def _lengths(layer: Layer) -> Iterator[_Recipe]:
    for name, purpose, batch in (
        ("steps", "Lengths beside the ends of pages and steps.", _beside(16, STEP, SEGMENT)),
        ("segments", "Lengths beside the end of the second segment.", _beside(2 * SEGMENT)),
        ("draft", "A few tokens each, across the end of a segment.", [(4, SEGMENT + 2), (2, 65)]),
        ("chunk", "A chunk of prefill across the end of a segment.", [(44, SEGMENT + 20)]),
        ("ragged", "Prefill, extend, decode and no query.", [(97, 97), (0, 9), (1, 70), (75, 80)]),
        ("few-keys", "More queries than keys, so that some see none.", [(50, 20), (40, 0)]),
        ("no-keys", "A sequence without keys beside a long one.", _decoding(0, SEGMENT + 1, 0)),
        ("no-tokens", "There are no queries.", [(0, 20)]),
    ):
        yield _Recipe(name, purpose, layer, batch)


def _masks(layer: Layer) -> Iterator[_Recipe]:
    for window in (1, STEP, STEP + 1):
        purpose = f"A window of {window}, which moves across the end of a step."
        yield _Recipe(f"window-{window}", purpose, _masked(layer, window=window), [(44, 150)])
    sliding, edges = _masked(layer, window=100), _beside(100, 100 + STEP, 100 + SEGMENT)
    purpose = "Windows that start beside key 0, the end of a step and the end of a segment."
    yield _Recipe("window-decode", purpose, sliding, edges)
    yield _Recipe("window-census", purpose, sliding, edges, inputs.census)
    purpose = "Pages before the window and past the end are gone from the table."
    for name, batch in (("decode", _decoding(30, 2100)), ("extend", [(44, 2 * SEGMENT + 20)])):
        yield _Recipe(f"pages-gone-{name}", purpose, sliding, batch, inputs.unused_pages_gone)
    unmasked = layer._replace(attention=Attention(causal=False))
    yield _Recipe("no-mask", "Every query sees every key.", unmasked, [(50, 3), (40, 70)])
    purpose = "A window on both sides of the query."
    yield _Recipe("two-sided", purpose, _masked(unmasked, window=9), [(70, 70), (30, 10)])


def _layouts(layer: Layer) -> Iterator[_Recipe]:
    for size, batch in ((1, _decoding(70, 1030)), (7, [(44, 90)]), (1280, _decoding(3, 1300))):
        purpose = f"Pages of size {size}."
        yield _Recipe(f"pages-of-{size}", purpose, layer._replace(page_size=size), batch)
    purpose = "Two sequences share their first pages."
    yield _Recipe("shared-prefix", purpose, layer, _decoding(50, 1030), inputs.shared_prefix)
    purpose = "q has gaps, and the caches are the halves of one that has heads before slots."
    for name, batch in (("decode", _decoding(20, 1030)), ("extend", [(44, 70)])):
        yield _Recipe(f"strided-{name}", purpose, layer, batch, inputs.strided)
    purpose = "Pages so far apart that the last starts at element 2^32. The caches span 8 GiB."
    for name, batch in (("decode", _decoding(37, 70)), ("extend", [(44, 120)])):
        change = inputs.distant_pages
        yield _Recipe(f"distant-pages-{name}", purpose, layer, batch, change, large=True)


def _values(layer: Layer) -> Iterator[_Recipe]:
    purpose = "The maximum moves in every step, or never, and far weights vanish."
    yield _Recipe("rising-scores", purpose, layer, _decoding(200, 2300), inputs.rising_scores)
    for name, sign in (("huge-products", 1), ("huge-negative-products", -1)):
        purpose, change = "q·k is past float16's range.", partial(inputs.huge_products, sign=sign)
        yield _Recipe(name, purpose, _masked(layer, window=9), [(44, 70)], change)
    purpose = "Values near float16's limit, whose sums are past it."
    change = partial(inputs.scaled_values, exponent=14)
    yield _Recipe("large-values", purpose, layer, [(44, 70)], change)
    for name in ("q", "k", "v"):
        purpose = f"Infinities and NaN in {name}, which reach only the queries that meet them."
        change = partial(inputs.non_finite, name=name)
        yield _Recipe(f"non-finite-{name}", purpose, _masked(layer, window=8), [(44, 80)], change)
    purpose = "Infinities and NaN in v, in steps that every query sees whole and in the last."
    change = partial(inputs.non_finite, name="v")
    yield _Recipe("non-finite-decode", purpose, layer, _decoding(70, SEGMENT + 10), change)
