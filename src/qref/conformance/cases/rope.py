"""Cases for `rope`. The subject is a convention, and the variant is x's dtype.

Every convention gets a few cases of one shape. Three unlike ones get the rest.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from qref.arguments.rope import MAX_FREQUENCY, MAX_POSITION, plan_rope
from qref.config import Rope
from qref.conformance.alternatives.rope import rope_alternatives
from qref.conformance.bounds.rope import rope_bound
from qref.conformance.case import Call, Case, Index, Kernel, Operation, Remark
from qref.conformance.generator import Generator
from qref.conformance.inputs import recipes
from qref.conformance.inputs.conventions import HEAD, ROPES
from qref.conformance.inputs.recipes import MANY, Draw, Recipe, Shape
from qref.numerics import BFLOAT16, FLOAT32, FLOATS, Array
from qref.numerics.dtypes import DType
from qref.ops.rope import rope as reference

_IN_FULL = ("half", "adjacent-to-half", "partial-trailing")
_SHAPE = (13, 3, HEAD)

Positions: TypeAlias = Callable[[Generator, Shape], Array]


def _explain(call: Call, at: Index, kernel: Kernel | None) -> list[Remark]:
    x, positions, rope = call.inputs.values()
    plan = plan_rope(x, positions, rope, **call.options)
    token, channel = at[0], at[2] - plan.start
    if not 0 <= channel < plan.width:
        return [Remark("Fed by", f"channel {at[2]} of x, which does not turn and is copied")]
    if rope.pairing == "adjacent":
        pair, member = divmod(channel, 2)
    else:
        member, pair = divmod(channel, plan.width // 2)
    first = plan.start + (pair if rope.pairing == "half" else 2 * pair)
    second = first + (plan.width // 2 if rope.pairing == "half" else 1)
    position = np.atleast_2d(positions)[plan.table.axes[member, pair], token]
    angle = f"position {position} times frequency {plan.table.frequencies[pair]!s}"
    return [Remark("Fed by", f"pair {pair}, channels {first} and {second} of x, at {angle}")]


ROPE = Operation(
    "rope", reference, lambda call: call.inputs["x"].shape[-1], _explain, rope_alternatives
)


def cases() -> Iterator[Case]:
    for subject, rope in ROPES.items():
        in_full = subject in _IN_FULL
        dtypes = FLOATS if in_full or rope.casts != "once" else (FLOAT32, BFLOAT16)
        own = [recipe._replace(dtypes=dtypes) for recipe in _basics(rope)]
        own += [*_layouts(rope, in_full), *_corners(subject, rope)]
        yield from recipes.cases_of(ROPE, subject, own, rope_bound)


def _below(limit: int, generator: Generator, shape: Shape) -> Array:
    """Any positions under `limit`, the last of them among them."""
    positions = generator.integers(0, limit, *shape)
    positions[..., -1:] = limit - 1
    return positions


def _near(generator: Generator, shape: Shape) -> Array:
    return _below(2048, generator, shape)


def _far(generator: Generator, shape: Shape) -> Array:
    """Of every bit length from 12 on, up to the limit itself."""
    positions = generator.integers(MAX_POSITION // 2, MAX_POSITION, *shape) >> np.arange(shape[-1])
    positions[..., -2:] = MAX_POSITION - 1, MAX_POSITION
    return positions


def _call(
    rope: Rope,
    dtype: DType,
    generator: Generator,
    *,
    positions: Positions = _near,
    shape: Shape = _SHAPE,
    draw: Draw = recipes.ordinary,
    one_axis: bool = False,
) -> Call:
    axes = (len(rope.sections),) if rope.sections and not one_axis else ()
    x, places = draw(generator, dtype, shape), positions(generator, (*axes, shape[0]))
    options = {"sequence_length": int(places.max()) + 1} if rope.needs_length else {}
    return Call({"x": x, "positions": places, "rope": rope}, options)


def _basics(rope: Rope) -> Iterator[Recipe]:
    call = partial(_call, rope)
    yield Recipe("ordinary", "Positions below 2048, where rounding hides no formula.", call)
    yield Recipe("first", "Positions below 8.", partial(call, positions=partial(_below, 8)))
    yield Recipe("far", "Positions of every size up to 2^24.", partial(call, positions=_far))
    if rope.needs_length and rope.context:
        for name, length in (
            ("within-context", rope.context - 1),
            ("at-context", rope.context),
            ("past-context", rope.context + 1),
        ):
            purpose = f"A sequence of {length}. The frequencies change past {rope.context}."
            yield Recipe(name, purpose, partial(call, positions=partial(_below, length)))
    if rope.sections:
        yield Recipe("text", "One position serves every axis.", partial(call, one_axis=True))


def _corners(subject: str, rope: Rope) -> Iterator[Recipe]:
    """Settings at which the formula for the frequencies takes a path of its own."""

    def having(name: str, purpose: str, **fields: Any) -> Recipe:
        return Recipe(name, purpose, partial(_call, replace(rope, **fields)), [FLOAT32])

    if subject == "yarn-untruncated":
        yield having("equal-betas", "The ramp has no width, and so is a step.", beta_fast=1)
    if subject == "yarn":
        purpose = "The ramp would end past pair width - 1, and is cut there."
        yield having("capped-ramp", purpose, base=100, context=2**17, beta_fast=2048)
        purpose = "The ramp would start before pair 0, and is cut there."
        yield having("short-context", purpose, context=64)
    if subject == "longrope":
        yield having("small-factor", "A factor just above 1 has a magnitude too.", factor=1.5)
    if subject == "linear":
        purpose = "The first frequency is a float32 tie only once it is rounded to float64."
        yield having("near-tie", purpose, factor=float.fromhex("0x1.249244924936ep+1"))
        purpose = "The first frequency is less than a float64 step above a float32 tie."
        yield having("beside-tie", purpose, factor=float.fromhex("0x1.249245e0a7385p+1"))
        fastest = partial(_call, replace(rope, factor=1 / MAX_FREQUENCY), positions=_far)
        purpose = "The highest frequency at the last position: an angle of 2^26, which still turns."
        yield Recipe("largest-angle", purpose, fastest, [FLOAT32])


def _layouts(rope: Rope, in_full: bool) -> Iterator[Recipe]:
    def spaced(generator: Generator, shape: Shape) -> Array:
        return _near(generator, (*shape, 2))[..., 0]

    def int32(generator: Generator, shape: Shape) -> Array:
        return _far(generator, shape).astype(np.int32)

    def negative(generator: Generator, shape: Shape) -> Array:
        return -_far(generator, shape) >> np.arange(shape[-1])[::-1]

    call = partial(_call, rope)
    if in_full or rope == ROPES["sectioned"]:
        purpose = "x and the positions have gaps, as in a fused projection."
        yield Recipe("strided", purpose, partial(call, positions=spaced, draw=recipes.strided))
    if not in_full:
        return
    every_other = partial(recipes.strided, step=2)
    yield Recipe("strided-channels", "x's channels have gaps.", partial(call, draw=every_other))
    yield Recipe("int32-positions", "Positions are int32.", partial(call, positions=int32))
    yield Recipe("negative", "Positions down to -2^24.", partial(call, positions=negative))
    purpose = "Zeros, subnormals, the largest values, infinities and NaN."
    yield Recipe("awkward-values", purpose, partial(call, draw=recipes.awkward))
    least = rope.width or 2
    for name, purpose, shape in (
        ("one-token", "One token, as in decoding.", (1, 37, HEAD)),
        ("head-80", "A head size that is no power of two.", (67, 5, 80)),
        ("head-576", "One wide head.", (5, 1, 576)),
        ("no-tokens", "There are no tokens.", (0, 3, HEAD)),
        ("no-heads", "There are no heads.", (13, 0, HEAD)),
    ):
        yield Recipe(name, purpose, partial(call, shape=shape))
    for name, shape, dtype in (
        ("tokens", (MANY, 1, least), BFLOAT16),
        ("heads", (1, MANY, least), FLOAT32),
    ):
        purpose = f"More than 65,535 {name}."
        yield Recipe(f"many-{name}", purpose, partial(call, shape=shape), [dtype], large=True)
