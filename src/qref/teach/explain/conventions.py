"""RoPE scalings, norms and routers in words, under the names that their cases have."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from qref.conformance.inputs import conventions
from qref.teach.explain.lesson import Lesson
from qref.teach.explain.norm import norm_lesson
from qref.teach.explain.rope import rope_lesson
from qref.teach.explain.router import router_lesson
from qref.teach.explain.topic import Explanation, Topic
from qref.teach.mistakes import mistakes_of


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
                lesson = family.teach(family.subjects[subject])
                mistakes = mistakes_of(subject, [family.operation])
                return lesson.explanation(f"{family.operation}/{subject}", noun, mistakes)
        return None

    return Topic(kind, names, explain)


ROPES = _topic("rope", "RoPE convention", _Family("rope", conventions.ROPES, rope_lesson))
NORMS = _topic(
    "norm",
    "norm",
    _Family("norm", conventions.NORMS, norm_lesson),
    _Family("add_norm", conventions.ADD_NORMS, lambda use: norm_lesson(use, adds=True)),
)
ROUTERS = _topic("router", "router", _Family("route", conventions.ROUTERS, router_lesson))
