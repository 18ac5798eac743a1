"""`rope`, with the arguments that llama.cpp takes from a GGUF file."""

import math
from ctypes import c_int

import numpy as np

from qref.arguments.rope import plan_rope
from qref.config import Rope
from qref.config.frequencies import frequencies, magnitude
from qref.conformance.runtimes._ggml.graph import Graph
from qref.errors import UnsupportedError
from qref.numerics import FLOAT16, Array

_PAIRING_MODES = {"adjacent": 0, "half": 2}
_LAYOUT_MODES = {"sectioned": 8, "interleaved": 40}
_AXES = 4


def rope(
    graph: Graph,
    x: Array,
    positions: Array,
    rope: Rope | None = None,
    *,
    sequence_length: int | None = None,
) -> Array:
    plan = plan_rope(x, positions, rope, sequence_length)
    rope, width, length = plan.rope, plan.width, sequence_length or 0
    if rope.schedule in ("dynamic", "ntk"):
        raise UnsupportedError("schedules that GGUF lacks")
    if rope.pairing not in _PAIRING_MODES or not width or x.shape[-1] % 2:
        raise UnsupportedError("pairings that it lacks")

    # llama.cpp turns float16 only to shift its cache.
    source = graph.array(x) if x.dtype == FLOAT16 else graph.floats(x)
    divisors = _divisors(rope, width, length)
    table = None if divisors is None else graph.floats(divisors)
    schedule = _schedule(rope, width, length)
    if rope.sections:
        places, sections = graph.array(_four_axes(rope, positions)), (c_int * _AXES)(*rope.sections)
        mode = _LAYOUT_MODES[rope.layout]
        out = graph.rope_multi(source, places, table, width, sections, mode, *schedule)
    else:
        turn = graph.rope_ext_back if rope.reverse else graph.rope_ext
        places = graph.array(positions.reshape(-1))
        out = turn(source, places, table, width, _PAIRING_MODES[rope.pairing], *schedule)
    if plan.start:
        graph.ggml.rope_set_offset(out, plan.start)
    if not rope.truncate:
        graph.ggml.rope_set_truncate(out, False)
    return graph.result(out, x.shape, x.dtype)


def _schedule(rope: Rope, width: int, length: int) -> tuple[float, ...]:
    """n_ctx_orig, freq_base, freq_scale, ext_factor, attn_factor, beta_fast and beta_slow."""
    base, is_yarn = rope.base, rope.schedule == "yarn"
    if rope.schedule == "ntk_alpha":
        base *= rope.factor ** (width / (width - 2))
    slowdown = rope.factor if rope.schedule in ("linear", "proportional", "yarn") else 1
    # Under YaRN it multiplies by this of its own accord, so llama.cpp divides by it first.
    growth = 1 + 0.1 * math.log(slowdown) if is_yarn else 1
    size = magnitude(rope, length) / growth
    return rope.context or 0, base, 1 / slowdown, is_yarn, size, rope.beta_fast, rope.beta_slow


def _divisors(rope: Rope, width: int, length: int) -> Array | None:
    """The tensor that the converter writes: `rope_freqs`, or one of LongRoPE's two."""
    if rope.schedule == "llama3":
        plain = frequencies(Rope(base=rope.base), width, length)
        return np.asarray(plain / frequencies(rope, width, length))
    is_long = rope.schedule == "longrope" and length > (rope.context or 0)
    given = rope.long_divisors if is_long else rope.divisors
    if rope.schedule == "proportional":
        return np.where(np.arange(width // 2) < (rope.turning_pairs or 0), given or 1, 1e30)
    return np.array(given) if given else None


def _four_axes(rope: Rope, positions: Array) -> Array:
    """[4 · tokens]. llama.cpp gives text three equal positions, and 0 on the fourth axis."""
    is_usual = rope.pairing == "half" and not rope.reverse and len(rope.sections) == 3
    if rope.layout not in _LAYOUT_MODES or not is_usual:
        raise UnsupportedError("layouts of axes that it lacks")
    places = np.zeros((_AXES, positions.shape[-1]), np.int32)
    places[:3] = positions
    return places.reshape(-1)
