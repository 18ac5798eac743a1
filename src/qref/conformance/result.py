"""What came of running one case."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from qref.conformance.case import Case, Index, Mistake, Outputs
from qref.conformance.judge import Verdict


class Pattern(NamedTuple):
    """A regularity among the wrong elements: a stable name, and a sentence."""

    name: str
    text: str


class Value(NamedTuple):
    number: str
    bits: str


class Difference(NamedTuple):
    """The first wrong element of the first wrong output, and how many there are."""

    output: int
    at: Index
    expected: Value
    actual: Value
    wrong: int
    size: int


@dataclass(frozen=True)
class Result:
    """A failure has a `difference` if values are wrong, and otherwise a `problem`.

    `problem` is one word for the kind of trouble, and `message` tells it in full. An unsupported
    case has only the message.
    """

    case: Case
    verdict: Verdict
    problem: str = ""
    message: str = ""
    difference: Difference | None = None
    mistake: Mistake | None = None
    convention: str = ""  # another legitimate one, which gives the output
    patterns: tuple[Pattern, ...] = ()
    actual: Outputs = field(default=(), repr=False, compare=False)  # for a reproducer, if kept

    @property
    def passes(self) -> bool:
        return self.verdict in (Verdict.EXACT, Verdict.WITHIN_BOUND)

    @property
    def summary(self) -> str:
        """Why it failed or was declined, in a line."""
        if self.mistake:
            return f"known mistake {self.mistake.name}"
        if self.convention:
            return f"this is {self.convention}"
        if self.difference:
            return f"wrong values{f' ({self.patterns[0].name})' if self.patterns else ''}"
        return self.message

    def to_json(self) -> dict[str, Any]:
        details = {
            "problem": self.problem,
            "message": self.message,
            "difference": self.difference and _difference_json(self.difference),
            "mistake": self.mistake and self.mistake.name,
            "convention": self.convention,
            "patterns": [pattern._asdict() for pattern in self.patterns],
        }
        given = {key: value for key, value in details.items() if value}
        return {"id": self.case.id, "verdict": self.verdict.value, **given}


def _difference_json(difference: Difference) -> dict[str, Any]:
    return difference._asdict() | {
        "at": list(difference.at),
        "expected": difference.expected._asdict(),
        "actual": difference.actual._asdict(),
    }
