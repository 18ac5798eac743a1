"""Hypothesis strategies for tensors of any format, and for calls of any operation.

A tensor shrinks towards one block, in which every code is 0 and every scale is 0 or 1. What is left
standing in a shrunk tensor is what the failure needs.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from random import Random
from typing import Any

import numpy as np

from qref.conformance.case import Call, Case
from qref.conformance.catalogue import select_cases
from qref.conformance.generator import Generator
from qref.conformance.inputs import layer_weights, numbers
from qref.conformance.inputs.row_weights import Scale, as_tensor, lone_bytes, scales_of
from qref.conformance.kernels.arrays import copied
from qref.errors import UnsupportedError
from qref.formats import (
    CacheFormat,
    Format,
    LayerFormat,
    PlainFormat,
    QTensor,
    RowFormat,
    find_format,
)
from qref.formats.parts import Part
from qref.numerics import Array
from qref.numerics.dtypes import DType
from qref.numerics.int8 import INT8_BLOCK

try:
    from hypothesis import Phase, errors, find, settings
    from hypothesis import strategies as st
except ModuleNotFoundError:
    raise UnsupportedError("hypothesis is not installed: pip install 'qref-llm[testing]'") from None

__all__ = ["calls", "tensors"]

_MOST_BLOCKS = 12
_WIDEST_LAYER = 384
_SEEDS = st.integers(0, 2**32 - 1)


def tensors(format: str | Format, *, extreme: bool = False) -> st.SearchStrategy[QTensor]:
    """Small matrices. Their floats lie within ±2, or with `extreme` may be anything, NaN too."""
    return _tensors(find_format(format), extreme)


def _tensors(format: Format, extreme: bool, step: int = 1) -> st.SearchStrategy[QTensor]:
    """A layer's width is a multiple of `step`."""
    if isinstance(format, RowFormat):
        return _of_blocks(format, extreme)
    if isinstance(format, LayerFormat):
        return _of_layer(format, extreme, math.lcm(step, format.multiples[1]))
    assert isinstance(format, CacheFormat)
    return _of_cache(format, extreme)


def calls(*patterns: str) -> st.SearchStrategy[Case]:
    """Calls like those of the cases that match `patterns`, for `assert_conforms`.

    In `dequantize`, `gather` and `matmul`, the weight is one of `tensors`. Any other operation
    gets a small case's recipe with new data, and shrinks to the simplest recipe that fails.
    """
    cases = select_cases(*patterns, large=False)
    models: dict[tuple[str, str], Case] = {}
    for case in cases:
        # A matmul without bounds is exact only on data that was made to be order-proof.
        if case.operation.name in _DRAWN_WHOLE and (case.bounds or case.operation.name != "matmul"):
            models.setdefault((case.group, case.variant), case)
    others = (case for case in cases if (case.group, case.variant) not in models)
    return st.one_of([*map(_drawn, models.values()), *map(_reseeded, others)])


def search(
    cases: st.SearchStrategy[Case], fails: Callable[[Case], bool], examples: int, seed: int
) -> None:
    """Try `fails` on drawn cases, and then on ever simpler ones. The least comes last."""
    phases = (Phase.generate, Phase.shrink)
    chosen = settings(max_examples=examples, phases=phases, database=None, deadline=None)
    with suppress(errors.NoSuchExample, errors.Flaky):
        find(cases, fails, settings=chosen, random=Random(seed))


def _reseeded(case: Case) -> st.SearchStrategy[Case]:
    """The case with other random data."""

    def seeded(seed: int) -> Case:
        name = f"{case.name}-seed-{seed}"
        return replace(case, name=name, make=lambda _: case.make(Generator(name)))

    return _SEEDS.map(seeded)


def _drawn(model: Case) -> st.SearchStrategy[Case]:
    """Cases with the operation, format, variant and bounds of `model`, and drawn arguments."""

    def holding(call: Call) -> Case:
        purpose = "Drawn by Hypothesis."
        return replace(model, name="drawn", purpose=purpose, make=lambda _: copied(call))

    return _DRAWN_WHOLE[model.operation.name](model).map(holding)


def _dequantize_calls(model: Case) -> st.SearchStrategy[Call]:
    dtype = np.dtype(model.variant)
    return tensors(model.subject, extreme=True).map(lambda w: Call({"w": w, "dtype": dtype}))


@st.composite
def _gather_calls(draw: st.DrawFn, model: Case) -> Call:
    w = draw(tensors(model.subject, extreme=True))
    ids = np.array(draw(st.lists(st.integers(0, 255), min_size=1, max_size=8)), np.int64)
    return Call({"w": w, "ids": ids % w.rows, "dtype": np.dtype(model.variant)})


@st.composite
def _matmul_calls(draw: st.DrawFn, model: Case) -> Call:
    like = _call_of(model)
    step = INT8_BLOCK if model.variant == "int8" else 1
    w, rows = draw(_tensors(find_format(model.subject), False, step)), draw(st.integers(1, 20))
    x = numbers.ordinary(Generator(str(draw(_SEEDS))), like.inputs["x"].dtype, rows, w.width)
    options = {name: value for name, value in like.options.items() if name != "bias"}
    return Call({"x": draw(_one_stretch(x, np.zeros_like(x))), "w": w}, options)


_call_of = cache(Case.build)

_DRAWN_WHOLE: dict[str, Callable[[Case], st.SearchStrategy[Call]]] = {
    "dequantize": _dequantize_calls,
    "gather": _gather_calls,
    "matmul": _matmul_calls,
}


@st.composite
def _of_blocks(draw: st.DrawFn, format: RowFormat, extreme: bool) -> QTensor:
    # One flat list, from which any block can be dropped, and then a way to fold it into rows.
    blocks = draw(st.lists(_block(format, extreme), min_size=1, max_size=_MOST_BLOCKS))
    heights = [rows for rows in range(1, len(blocks) + 1) if len(blocks) % rows == 0]
    rows = heights[draw(st.integers(0, _MOST_BLOCKS - 1)) % len(heights)]
    return as_tensor(format, np.vstack(blocks), rows)


@st.composite
def _block(draw: st.DrawFn, format: RowFormat, extreme: bool) -> Array:
    """uint8 [1, bytes]"""
    if isinstance(format, PlainFormat) and format.dtype.kind != "i":
        return draw(_floats(format.dtype, extreme)).reshape(1, 1).view(np.uint8)
    size = lone_bytes(format)
    block = np.frombuffer(draw(st.binary(min_size=size, max_size=size)), np.uint8)[None].copy()
    for scale in scales_of(format):
        scale.write(block, np.stack([draw(_scale(scale, extreme)) for _ in scale.bits]))
    return block


def _scale(scale: Scale, extreme: bool) -> st.SearchStrategy[Array]:
    if not scale.is_byte:
        return _floats(scale.dtype, extreme)
    steps = st.integers(0, 255) if extreme else st.integers(-8, 1)
    return steps.map(lambda step: np.array((scale.one + step) % 256, np.uint8))


def _floats(dtype: DType, extreme: bool) -> st.SearchStrategy[Array]:
    width: Any = 16 if dtype == np.float16 else 64 if dtype == np.float64 and extreme else 32
    floats = st.floats(width=width) if extreme else st.floats(-2, 2, width=16)
    return floats.map(np.errstate(all="ignore")(lambda value: np.array(value).astype(dtype)))


@st.composite
def _of_layer(draw: st.DrawFn, format: LayerFormat, extreme: bool, step: int) -> QTensor:
    outputs, steps = draw(st.integers(1, 24)), draw(st.integers(1, math.ceil(_WIDEST_LAYER / step)))
    shape = format.fitted(outputs, step * steps)
    generator, parts = Generator(str(draw(_SEEDS))), {}
    fills = [layer_weights.ordinary]
    if extreme:
        fills += [layer_weights.wide, layer_weights.any_bits]
    fill = draw(st.sampled_from(fills))
    for part in format.parts(*shape):
        values = fill(part, generator)
        # Where not every bit pattern is valid, neither is a mixture of two that are.
        parts[part.name] = values if part.example else draw(_one_stretch(values, _plain(part)))
    return QTensor(format, shape, parts)


def _plain(part: Part) -> Array:
    """What a part shrinks towards."""
    is_float = layer_weights.is_float(part)
    return layer_weights.still(part) if is_float else np.zeros(part.shape, part.dtype)


@st.composite
def _of_cache(draw: st.DrawFn, format: CacheFormat, extreme: bool) -> QTensor:
    shape = (draw(st.integers(1, 4)), format.block_size * draw(st.integers(1, 4)))
    generator, parts = Generator(str(draw(_SEEDS))), {}
    for name, (dtype, size) in format.parts(shape).items():
        count = math.prod(size)
        if dtype.kind == "f" and dtype.itemsize > 1 and not extreme:
            values = numbers.ordinary(generator, dtype, count)
        else:
            values = generator.bytes(count * dtype.itemsize).view(dtype)
        is_scale = name != "codes" and dtype.kind == "f"
        plain = np.full(size, 1 if is_scale else 0, dtype)
        parts[name] = draw(_one_stretch(values.reshape(size), plain))
    return QTensor(format, shape, parts)


@st.composite
def _one_stretch(draw: st.DrawFn, values: Array, plain: Array) -> Array:
    """`plain`, with one stretch of `values` in it. These arrays are too large to draw whole.

    The stretch's end and its length shrink, so it closes in on the first element that matters.
    Both are drawn from past their range, so that most stretches are the whole array.
    """
    lengths = st.integers(0, 2**20)
    stop = min(draw(lengths), values.size)
    start = max(stop - draw(lengths), 0)
    mixed = plain.copy()
    mixed.reshape(-1)[start:stop] = values.reshape(-1)[start:stop]
    return mixed
