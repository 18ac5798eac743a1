"""The kinds of thing that `qref explain NAME` can tell of, and what a name stands for."""

import difflib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from qref.errors import QrefError

_LONGEST_NAME = 200


class Explanation(NamedTuple):
    """The same thing for people and for programs."""

    text: str
    facts: dict[str, Any]


class Topic(NamedTuple):
    """A kind of thing. `explain` takes a name in lower case, and gives None for one it lacks.

    `names` are those to suggest. `explain` may know others too.
    """

    kind: str
    names: Callable[[], Iterable[str]]
    explain: Callable[[str], Explanation | None]


def look_up(name: str, topics: Sequence[Topic]) -> tuple[Topic, Explanation]:
    """The first topic that has the name explains it."""
    wanted = name.strip().lower()
    if len(wanted) > _LONGEST_NAME:
        raise QrefError(f"a name has at most {_LONGEST_NAME} characters, not {len(wanted)}")
    for topic in topics:
        if explanation := topic.explain(wanted):
            return topic, explanation
    known = [each for topic in topics for each in topic.names()]
    containing = [each for each in known if wanted and wanted in each]
    nearest = difflib.get_close_matches(wanted, known, n=1, cutoff=0.8) or containing[:3]
    nearest = nearest or difflib.get_close_matches(wanted, known, n=1)
    hint = f"did you mean {' or '.join(nearest)}?" if nearest else "`qref list` has names"
    raise QrefError(f"nothing is called {name!r}: {hint}")
