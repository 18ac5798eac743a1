"""A RoPE's wavelengths as a picture. `python -m qref.teach.wavelengths DIR` draws the spec's.

The SVG is written out here, so that it stays small and the same from one machine to the next.
"""

import math
import sys
from collections.abc import Sequence
from html import escape
from pathlib import Path

from qref.config import Rope
from qref.config.frequencies import frequencies

WIDTH, CONTEXT, FACTOR = 128, 4096, 8

# Every schedule but the default, each stretching the same model by the same factor.
EXAMPLES = (
    Rope(schedule="linear", factor=FACTOR),
    Rope(schedule="ntk_alpha", factor=FACTOR),
    Rope(schedule="ntk", factor=FACTOR, mixed_b=0.625),
    Rope(schedule="dynamic", factor=FACTOR, context=CONTEXT),
    Rope(schedule="llama3", factor=FACTOR, context=CONTEXT),
    Rope(schedule="yarn", factor=FACTOR, context=CONTEXT),
    Rope(
        schedule="longrope",
        factor=FACTOR,
        context=CONTEXT,
        long_divisors=tuple(2 ** (pair // 16) for pair in range(WIDTH // 2)),
    ),
    Rope(schedule="proportional", factor=FACTOR, turning_pairs=16),
)

_FEWEST_DECADES, _MOST_LABELS = 7, 10  # of the wavelengths' axis
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 308, 28, 184
_PLAIN, _SCALED, _CONTEXT = "#888", "#0b62a4", "#c8571b"
_POWERS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def wavelengths(rope: Rope, width: int, length: int) -> list[float]:
    """The positions that each pair takes for a whole turn. One that never turns has infinity."""
    turns = frequencies(rope, width, length).tolist()
    return [2 * math.pi / each if each else math.inf for each in turns]


def picture(rope: Rope, width: int, length: int) -> str:
    """Its wavelengths beside those of the plain schedule."""
    pairs = width // 2
    plain, scaled = (wavelengths(each, width, length) for each in (Rope(base=rope.base), rope))
    longest = max(each for each in (*plain, *scaled, rope.context or 1) if each < math.inf)
    decades = max(math.ceil(math.log10(longest)), _FEWEST_DECADES)

    def x(pair: float) -> str:
        return f"{_LEFT + (_RIGHT - _LEFT) * pair / pairs:.1f}"

    def y(wavelength: float) -> str:
        return f"{_BOTTOM - (_BOTTOM - _TOP) * math.log10(wavelength) / decades:.1f}"

    def curve(values: Sequence[float], color: str, weight: int) -> str:
        points = " ".join(f"{x(i)},{y(each)}" for i, each in enumerate(values) if each < math.inf)
        return f'<polyline points="{points}" fill="none" stroke="{color}" stroke-width="{weight}"/>'

    def level(wavelength: float, style: str) -> str:
        return f'<path d="M{_LEFT} {y(wavelength)}H{_RIGHT}" {style}/>'

    shapes = ['<rect width="320" height="220" fill="#fff"/>']
    for power in range(0, decades + 1, math.ceil(decades / _MOST_LABELS)):
        name = f"10{str(power).translate(_POWERS)}"
        shapes += [
            level(10**power, 'stroke="#e4e4e4"'),
            _text(_LEFT - 4, y(10**power), name, "end"),
        ]
    shapes += [_text(x(i), _BOTTOM + 10, str(i)) for i in range(0, pairs + 1, max(pairs // 4, 1))]
    if rope.context:
        shapes += [
            level(rope.context, f'stroke="{_CONTEXT}" stroke-dasharray="4 3"'),
            _text(_LEFT + 4, y(2.2 * rope.context), "context", "start", _CONTEXT),
        ]
    if math.inf in scaled:
        still = scaled.index(math.inf)
        shapes += [_text(_RIGHT, _BOTTOM - 11, f"from {still} on, no turn", "end", _SCALED)]
    is_only_divided = rope.schedule == "default" and rope.divisors  # as Llama 3 is in GGUF
    shapes += [
        curve(plain, _PLAIN, 1),
        curve(scaled, _SCALED, 2),
        _text(_LEFT, 13, "divisors" if is_only_divided else rope.schedule, "start", _SCALED),
        _text(_RIGHT, 13, "default", "end", _PLAIN),
        _text(x(pairs / 2), 210, "pair"),
        f'<g transform="rotate(-90)">{_text(-(_TOP + _BOTTOM) // 2, 12, "wavelength")}</g>',
    ]
    start = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="320" height="220" viewBox="0 0 320 220" '
        'font-family="sans-serif" font-size="12">'
    )
    return "\n".join([start, *shapes, "</svg>\n"])


def _text(x: object, y: object, words: str, anchor: str = "middle", color: str = "#222") -> str:
    style = f'text-anchor="{anchor}" fill="{color}"'
    return f'<text x="{x}" y="{y}" dy="4" {style}>{escape(words)}</text>'


def pictures() -> dict[str, str]:
    """The spec's, by file name."""
    return {f"{rope.schedule}.svg": picture(rope, WIDTH, FACTOR * CONTEXT) for rope in EXAMPLES}


if __name__ == "__main__":
    for name, svg in pictures().items():
        Path(sys.argv[1], name).write_text(svg, "utf-8")
