"""Cases for `glu`, `softcap` and `scale`. The subject is a convention, the variant a dtype.

Every convention meets every 16-bit input. A few unlike ones get the layouts.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from qref.conformance.alternatives.activation import (
    glu_alternatives,
    scale_alternatives,
    softcap_alternatives,
)
from qref.conformance.bounds.activation import glu_bound, scale_bound, softcap_bound
from qref.conformance.case import Call, Case, Operation
from qref.conformance.generator import Generator
from qref.conformance.inputs import numbers, recipes
from qref.conformance.inputs.conventions import GLUS, SCALES, SOFTCAPS, UNGATED
from qref.conformance.inputs.recipes import Draw, Make, Recipe, Shape, ordinary, row_layouts
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32, FLOATS, Array, cast
from qref.numerics.dtypes import DType
from qref.ops.activation import glu, scale, softcap

GLU = Operation("glu", glu, explain=recipes.inputs_at, alternatives=glu_alternatives)
SOFTCAP = Operation(
    "softcap", softcap, explain=recipes.inputs_at, alternatives=softcap_alternatives
)
SCALE = Operation("scale", scale, explain=recipes.inputs_at, alternatives=scale_alternatives)

_SHAPE = (5, 320)
_WIDE = partial(ordinary, exponent=3)  # up to 16, which is past every limit
_LOGITS = partial(ordinary, exponent=6)

# The types in which a convention gets every layout.
_IN_FULL = {
    "glu/silu": FLOATS,
    "glu/sparse": (FLOAT32, BFLOAT16),
    "glu/relu2": (FLOAT16,),
    "softcap/once": (BFLOAT16,),
    "scale/minicpm-residual": FLOATS,
}


def cases() -> Iterator[Case]:
    for subject in GLUS:
        yield from recipes.cases_of(GLU, subject, _glu_recipes(subject), glu_bound)
    for subject in SOFTCAPS:
        call = partial(_softcap_call, subject)
        own = [*_values(call), *row_layouts(call, _IN_FULL.get(f"softcap/{subject}", ()))]
        yield from recipes.cases_of(SOFTCAP, subject, own, softcap_bound)
    for subject in SCALES:
        yield from recipes.cases_of(SCALE, subject, _scale_recipes(subject), scale_bound)


def _glu_call(
    subject: str,
    x_dtype: DType,
    generator: Generator,
    *,
    shape: Shape = _SHAPE,
    draw: Draw = _WIDE,
    draw_other: Draw = _WIDE,
    casts: str | None = None,
    **options: Any,
) -> Call:
    gate = draw(generator, x_dtype, shape)
    up = None if subject in UNGATED else draw_other(generator, x_dtype, shape)
    convention = replace(GLUS[subject], casts=casts) if casts else GLUS[subject]
    return Call({"gate": gate, "up": up, "glu": convention}, options)


def _softcap_call(
    casts: str,
    x_dtype: DType,
    generator: Generator,
    *,
    shape: Shape = _SHAPE,
    draw: Draw = _LOGITS,
    draw_other: Draw | None = None,
    **options: Any,
) -> Call:
    x = draw(generator, x_dtype, shape)
    return Call({"x": x, "cap": SOFTCAPS[casts]}, {"casts": casts, **options})


def _scale_call(
    subject: str,
    x_dtype: DType,
    generator: Generator,
    *,
    shape: Shape = _SHAPE,
    draw: Draw = ordinary,
    draw_other: Draw = ordinary,
    residual_dtype: DType | None = None,
    **options: Any,
) -> Call:
    x = draw(generator, x_dtype, shape)
    if subject.endswith("residual"):
        options["residual"] = draw_other(generator, residual_dtype or x_dtype, shape)
    return Call({"x": x, "factor": SCALES[subject]}, options)


def _glu_recipes(subject: str) -> Iterator[Recipe]:
    call = partial(_glu_call, subject)
    yield from _values(call)
    yield from row_layouts(call, _IN_FULL.get(f"glu/{subject}", ()))
    if subject not in UNGATED:
        purpose = "Up has zeros, subnormals, the largest values, infinities and NaN."
        yield Recipe("awkward-up", purpose, partial(call, draw_other=recipes.awkward))
    if subject in ("silu", "gpt-oss"):
        purpose = "Gate and up are two views of one projection: {}."
        for name, places in (("halves", np.s_[:320, 320:]), ("alternating", np.s_[0::2, 1::2])):
            make = partial(_fused_call, subject, places)
            yield Recipe(f"fused-{name}", purpose.format(name), make, [BFLOAT16])
    if subject in ("silu", "gelu-tanh"):
        big = partial(ordinary, exponent=9)
        make = partial(call, draw=big, draw_other=big, dtype=FLOAT32)
        yield Recipe("large-product", "A float32 result that float16 cannot hold.", make, [FLOAT16])
    if subject == "softcapped":
        purpose = "Each step is rounded, the last of each cap too, before the two are multiplied."
        yield Recipe("stepwise", purpose, partial(call, casts="stepwise"), [BFLOAT16])
    if subject == "sparse":
        purpose = "A mean far above the deviation, at which a variance of uncentred values cancels."
        make = partial(call, shape=(9, 128), draw=_far_from_zero)
        yield Recipe("large-mean", purpose, make, [FLOAT32])


def _far_from_zero(generator: Generator, dtype: DType, shape: Shape) -> Array:
    return cast(ordinary(generator, FLOAT32, shape) + 5000, dtype)


def _fused_call(subject: str, places: Any, dtype: DType, generator: Generator) -> Call:
    both = _WIDE(generator, dtype, (5, 640))
    return Call({"gate": both[:, places[0]], "up": both[:, places[1]], "glu": GLUS[subject]})


def _scale_recipes(subject: str) -> Iterator[Recipe]:
    call = partial(_scale_call, subject)
    yield from _values(call)
    yield from row_layouts(call, _IN_FULL.get(f"scale/{subject}", ()))
    if subject.endswith("residual"):
        purpose = "Sums on both sides of 65,520, where float16 overflows, in a {} residual."
        for dtype in (FLOAT16, FLOAT32):
            make = partial(_near_overflow, partial(call, residual_dtype=dtype))
            yield Recipe(f"near-overflow-{dtype}", purpose.format(dtype), make, [FLOAT16])
    if subject == "attention":
        make = partial(call, draw=partial(ordinary, exponent=17))
        yield Recipe("large-scores", "Scores that fit float16 only once scaled.", make, [FLOAT32])


def _near_overflow(call: Make, dtype: DType, generator: Generator) -> Call:
    """A residual of ±65,504, and x in steps of a quarter from 0 up, with the same sign."""
    base = call(dtype, generator, shape=(2, 320))
    signs = np.array([[1], [-1]])
    base.options["residual"][:] = 65_504 * signs
    return replace(base, inputs={**base.inputs, "x": (np.arange(320) / 4 * signs).astype(dtype)})


def _values(call: Make) -> Iterator[Recipe]:
    yield Recipe("ordinary", "Values of either sign, over seven powers of two.", call)
    yield Recipe("awkward", "Zeros, extremes and NaN.", partial(call, draw=recipes.awkward))
    for half in (FLOAT16, BFLOAT16):
        # As float32 too, where the result shows every bit of the function.
        make = partial(call, shape=(512, 128), draw=partial(_every_value, half))
        yield Recipe(f"every-{half}", f"All 65,536 {half} patterns.", make, [FLOAT32, half])


def _every_value(half: DType, generator: Generator, dtype: DType, shape: Shape) -> Array:
    return cast(numbers.every_value(half), dtype).reshape(shape)
