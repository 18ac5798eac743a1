"""The idea, the steps and a small example of a `Rope`."""

from typing import Any

import numpy as np

from qref.config import Rope
from qref.config.frequencies import frequencies, magnitude
from qref.conformance.inputs.conventions import HEAD
from qref.ops.rope import rope
from qref.teach.explain.lesson import Lesson, applying
from qref.teach.text import written
from qref.teach.wavelengths import wavelengths
from qref.wording import listed

_ROPE = (
    "RoPE marks a query or key with its position by turning pairs of channels, each through "
    "position × its own frequency. The dot product of two turned vectors then depends only on how "
    "far apart they are. Fast pairs tell neighbours apart, and slow pairs carry long distances."
)

# Each schedule's idea, and what it does to the frequency f of pair i.
_SCHEDULES = {
    "default": ("", ""),
    "linear": (
        "Linear scaling slows every pair alike, so a long text spans the angles seen in training.",
        "Divide every f by {r.factor:g}.",
    ),
    "dynamic": (
        "Dynamic NTK raises the base once a text outgrows the trained context, so a token's angle "
        "depends on the length of the whole sequence.",
        "For a length L past {r.context}, use base × ({r.factor:g} × (L / {r.context} − 1) + 1)"
        "^(width / (width − 2)) as the base.",
    ),
    "ntk_alpha": (
        "NTK scaling raises the base, which slows the slow pairs most and spares the fastest.",
        "Use base × {r.factor:g}^(width / (width − 2)) as the base.",
    ),
    "ntk": (
        "This NTK scaling slows each pair more than the one before, and the last by the factor.",
        "Divide f by {r.factor:g}^(((2i + 2) / width)^{r.mixed_b:g}).",
    ),
    "llama3": (
        "Llama 3 slows only the pairs that made few turns within the trained context.",
        "Count the turns {r.context} × f / 2π. Keep f above {r.high_freq_factor:g} turns, divide "
        "it by {r.factor:g} below {r.low_freq_factor:g}, and between them blend by the turns.",
    ),
    "yarn": (
        "YaRN leaves alone the pairs that made many turns within the trained context, slows those "
        "that made few, and lengthens the vectors to keep attention as sharp as it was.",
        "Find the pairs that make {r.beta_fast:g} and {r.beta_slow:g} turns in {r.context} "
        "positions{truncated}. Keep f up to the first, divide it by {r.factor:g} from the second, "
        "and between them blend in step with i.",
    ),
    "longrope": (
        "LongRoPE has a searched divisor for every pair: one list for short texts, one for long.",
        "In a sequence longer than {r.context}, divide f by long_divisors[i].",
    ),
    "proportional": (
        "Only the fastest pairs turn, at the frequencies that they would have if all did.",
        "Divide f by {r.factor:g}, and set it to 0 from pair {r.turning_pairs} on.",
    ),
}
_PAIRINGS = {
    "half": "Pair i is channels i and i + width / 2.",
    "adjacent": "Pair i is channels 2i and 2i + 1.",
    "adjacent_to_half": "Pair i is channels 2i and 2i + 1, but is written to i and i + width / 2.",
}
_CASTS = {
    "once": "Work in float32, and round once to the tensor's type.",
    "tables": "Round cos and sin to the tensor's type first, and then the result.",
    "stepwise": "Round cos and sin, each product and their sum to the tensor's type.",
}
_POSITION = 100


def example_length(r: Rope) -> int:
    """Past the context, where the schedules that depend on the length begin to act."""
    return 4 * (r.context or _POSITION)


def rope_lesson(r: Rope, head: int = HEAD) -> Lesson:
    """`head` is how many channels turn, if `r` does not say."""
    idea = list(filter(None, [_ROPE, _SCHEDULES[r.schedule][0]]))
    return Lesson(repr(r), idea, _steps(r), *_example(r, r.width or head))


def _steps(r: Rope) -> list[str]:
    _, scaling = _SCHEDULES[r.schedule]
    scale, end = np.float32(magnitude(r, example_length(r))), "last" if r.trailing else "first"
    return applying(
        (r.width, f"A head's {end} {r.width} channels turn. That is the width."),
        (True, _PAIRINGS[r.pairing]),
        (True, f"Its frequency is f = base^(−2i / width), with a base of {r.base:.10g}."),
        (scaling, scaling.format(r=r, truncated=", rounding outwards" * r.truncate)),
        (r.divisors, f"{'Otherwise divide' if r.long_divisors else 'Divide'} f by divisors[i]."),
        (r.sections, f"A token has {len(r.sections)} positions, such as time, row and column. "
                     f"They share the pairs {list(r.sections)}, in the {r.layout} layout."),
        (True, f"The angle is {'−' * r.reverse}position × f, in float32."),
        (scale != 1, f"Multiply cos and sin by the magnitude, here {written(scale)}."),
        (True, "Turn the pair (a, b) into (a cos − b sin, b cos + a sin)."),
        (True, _CASTS[r.casts]),
    )  # fmt: skip


def _example(r: Rope, width: int) -> tuple[str, dict[str, Any]]:
    """Turn (1, 0) in some pairs, from the fastest to the slowest."""
    length, half = example_length(r), width // 2
    pairs = np.unique(np.linspace(0, half - 1, 9).astype(int))
    apart, together = np.stack([pairs, pairs + half]), np.stack([2 * pairs, 2 * pairs + 1])
    x = np.zeros((1, 1, width), np.float32)
    x[0, 0, (apart if r.pairing == "half" else together)[0]] = 1
    positions = _POSITION + np.arange(len(r.sections) or 1, dtype=np.int32)
    given = positions[:, None] if r.sections else positions
    turned = rope(x, given, r, sequence_length=length if r.needs_length else None)[0, 0]
    a, b = turned[together if r.pairing == "adjacent" else apart]
    own, plain = (frequencies(each, width, length)[pairs] for each in (r, Rope(base=r.base)))
    with np.errstate(all="ignore"):  # a pair that never turns is slowed infinitely
        slowed = [f"{each:.4g}" for each in plain / own]
    waves = [f"{each:.6g}" for each in np.take(wavelengths(r, width, length), pairs)]
    setting = (
        f"In float32 and with a width of {width}, (1, 0) turns into (a, b) at "
        f"position{'s' * bool(r.sections)} {listed(list(map(str, positions)))}"
        f"{f', in a sequence of {length}' * r.needs_length}. A wavelength is in positions."
    )
    table = {"pair": pairs, "f": own, "slowed by": slowed, "wavelength": waves, "a": a, "b": b}
    return setting, table
