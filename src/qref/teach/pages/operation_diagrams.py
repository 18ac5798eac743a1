"""The diagram under "Layout" on an operation's page, where the reference can say what to draw."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from qref.arguments.matmul import FMA_SEGMENT, TENSOR_CORE_SEGMENT
from qref.config import Norm, Router
from qref.formats.caches import GROUP, planes
from qref.numerics import sigmoid
from qref.ops.norm import norm
from qref.ops.routing import route
from qref.teach.diagram import Cell, Row, drawn
from qref.teach.pages.markdown import fenced
from qref.teach.text import aligned
from qref.wording import span

_PRODUCTS_TO_A_CHARACTER = 16
_BAR = 30  # characters, for a key of 1


def _boxes(texts: Sequence[str]) -> str:
    return f"|{'|'.join(texts)}|"


def _segments(width: int = 1152) -> str:
    """One dot, cut as each arithmetic cuts it."""
    rows = []
    for name, length in (("ieee, int8", FMA_SEGMENT), ("tensor cores", TENSOR_CORE_SEGMENT)):
        segments = [range(k, min(k + length, width)) for k in range(0, width, length)]
        texts = [span(k).center(len(k) // _PRODUCTS_TO_A_CHARACTER - 1) for k in segments]
        rows.append([name, _boxes(texts)])
    return (
        f"The products `x[m, k] * w[n, k]` of one element, by k, with K = {width}. Each box is a "
        "chain from +0, and\nthe boxes are [added from left to right](#order):\n\n"
        + fenced(aligned(rows))
    )


def _norm_scopes() -> str:
    """What `norm` does to a token of 8 channels, for each way to shape its arguments."""
    scopes = {
        "each head, one weight": ((2, 4), (4,), Norm()),
        "each head, its own weight": ((2, 4), (2, 4), Norm()),
        "all heads at once": ((8,), (8,), Norm()),
        "group_size=2": ((8,), (8,), Norm(group_size=2)),
    }
    rows = [["channel", "".join(f" {channel:^5}" for channel in range(8))]]
    for name, (shape, weight_shape, convention) in scopes.items():
        # Ones stay ones, so under weights of 0, 1, 2... each result is the index of its weight.
        indices = np.arange(np.prod(weight_shape), dtype=np.float32).reshape(weight_shape)
        weights = np.rint(norm(np.ones(shape, np.float32), indices, convention)).ravel()
        # A large channel shrinks the others of its group, and no more.
        spikes = 1 + 100 * np.eye(8, dtype=np.float32).reshape(8, *shape)
        moved = np.abs(norm(spikes, None, convention).reshape(8, 8) - 1) > 0.1
        groups = groupby(zip(moved.tolist(), weights, strict=True), lambda each: each[0])
        texts = [" ".join(f"w{weight:.0f}".center(5) for _, weight in group) for _, group in groups]
        rows.append([name, _boxes(texts)])
    return (
        "A token with two heads of four channels. A box is a group, and shows which number of the "
        f"weight each\nchannel takes:\n\n{fenced(aligned(rows))}"
    )


def _groups_of_experts() -> str:
    """The token and the router of the page's worked example."""
    router = Router(experts=8, top_k=2, score="sigmoid", groups=4, top_groups=2)
    logits = np.array([2, -3, 0.5, 1, -1, 0, 1.5, -0.5], np.float32)
    bias = np.array([0, 0, 0.25, 0, 0, 0, 0, 0], np.float32)
    size = router.experts // router.groups
    ids = route(logits, router, bias)[0].tolist()
    kept, _ = route(logits, replace(router, top_k=size * router.top_groups), bias)
    rows = [["group", "", "expert", "key: score (#) and bias (+)", "chosen as"]]
    for expert, score in enumerate(sigmoid(logits).tolist()):
        group = [str(expert // size), "kept" if expert in kept else "dropped"]
        bar = "#" * round(_BAR * score) + "+" * round(_BAR * float(bias[expert]))
        choice = f"ids[{ids.index(expert)}]" if expert in ids else ""
        rows.append([*(["", ""] if expert % size else group), str(expert), bar, choice])
    return (
        "The choice for the token of the [worked example](#worked-example). The two groups whose "
        "keys add up to\nthe most are kept, and of their experts the best two are chosen:"
        f"\n\n{fenced(aligned(rows))}"
    )


def _bit_planes(bits: int = 3) -> str:
    """The first byte of each word in a block of ExLlamaV3's cache."""
    rows: list[Row] = []
    top = bits
    for width in planes(bits):
        step = f"bit{'s' * (width > 1)} {span(range(top - width, top))}"
        for elements in np.arange(GROUP).reshape(width, -1):
            cells = [Cell(width, step, str(i)) for i in elements[: 8 // width][::-1]]
            rows.append(Row(f"codes[{len(rows)}] bits 0-7", cells))
        top -= width
    return (
        f"The low byte of each word in a block of `kv.exl3_q{bits}`, and which bits of which codes "
        f"it holds:\n\n{fenced(drawn(rows))}"
    )


# By page. The other pages draw theirs by hand, or print them in an example that the tests run.
OPERATION_DIAGRAMS = {
    "caches": _bit_planes,
    "matmul": _segments,
    "norm": _norm_scopes,
    "routing": _groups_of_experts,
}
