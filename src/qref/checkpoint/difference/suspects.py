"""The ways in which conversions go wrong, each as the rows that it would have produced."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from qref.checkpoint.conversion.transforms import (
    AdjacentPairs,
    FoldedOffset,
    Inverse,
    NegativeExponential,
    TiledValueHeads,
    Transform,
)
from qref.checkpoint.conversion.weights import Slot
from qref.checkpoint.difference.sides import Sides
from qref.checkpoint.difference.view import View
from qref.errors import QrefError
from qref.formats import BlockFormat, QTensor
from qref.formats.selection import select
from qref.formats.tensor import host_bytes
from qref.numerics import Array
from qref.ops.dequantize import dequantize

Reader = Callable[[Array], Array]  # row numbers -> their values
_MOST_NEIGHBOURS = 256
_MOST_HEADS = 256

# For each transform: the mistake and its description if it is left out, done twice or reversed.
_MISAPPLIED: dict[type, tuple[tuple[str, str], ...]] = {
    AdjacentPairs: (
        ("qk-permute-missing", "the rows of each head were not permuted into adjacent pairs"),
        ("qk-permute-twice", "the rows of each head were permuted twice"),
        ("qk-permute-backwards", "the rows of each head were permuted the wrong way round"),
    ),
    TiledValueHeads: (
        ("value-heads-left-tiled", "the value heads were not moved between grouped and tiled"),
        ("value-heads-tiled-twice", "the value heads were tiled twice"),
        ("value-heads-tiled-backwards", "the value heads were tiled the wrong way round"),
    ),
    FoldedOffset: (
        ("norm-offset-missing", "1 was not added to the weight"),
        ("norm-offset-twice", "1 was added to the weight twice"),
        ("norm-offset-missing", "1 was subtracted from the weight, not added"),
    ),
    NegativeExponential: (
        ("decay-stored-transformed", "ssm_a and A_log hold the same numbers"),
        ("decay-stored-transformed", "A_log went through -exp twice"),
    ),
}


class Suspect(NamedTuple):
    """This is the mistake if `expected` gives the rows of `actual`, or else of the target."""

    name: str
    message: str
    expected: Reader
    actual: Reader | None = None


def suspects(sides: Sides, slot: Slot, expected: View, actual: View) -> Iterator[Suspect]:
    """The most specific come first."""
    convention = sides.convention(slot.role)
    due = convention if sides.target.checkpoint.is_gguf else ()  # what the target has been through
    original = replace(expected, transforms=())  # as Hugging Face has it
    if sides.source.checkpoint.is_gguf:
        original = original.then(*map(Inverse, reversed(convention)))
    yield from _misapplied(original, due)
    yield from _unwanted(sides, slot.role, expected, convention, due)
    yield from _permuted_bytes(original, actual, due)
    yield from _misjoined(sides, slot, expected)
    yield from _mistaken_identity(sides, slot, expected)


def _misapplied(original: View, due: tuple[Transform, ...]) -> Iterator[Suspect]:
    for index, transform in enumerate(due):

        def instead(*wrong: Transform, at: int = index) -> Reader:
            return original.then(*due[:at], *wrong, *due[at + 1 :]).read

        readers = instead(), instead(transform, transform), instead(Inverse(transform))
        for (name, message), read in zip(_MISAPPLIED[type(transform)], readers, strict=False):
            yield Suspect(name, message, read)
        if isinstance(transform, AdjacentPairs):
            for heads in range(1, _MOST_HEADS + 1):
                if heads != transform.heads and original.shape[1] % (2 * heads) == 0:
                    message = f"the rows were permuted as {heads} heads, not {transform.heads}"
                    yield Suspect("gqa-permute-head-count", message, instead(AdjacentPairs(heads)))
        if isinstance(transform, NegativeExponential):
            message = "the decay is exp(A_log), without its minus sign"
            yield Suspect("decay-not-negative", message, partial(_negated, instead(transform)))


def _negated(read: Reader, rows: Array) -> Array:
    return -read(rows)


def _unwanted(
    sides: Sides,
    role: str,
    expected: View,
    convention: tuple[Transform, ...],
    due: tuple[Transform, ...],
) -> Iterator[Suspect]:
    """A transform where none belongs: another family's, or GGUF's in a Hugging Face model."""
    if due:
        return
    if "norm" in role:
        added, removed = (expected.then(t).read for t in (FoldedOffset(), Inverse(FoldedOffset())))
        yield Suspect("norm-offset-twice", "1 was added to a weight that needs none", added)
        yield Suspect("norm-offset-missing", "1 was subtracted from the weight", removed)
    matrix = role.removesuffix("_bias")
    if sides.source.weights and matrix in ("query", "key", "value"):
        sizes = sides.source.weights.sizes
        pairs = AdjacentPairs(sizes.heads if matrix == "query" else sizes.kv_heads)
        for transform in (pairs, Inverse(pairs)):
            message = "the rows of each head were permuted, and here they must stay in order"
            yield Suspect("qk-permute-unwanted", message, expected.then(transform).read)
    if convention and not isinstance(convention[0], FoldedOffset | AdjacentPairs):
        name = "decay-stored-transformed" if role == "decay" else "value-heads-left-tiled"
        yield Suspect(name, "it is still as a GGUF file has it", expected.then(*convention).read)
        message = "the value heads are still tiled"
        yield Suspect("value-heads-left-tiled", message, expected.then(convention[0]).read)


def _permuted_bytes(original: View, actual: View, due: tuple[Transform, ...]) -> Iterator[Suspect]:
    """Heads of columns, moved as equal runs of packed bytes although they share blocks."""
    w = actual.stored[0]
    for transform in due:
        if isinstance(transform, TiledValueHeads) and isinstance(w.format, BlockFormat):

            def moved_back(rows: Array, tiling: Transform = transform) -> Array:
                data = host_bytes(select(w, rows))
                if (order := Inverse(tiling).columns(data.shape[1])) is None:
                    raise QrefError("only rows move")
                return dequantize(QTensor(w.format, (len(rows), w.width), {"data": data[:, order]}))

            message = f"the columns were reordered as bytes, which tears {w.format}'s blocks apart"
            yield Suspect("packed-columns-permuted", message, original.read, moved_back)


def _misjoined(sides: Sides, slot: Slot, expected: View) -> Iterator[Suspect]:
    """Gate and up, joined in one way and taken apart in another."""
    prefix, _, part = slot.role.rpartition("_")
    pair = [Slot(slot.layer, f"{prefix}_{name}".lstrip("_")) for name in ("gate", "up")]
    if slot not in pair or not all(each in sides.source.sources for each in pair):
        return
    experts, height, _ = expected.shape
    numbers = np.arange(2 * expected.rows).reshape(2, experts, height)  # gate's rows, then up's
    halves, alternating = numbers.transpose(1, 0, 2), numbers.transpose(1, 2, 0)

    def read(order: Array, rows: Array) -> Array:
        views = [sides.expected(each) for each in pair]
        if views[0].shape != views[1].shape:
            raise QrefError("gate and up differ in shape")
        which, inner = np.divmod(order.reshape(-1)[rows], expected.rows)
        return np.concatenate(
            [views[v].read(r) for v, r in zip(which, inner[:, None], strict=True)]
        )

    own = int(part == "up")
    yield Suspect(
        "gate-up-swapped", "gate and up have changed places", partial(read, numbers[1 - own])
    )
    for message, order in {
        "all gates and all ups were joined end to end": numbers.reshape(halves.shape)[:, own],
        "the fused stack was cut in two, not each expert": halves.reshape(numbers.shape)[own],
    }.items():
        yield Suspect("gate-up-joined-across-experts", message, partial(read, order))
    for message, order in {
        "alternating rows were split as halves": alternating.reshape(halves.shape)[:, own],
        "halves were split as alternating rows": halves.reshape(alternating.shape)[..., own],
    }.items():
        yield Suspect("gate-up-interleave-as-halves", message, partial(read, order))


def _mistaken_identity(sides: Sides, slot: Slot, expected: View) -> Iterator[Suspect]:
    def read(other: Slot, rows: Array) -> Array:
        if (view := sides.expected(other)).shape != expected.shape:
            raise QrefError("it has another shape")
        return view.read(rows)

    for other in sides.neighbours(slot)[:_MOST_NEIGHBOURS]:
        if other.role == slot.role:
            name, what = "layers-swapped", f"layer {other.layer}"
        else:
            name, what = "tensors-swapped", f"the {other.role.lstrip('/')} tensor"
        yield Suspect(name, f"it holds the values of {what}", partial(read, other))


def transposed(view: View, rows: Array) -> Array:
    """Rows of a view whose matrices are each stored column by column."""
    _, height, width = view.shape
    matrices, inner = np.divmod(rows, height)
    columns, source_rows = np.divmod(inner[:, None] * width + np.arange(width), height)
    source_rows += matrices[:, None] * height
    result = np.empty((len(rows), width), np.float32)
    for matrix in np.unique(matrices):
        for chunk in view.chunks(int(matrix)):
            inside = (chunk[0] <= source_rows) & (source_rows <= chunk[-1])
            result[inside] = view.read(chunk)[source_rows[inside] - chunk[0], columns[inside]]
    return result
