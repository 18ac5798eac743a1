"""Cases for `norm` and `add_norm`. The subject is a convention, and the variant is x's dtype.

Every convention gets a few cases of one shape. A few unlike ones get the rest.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from qref.conformance.alternatives.norm import norm_alternatives
from qref.conformance.bounds.norm import add_norm_bounds, norm_bound
from qref.conformance.case import Call, Case, Operation
from qref.conformance.generator import Generator
from qref.conformance.inputs import recipes
from qref.conformance.inputs.conventions import ADD_NORMS, NORMS, NormUse
from qref.conformance.inputs.recipes import Draw, Make, Recipe, Shape, ordinary, row_layouts
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32, FLOATS, Array, cast
from qref.numerics.dtypes import DType
from qref.ops.norm import add_norm, norm

NORM = Operation("norm", norm, explain=recipes.inputs_at, alternatives=norm_alternatives)
ADD_NORM = Operation(
    "add_norm", add_norm, explain=recipes.inputs_at, alternatives=norm_alternatives
)

_SHAPE = (2, 3, 320)
_GATES = partial(ordinary, exponent=2)

# The types in which a convention gets every layout.
_IN_FULL = {
    "norm/llama": FLOATS,
    "norm/layer": FLOATS,
    "norm/gated-stepwise": (BFLOAT16,),
    "add_norm/rounded": FLOATS,
    "add_norm/float32-residual": (FLOAT16,),
}


def cases() -> Iterator[Case]:
    for subject, use in NORMS.items():
        call = partial(_norm_call, use)
        own = [*_values(call, use), *_layouts(call, f"norm/{subject}")]
        if use.norm.group_size:
            purpose = "The groups share one weight."
            own.append(Recipe("shared-weight", purpose, partial(call, shared=True), (BFLOAT16,)))
        if subject == "layer-weightless":
            purpose = "Every value is -0, so a sum that is padded with +0 changes the signs."
            make = partial(call, draw=lambda generator, dtype, shape: np.full(shape, -0.0, dtype))
            own.append(Recipe("minus-zeros", purpose, make, (FLOAT32,)))
        yield from recipes.cases_of(NORM, subject, own, norm_bound)
    for subject, use in ADD_NORMS.items():
        call = partial(_add_norm_call, use, "float32" in subject)
        own = [*_values(call, use), *_overflows(call), *_layouts(call, f"add_norm/{subject}")]
        yield from recipes.cases_of(ADD_NORM, subject, own, add_norm_bounds)


def _norm_call(
    use: NormUse,
    x_dtype: DType,
    generator: Generator,
    *,
    shape: Shape = _SHAPE,
    draw: Draw = ordinary,
    draw_other: Draw = _GATES,
    draw_weight: Draw = ordinary,
    weight_dtype: DType | None = None,
    shared: bool = False,
    **options: Any,
) -> Call:
    x, weight = draw(generator, x_dtype, shape), None
    weight_shape = (use.norm.group_size or 0,) if shared else shape[-use.weight_axes :]
    if use.weight_axes:
        weight = draw_weight(generator, weight_dtype or x_dtype, weight_shape)
    if use.bias:
        options["bias"] = ordinary(generator, weight_dtype or x_dtype, weight_shape)
    if use.norm.gate:
        options["gate"] = draw_other(generator, x_dtype, shape)
    return Call({"x": x, "weight": weight, "norm": use.norm}, options)


def _add_norm_call(
    use: NormUse,
    wide: bool,
    x_dtype: DType,
    generator: Generator,
    *,
    draw: Draw = ordinary,
    draw_other: Draw | None = None,
    **details: Any,
) -> Call:
    call = _norm_call(use, x_dtype, generator, draw=draw, **details)
    x, weight, norm = call.inputs.values()
    residual = (draw_other or draw)(generator, FLOAT32 if wide else x_dtype, x.shape)
    return Call({"x": x, "residual": residual, "weight": weight, "norm": norm}, call.options)


def _values(call: Make, use: NormUse) -> Iterator[Recipe]:
    # Where nothing rounds on the way, one 16-bit type says as much as two.
    dtypes = FLOATS if use.norm.rounds else (FLOAT32, FLOAT16)
    for name, purpose, draw in (
        ("ordinary", "Values of either sign from 1/64 up to 2.", ordinary),
        ("tiny", "Values small enough for eps to count, and a row of zeros.", _tiny),
        ("large", "Values whose squares float16 cannot hold.", partial(ordinary, exponent=9)),
        ("uneven", "Each row is positive, and four times as large in its second half.", _uneven),
        ("one-infinity", "An infinity in one row and a NaN in another.", _one_infinity),
    ):
        yield Recipe(name, purpose, partial(call, draw=draw), dtypes)


def _overflows(call: Make) -> Iterator[Recipe]:
    def planted(*values: float) -> Draw:
        """One value in channel 5 of each row."""

        def draw(generator: Generator, dtype: DType, shape: Shape) -> Array:
            rows = ordinary(generator, dtype, shape)
            rows[..., 5] = np.reshape(values, shape[:-1])
            return rows

        return draw

    def everywhere(generator: Generator, dtype: DType, shape: Shape) -> Array:
        return np.full(shape, 40_000, dtype)

    x = planted(15.9921875, 16, -15.9921875, -16, 32, 40_000)
    residual = planted(65_504, 65_504, -65_504, -65_504, -65_504, 40_000)
    purpose = "One sum in each row is just under or just at 65,520, where float16 overflows."
    yield Recipe("near-overflow", purpose, partial(call, draw=x, draw_other=residual), [FLOAT16])
    purpose = "40,000 and 40,000 in every channel."
    yield Recipe("all-overflow", purpose, partial(call, draw=everywhere), [FLOAT16])


def _layouts(call: Make, group: str) -> Iterator[Recipe]:
    dtypes = _IN_FULL.get(group, ())
    yield from row_layouts(call, dtypes)
    for width in (320, 4096, 20_000):
        purpose = "Small whole numbers, whose squares add up to the same in any order."
        make = partial(call, shape=(2, width), draw=_whole_numbers)
        yield Recipe(f"order-proof-{width}", purpose, make, dtypes)
    purpose = "Row i is 0 but for channel i, so that a channel left out of a sum shows."
    yield Recipe("one-hot", purpose, partial(call, shape=(128, 128), draw=_one_hot), dtypes)
    purpose = "The weight has zeros, subnormals, the largest values, infinities and NaN."
    yield Recipe("awkward-weight", purpose, partial(call, draw_weight=recipes.awkward), dtypes)

    narrow = [dtype for dtype in dtypes if dtype != FLOAT32]
    purpose = "The weight is float32, as in GGUF."
    yield Recipe("float32-weight", purpose, partial(call, weight_dtype=FLOAT32), narrow[:1])
    wide_range = [dtype for dtype in dtypes if dtype != FLOAT16]
    for name, exponent, purpose in (
        ("squares-overflow", 70, "The squares overflow float32."),
        ("squares-vanish", -127, "Subnormal values, whose squares are 0."),
    ):
        make = partial(call, draw=partial(ordinary, exponent=exponent))
        yield Recipe(name, purpose, make, wide_range)


def _tiny(generator: Generator, dtype: DType, shape: Shape) -> Array:
    x = ordinary(generator, dtype, shape, exponent=-9)
    x[-1, -2], x[-1, -1] = ordinary(generator, dtype, shape[-1:], exponent=-24), 0
    return x


def _uneven(generator: Generator, dtype: DType, shape: Shape) -> Array:
    x = np.abs(ordinary(generator, FLOAT32, shape))
    x[..., shape[-1] // 2 :] *= 4
    return cast(x, dtype)


def _one_infinity(generator: Generator, dtype: DType, shape: Shape) -> Array:
    x = ordinary(generator, dtype, shape)
    x[0, 1, 5], x[1, 0, -1] = np.inf, np.nan
    return x


def _whole_numbers(generator: Generator, dtype: DType, shape: Shape) -> Array:
    """From 1 to 4, of either sign."""
    signs = generator.signs(*shape)
    return cast(generator.integers(1, 5, *shape) * signs, dtype)


def _one_hot(generator: Generator, dtype: DType, shape: Shape) -> Array:
    return cast(np.diag(generator.integers(1, 9, shape[-1])), dtype)
