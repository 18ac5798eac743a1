"""Other conventions of `rope`: its pairing, its casts, its schedule and its positions."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from qref.arguments.rope import MAX_POSITION
from qref.config import Rope
from qref.config.rope import LAYOUTS, SCHEDULES
from qref.conformance.alternatives.changes import Change, changed
from qref.conformance.case import Alternative, Call

_ROPE_CHANGES: tuple[Change, ...] = (
    ("half-split pairing", "pairing", "half"),
    ("adjacent pairing", "pairing", "adjacent"),
    ("adjacent pairing with a half-split result", "pairing", "adjacent_to_half"),
    ("rotation by the negative angle", "reverse", True),
    ("rotation by the positive angle", "reverse", False),
    ("rotation of the whole head", "width", None),
    ("rotation of the leading channels", "trailing", False),
    ("rotation of the trailing channels", "trailing", True),
    ("rounding of the result alone", "casts", "once"),
    ("rounding of cos and sin before they are used", "casts", "tables"),
    ("rounding after every step", "casts", "stepwise"),
    ("the default base", "base", 10000.0),
    ("YaRN with its ramp cut at whole pairs", "truncate", True),
    ("YaRN with its ramp not cut at whole pairs", "truncate", False),
    ("the schedule's own magnitude", "attention_factor", None),
    ("cos and sin without a magnitude", "attention_factor", 1.0),
    ("rotation without the divisors", "divisors", ()),
    *((f"the {layout} layout of the axes", "layout", layout) for layout in LAYOUTS),
)


def rescheduled(rope: Rope, schedule: str = "default", **fields: Any) -> Rope:
    """The same channels, pairing and casts under another frequency schedule."""
    plain = {name: getattr(Rope(), name) for name in SCHEDULES[rope.schedule]}
    return replace(rope, schedule=schedule, **plain | fields)


def rope_alternatives(call: Call) -> Iterator[Alternative]:
    yield from changed(call, "rope", _ROPE_CHANGES)
    rope, positions = call.inputs["rope"], call.inputs["positions"]
    if rope.schedule != "default":
        yield Alternative("the default schedule", call.having(rope=rescheduled(rope)))
        for schedule in ("linear", "ntk_alpha"):
            other = rescheduled(rope, schedule, factor=rope.factor)
            yield Alternative(f"the {schedule} schedule", call.having(rope=other))
    for text, fields in _other_readings(rope, call.inputs["x"].shape[-1]):
        if (other := replace(rope, **fields)) != rope:
            yield Alternative(text, call.having(rope=other))
    if rope.needs_length:
        for side, length in (("within", rope.context), ("past", rope.context + 1)):
            text = f"the rotation for a sequence {side} the original context"
            yield Alternative(text, call.having(sequence_length=length))
    if positions.ndim == 2:
        yield Alternative("the first axis for every pair", call.having(positions=positions[0]))
    for text, others in (
        ("positions that count from 1", np.minimum(positions + 1, MAX_POSITION)),
        ("each token's index as its position", np.arange(positions.shape[-1])),
    ):
        yield Alternative(text, call.having(positions=others))


def _other_readings(rope: Rope, head: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """What some runtimes take the same config to mean."""
    if rope.schedule == "yarn":
        yield "YaRN with the default betas, 32 and 1", {"beta_fast": 32, "beta_slow": 1}
    if rope.schedule in ("yarn", "llama3"):
        extended = round((rope.context or 0) * rope.factor)
        yield "a ramp placed by the extended context, not the original", {"context": extended}
    if rope.schedule == "proportional":
        yield "proportional RoPE without its factor", {"factor": 1}
    if rope.schedule == "ntk":
        yield "fixed NTK scaling, without mixed_b", {"mixed_b": 1}
    if rope.width:
        base = rope.base ** (rope.width / head)
        yield "partial rotation at the frequencies of the whole head", {"base": base}
