"""Cases for `route`. The subject is a convention, and the variant is the dtype of the logits.

A kernel may be compiled for each router and dtype, so only a few subjects vary the counts.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from qref.conformance.alternatives.routing import route_alternatives
from qref.conformance.bounds.routing import Routing, route_bounds, settle_route
from qref.conformance.case import Call, Case, Index, Kernel, Operation, Remark
from qref.conformance.generator import Generator
from qref.conformance.inputs.conventions import ROUTERS, RouterUse
from qref.conformance.inputs.recipes import (
    MANY,
    Draw,
    Make,
    Recipe,
    Shape,
    cases_of,
    ordinary,
    strided,
)
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32, FLOATS, Array, cast
from qref.numerics.dtypes import DType
from qref.ops.routing import route

_TOKENS = 37
_VOCABULARY = 50
_OTHER_DTYPES = {"qwen3": FLOATS, "deepseek-v3": (FLOAT32, BFLOAT16)}


@np.errstate(all="ignore")
def _explain(call: Call, at: Index, kernel: Kernel | None) -> list[Remark]:
    routing = Routing(**call.arguments)
    if routing.router.hashed:
        row = call.options["token_ids"][at[:-1]]
        return [Remark("Fed by", f"row {row} of the table: {call.options['table'][row].tolist()}")]
    keys = routing.keys.value.reshape(call.inputs["logits"].shape)[at[:-1]]
    best = np.argsort(-keys, kind="stable")[: min(routing.router.top_k, 10) + 1]
    text = ", ".join(f"{keys[expert]:.7g} at {expert}" for expert in best)
    masking = ", before any group is dropped" * (routing.router.groups > 1)
    return [Remark("Best keys", text + masking)]


ROUTE = Operation(
    "route", route, explain=_explain, alternatives=route_alternatives, settle=settle_route
)


def cases() -> Iterator[Case]:
    for subject, use in ROUTERS.items():
        call, dtypes = partial(_call, use), _OTHER_DTYPES.get(subject, (FLOAT32,))
        own = [recipe._replace(dtypes=dtypes) for recipe in _values(call, use)]
        own += _counts(use, subject)
        if subject in ("qwen3", "deepseek-v3", "hashed"):
            own += _layouts(call, use)
        yield from cases_of(ROUTE, subject, own, route_bounds)


def _spread(generator: Generator, dtype: DType, shape: Shape, exponent: int = 0) -> Array:
    """Bell-shaped within ±6 · 2^exponent, as a trained router's logits are."""
    total = generator.integers(-(2**22), 2**22, 3, *shape).sum(axis=0)
    return cast(np.ldexp(total.astype(FLOAT32), exponent - 21), dtype)


def _call(
    use: RouterUse,
    logits_dtype: DType,
    generator: Generator,
    *,
    tokens: Shape = (_TOKENS,),
    draw: Draw = _spread,
    draw_bias: Draw | None = None,
    index_dtype: type = np.int64,
    **options: Any,
) -> Call:
    router, each = use.router, (use.router.experts,)
    logits = draw(generator, logits_dtype, (*tokens, *each))
    if use.bias:
        like_the_scores = partial(_spread, exponent=-8 if router.score == "softmax" else -4)
        options["bias"] = (draw_bias or like_the_scores)(generator, FLOAT32, each)
    if use.expert_scale:
        options["expert_scale"] = np.abs(ordinary(generator, logits_dtype, each))
    if router.hashed:
        table = generator.permutations(*each, _VOCABULARY)[: router.top_k].T
        options["token_ids"] = np.array(generator.integers(0, _VOCABULARY, *tokens), index_dtype)
        options["table"] = table.astype(index_dtype, order="C")
    return Call({"logits": logits, "router": router}, options)


def _values(call: Make, use: RouterUse) -> Iterator[Recipe]:
    router = use.router
    yield Recipe("ordinary", "Logits within ±6.", call)
    purpose = "Row i favours expert i, so that an expert left out of a search or a sum shows."
    yield Recipe("each-expert", purpose, partial(call, tokens=(router.experts,), draw=_diagonal))
    for name, purpose, draw in (
        ("ties", "Few distinct logits, both zeros among them, and a row of equal ones.", _ties),
        ("near-ties", "Logits that are a few last places apart.", _near_ties),
    ):
        yield Recipe(name, purpose, partial(call, draw=draw, draw_bias=_coarse))
    for name, purpose, draw in (
        ("large", "Logits within ±192, where scores saturate.", partial(_spread, exponent=5)),
        ("low", "Rows of lower and lower logits, until a guard on their sum counts.", _sinking),
        ("masked", "Most experts have a logit of -inf.", partial(_masked, least=router.top_k)),
        ("non-finite", "Rows with NaN or infinity, which must not reach the others.", _non_finite),
    ):
        yield Recipe(name, purpose, partial(call, draw=draw))
    if use.bias:
        purpose = "The bias makes most keys negative, so that a mask of 0 beats them."
        yield Recipe("negative-keys", purpose, partial(call, draw_bias=_negative))
    if router.score == "sparsemixer":
        purpose = "Several logits lie on either side of the edge of the band."
        yield Recipe("crowded", purpose, partial(call, draw=_crowded))


def _counts(use: RouterUse, subject: str) -> Iterator[Recipe]:
    def recipe(name: str, purpose: str, **counts: Any) -> Recipe:
        other = use._replace(router=replace(use.router, **counts))
        return Recipe(name, purpose, partial(_call, other), [FLOAT32])

    if subject == "qwen3":
        yield recipe("one-expert", "There is nothing to choose.", experts=1, top_k=1)
        yield recipe("all-chosen", "Each of 37 experts is chosen.", experts=37, top_k=37)
        yield recipe("experts-1024", "The most experts there may be.", experts=1024, top_k=10)
    if subject == "sparsemixer":
        yield recipe("no-jitter", "The band has no width, and still holds the best.", jitter=0)
    if subject == "deepseek-v3":
        purpose = "The fewest groups of which one can be dropped."
        yield recipe("two-groups", purpose, experts=16, groups=2, top_groups=1, top_k=4)
        purpose = "Seven groups of 13 experts."
        yield recipe("odd-groups", purpose, experts=91, groups=7, top_groups=3, top_k=5)
        purpose = "More groups than a warp has lanes."
        yield recipe("many-groups", purpose, experts=1000, groups=50, top_groups=3)


def _layouts(call: Make, use: RouterUse) -> Iterator[Recipe]:
    for name, purpose, details in (
        ("one-axis", "A single token, without an axis of tokens.", {"tokens": ()}),
        ("three-axes", "Two axes of tokens.", {"tokens": (3, 5)}),
        ("no-tokens", "There are no tokens.", {"tokens": (0,)}),
        ("strided-rows", "The logits have gaps, and start at an odd element.", {"draw": strided}),
        ("strided-columns", "Every other column.", {"draw": partial(strided, step=2)}),
    ):
        yield Recipe(name, purpose, partial(call, **details), [FLOAT32])
    if use.router.hashed:
        purpose = "The token ids and the table are int32."
        yield Recipe("int32-table", purpose, partial(call, index_dtype=np.int32), [FLOAT32])
    elif use.router.groups == 1:
        for source, target in ((BFLOAT16, BFLOAT16), (FLOAT32, FLOAT16)):
            make = partial(call, dtype=target)
            yield Recipe(f"to-{target}", f"The weights are {target}.", make, [source])
    few = replace(use.router, experts=16, top_k=4)
    make = partial(_call, use._replace(router=few), tokens=(MANY,))
    yield Recipe("many-tokens", "More than 65,535 tokens.", make, [FLOAT32], large=True)


def _diagonal(generator: Generator, dtype: DType, shape: Shape) -> Array:
    logits = _spread(generator, dtype, shape, exponent=-1)
    np.fill_diagonal(logits, 7)
    return logits


def _ties(generator: Generator, dtype: DType, shape: Shape) -> Array:
    """Whole numbers. The best in the later rows are zeros of either sign."""
    logits = generator.integers(-3, 4, *shape).astype(FLOAT32)
    later = logits[shape[0] // 2 :]
    later[later > 0] = -0.0
    logits[0] = 1
    return cast(logits, dtype)


def _near_ties(generator: Generator, dtype: DType, shape: Shape) -> Array:
    ones = np.ones(shape, dtype).view(f"u{dtype.itemsize}")
    return np.asarray(ones + generator.integers(0, 40, *shape).astype(ones.dtype)).view(dtype)


def _coarse(generator: Generator, dtype: DType, shape: Shape) -> Array:
    """0 or 1/4, which leaves ties among the keys."""
    return cast(generator.integers(0, 2, *shape) / 4, dtype)


def _negative(generator: Generator, dtype: DType, shape: Shape) -> Array:
    return cast(_spread(generator, FLOAT32, shape, exponent=-5) - 1, dtype)


def _sinking(generator: Generator, dtype: DType, shape: Shape) -> Array:
    depths = 1.5 * np.arange(shape[0], dtype=FLOAT32)[:, None]
    return cast(_spread(generator, FLOAT32, shape) - depths, dtype)


def _masked(generator: Generator, dtype: DType, shape: Shape, least: int) -> Array:
    """Row i has i + `least` - 1 finite logits, or one, so that the first runs short."""
    logits, counts = _spread(generator, dtype, shape), np.arange(shape[0]) + least - 1
    logits[(generator.permutations(*shape[::-1]) >= np.maximum(counts, 1)).T] = -np.inf
    return logits


def _non_finite(generator: Generator, dtype: DType, shape: Shape) -> Array:
    logits = _spread(generator, dtype, shape)
    logits[1, 0], logits[3, -1], logits[5] = np.nan, -np.nan, np.nan
    logits[7, 5], logits[9], logits[11, 2:4] = np.inf, -np.inf, np.inf
    return logits


def _crowded(generator: Generator, dtype: DType, shape: Shape) -> Array:
    centres = ordinary(generator, FLOAT32, (shape[0], 1), exponent=2)
    return cast(centres * (1 + _spread(generator, FLOAT32, shape, exponent=-7)), dtype)
