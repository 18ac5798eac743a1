"""RoPE scalings, norms and routers in words, under the names that their cases have.

The steps are told from a convention's fields, and every number comes from the reference.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from qref.conformance import conventions
from qref.teach.explanation import Explanation, Topic, columns, section, wrapped
from qref.teach.lessons import Lesson, norm_lesson, rope_lesson, router_lesson
from qref.teach.mistakes import mistakes_of, mistakes_section


class _Family(NamedTuple):
    operation: str
    subjects: Mapping[str, Any]
    teach: Callable[[Any], Lesson]


def _topic(kind: str, noun: str, *families: _Family) -> Topic:
    """A subject is named by itself, as "yarn", or as a case id starts, as "rope/yarn"."""

    def names() -> list[str]:
        subjects = [(family.operation, name) for family in families for name in family.subjects]
        return [name for _, name in subjects] + ["/".join(pair) for pair in subjects]

    def explain(name: str) -> Explanation | None:
        operation, _, subject = name.replace("_", "-").rpartition("/")
        for family in families:
            if operation in ("", family.operation.replace("_", "-")) and subject in family.subjects:
                return _told(
                    noun, family.operation, subject, family.teach(family.subjects[subject])
                )
        return None

    return Topic(kind, names, explain)


def _told(noun: str, operation: str, subject: str, lesson: Lesson) -> Explanation:
    mistakes = mistakes_of(subject, [operation])
    sections = [
        f"{operation}/{subject}, a {noun}\n{wrapped(lesson.spelled)}",
        section("The idea", list(map(wrapped, lesson.idea))),
        section("The steps", [_numbered(lesson.steps)]),
        section("An example", [wrapped(lesson.example), columns(lesson.table)]),
        *mistakes_section(mistakes),
    ]
    header, *rows = lesson.table
    facts = {"name": f"{operation}/{subject}", "convention": lesson.spelled, "idea": lesson.idea}
    example = {"setting": lesson.example, "rows": [dict(zip(header, r, strict=True)) for r in rows]}
    rest = {"steps": lesson.steps, "example": example, "mistakes": [m.name for m in mistakes]}
    return Explanation("\n\n".join(sections), facts | rest)


def _numbered(steps: Sequence[str]) -> str:
    return "\n".join(f"{n:>3}. {wrapped(step, 5).lstrip()}" for n, step in enumerate(steps, 1))


ROPES = _topic("rope", "RoPE convention", _Family("rope", conventions.ROPES, rope_lesson))
NORMS = _topic(
    "norm",
    "norm",
    _Family("norm", conventions.NORMS, norm_lesson),
    _Family("add_norm", conventions.ADD_NORMS, lambda use: norm_lesson(use, adds=True)),
)
ROUTERS = _topic("router", "router", _Family("route", conventions.ROUTERS, router_lesson))
