"""What is told of a `Rope`, a `Norm` or a `Router`, and how it is set out.

The steps are told from the convention's fields, and every number comes from the reference.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from qref.conformance.case import Mistake
from qref.teach.explain.mistakes import mistakes_section
from qref.teach.explain.topic import Explanation
from qref.teach.text import aligned, indented, section, wrapped, written


class Lesson(NamedTuple):
    """`convention` is as Python spells it. The example is a `setting`, and columns by heading."""

    convention: str
    idea: list[str]
    steps: list[str]
    setting: str
    columns: dict[str, Any]

    def explanation(self, name: str, noun: str, mistakes: Sequence[Mistake]) -> Explanation:
        headings = list(self.columns)
        rows = [
            [cell if isinstance(cell, str) else written(cell) for cell in row]
            for row in zip(*self.columns.values(), strict=True)
        ]
        steps = (f"{n:>3}. {wrapped(step, 5).lstrip()}" for n, step in enumerate(self.steps, 1))
        sections = [
            section(f"{name}, a {noun}", [wrapped(self.convention)]),
            section("The idea", list(map(wrapped, self.idea))),
            section("The steps", ["\n".join(steps)]),
            section("An example", [wrapped(self.setting), indented(aligned([headings, *rows]))]),
            *mistakes_section(mistakes),
        ]
        facts = {
            "name": name,
            "convention": self.convention,
            "idea": self.idea,
            "steps": self.steps,
            "example": {
                "setting": self.setting,
                "rows": [dict(zip(headings, row, strict=True)) for row in rows],
            },
            "mistakes": [mistake.name for mistake in mistakes],
        }
        return Explanation("\n\n".join(sections), facts)


def applying(*steps: tuple[object, str]) -> list[str]:
    """Of pairs (condition, step), the steps whose condition holds."""
    return [text for condition, text in steps if condition]
