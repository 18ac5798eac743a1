"""A known mistake by its name, and the section on mistakes that ends other explanations."""

from collections.abc import Sequence

from qref.conformance.case import Mistake
from qref.conformance.catalogue import all_mistakes
from qref.teach.explain.topic import Explanation, Topic
from qref.teach.mistakes import paragraphs_of
from qref.teach.text import labelled, section, wrapped
from qref.wording import listed

MOST_TOLD = 5


def mistakes_section(mistakes: Sequence[Mistake]) -> list[str]:
    """The first few in a sentence each, and the rest by name. Nothing if there is none."""
    told = [f"  {each.name}\n{wrapped(each.wrong, 4)}" for each in mistakes[:MOST_TOLD]]
    if rest := [each.name for each in mistakes[MOST_TOLD:]]:
        told.append(wrapped(f"Also {listed(rest, limit=12)}."))
    title = "How people get it wrong (`qref explain NAME` tells more of each)"
    return [section(title, ["\n".join(told)])] if told else []


def _explain(name: str) -> Explanation | None:
    for mistake in all_mistakes():
        if mistake.name.replace("_", "-") == name.replace("_", "-"):
            text = labelled(paragraphs_of(mistake, with_subjects=True))
            return Explanation(f"{mistake.name}, a known mistake\n\n{text}", mistake.to_json())
    return None


MISTAKES = Topic("mistake", lambda: (mistake.name for mistake in all_mistakes()), _explain)
