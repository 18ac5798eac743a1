"""Calls of RoPE, the norms and the activations that reach every path of the kernels.

The conformance suite has the conventions. These have the shapes, views and mixed types.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import qref
from qref import Glu, Norm, Rope, Scale
from qref.numerics import BFLOAT16 as BF16
from qref.numerics import FLOAT16 as F16
from qref.numerics import FLOAT32 as F32
from support.helpers import activations, assert_same_bytes

EVERY_ROUNDING = ("gain", "statistics", "scale", "normalized", "weighted")


class LayerCall(NamedTuple):
    name: str
    run: Callable[[Any], Any]  # given anything that has the reference's operations

    def check(self, implementation):
        assert_same_bytes(self.run(implementation), self.run(qref))


def rows(shape, dtype, seed=0):
    """Ordinary values, but the first row is -0, and the second has an infinity and a subnormal."""
    values = activations(shape, F32, seed) * 3 + 1
    matrix = values.reshape(-1, shape[-1])
    if len(matrix) > 2:
        matrix[0], matrix[1, 0], matrix[1, -1] = -0.0, np.inf, 1e-40
    return values.astype(dtype)


def any_bits(shape, dtype):
    size = np.prod(shape) * dtype.itemsize
    return np.frombuffer(np.random.default_rng(0).bytes(size), dtype).reshape(shape).copy()


def positions(*shape, dtype=np.int64):
    return np.random.default_rng(1).integers(-(2**24), 2**24, shape, dtype)


def _widths():
    """Within a warp, a few warps, one whole block, and tiles that fill no power of two."""
    layer, sparse = Norm(kind="layer"), Glu(activation="gelu_tanh", sparsity=1.6, casts="stepwise")
    for width in (1, 24, 100, 512, 1001, 5120, 16384, 16392, 45_001, 98_304):
        x, weight = rows((5 if width < 9000 else 3, width), BF16), rows((width,), BF16, 1)
        yield (
            f"layer norm {width}",
            lambda on, x=x, w=weight: on.norm(x, w, layer, bias=w, dtype=F32),
        )
        if width in (24, 1001, 5120, 16392):
            yield f"sparse {width}", lambda on, x=x: on.glu(x, x, sparse)
            yield (
                f"add_norm {width}",
                lambda on, x=x, w=weight: on.add_norm(x, rows(x.shape, F32, 2), w),
            )


def _norms():
    fused, weight = rows((37, 11, 128), F16), rows((8, 128), F32, 1)
    yield "heads of a fused projection", lambda on: on.norm(fused[:, 1:9], weight)
    yield "heads, unaligned", lambda on: on.norm(fused[:, :8, 1:101], weight[:, :100])
    wide, gate = rows((9, 800), BF16), rows((9, 768), F16, 2)
    grouped = Norm(gate="silu", gate_first=True, group_size=192, rounds=("normalized",))
    yield "groups of a view", lambda on: on.norm(wide[:, 8:776], gate[3], grouped, gate=gate)
    rounding = Norm(weight_offset=1, rounds=EVERY_ROUNDING, gate="sigmoid", divide=True)
    yield "every rounding", lambda on: on.norm(gate, wide[2, :768], rounding, gate=wide[:, :768])
    first = Norm(kind="l2_floor", eps=0.5, weight_first=True)
    yield "transposed", lambda on: on.norm(gate.T, wide[3, :9], first)
    large = (rows((4, 256), F32) * 4000).astype(F16)
    for residual in ("clamped", "unrounded"):
        norm = Norm(residual=residual)
        yield f"{residual} residual", lambda on, norm=norm: on.add_norm(large, large, None, norm)


def _activations():
    fused = rows((7, 4400), BF16)
    gpt_oss = Glu(activation="swish", alpha=1.702, limit=7, up_offset=1, casts="stepwise")
    yield "halves", lambda on: on.glu(fused[:, :2200], fused[:, 2200:])
    yield "alternating", lambda on: on.glu(fused[:, 0::2], fused[:, 1::2], gpt_oss)
    yield (
        "narrow views",
        lambda on: on.glu(fused[:, :8], fused[:, 8:16], Glu(limit=2, limit_after=True)),
    )
    capped = Glu(activation="swish", gate_softcap=5, up_softcap=3, casts="stepwise")
    xielu = Glu(activation="xielu", xielu=(0.8, 1.3, 0.5, -1e-6), casts="stepwise")
    plain = [Glu(activation=name) for name in ("gelu", "gelu_tanh", "relu", "relu2", "sigmoid")]
    for dtype in (F16, BF16, F32):
        x = any_bits((4, 2048), dtype)
        for glu in (capped, xielu, Glu(), *plain):
            up = rows(x.shape, dtype)
            yield f"{glu.activation} {dtype}", lambda on, x=x, up=up, glu=glu: on.glu(x, up, glu)
        yield f"softcap {dtype}", lambda on, x=x: on.softcap(x, 30, casts="stepwise")
        yield f"scale {dtype}", lambda on, x=x: on.scale(x, 0.3, residual=rows(x.shape, F32))
    yield "divide", lambda on: on.scale(fused[0, :1001], Scale(9, divide=True), dtype=F16)
    yield "one column", lambda on: on.scale(fused[:1, :9].copy().T, 3.0)
    yield "ungated", lambda on: on.glu(fused, dtype=F32)


def _ropes():
    fused = rows((9, 50, 128), BF16)
    yield "query of a fused projection", lambda on: on.rope(fused[:, 2:42], positions(9))
    for pairing, casts, dtype in [
        ("half", "stepwise", F16),
        ("adjacent", "tables", BF16),
        ("adjacent_to_half", "once", F32),
    ]:
        for shape, width in [((70, 1, 96), 32), ((5, 3, 23), 14), ((2, 9, 1232), 1200)]:
            rope = Rope(pairing=pairing, casts=casts, width=width, trailing=width != 32)
            x, at = any_bits(shape, dtype), positions(shape[0], dtype=np.int32)
            yield f"{pairing} {shape}", lambda on, x=x, at=at, rope=rope: on.rope(x, at, rope)
    for layout in ("interleaved", "channels"):
        rope = Rope(sections=(24, 20, 20), layout=layout, reverse=True, attention_factor=1.2)
        yield f"{layout} axes", lambda on, rope=rope: on.rope(fused[:, :5], positions(9, 3).T, rope)


def _empties():
    for shape in [(0, 2, 8), (2, 0, 8), (2, 3, 0)]:
        x = np.zeros(shape, F16)
        yield (
            f"empty {shape}",
            lambda on, x=x: (
                on.norm(x),
                *on.add_norm(x, x),
                on.glu(x, x),
                on.glu(x, x, Glu(sparsity=1)),
                on.rope(x, np.arange(len(x))),
            ),
        )


CALLS = [
    LayerCall(*call)
    for calls in (_widths, _norms, _activations, _ropes, _empties)
    for call in calls()
]


def forget_rope_tables():
    """Use more tables than the host keeps, as decoding under dynamic NTK does."""
    x, rope = np.ones((0, 1, 4), np.float32), qref.Rope(schedule="dynamic", context=2)
    for length in range(300):
        qref.rope(x, np.arange(0), rope, sequence_length=length)
