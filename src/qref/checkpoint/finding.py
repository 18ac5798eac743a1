"""How `inspect` and `diff` report: their findings, and their progress."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

# Given the total amount of work, a context in which `advance(label, amount)` reports on it.
Progress = Callable[[int], AbstractContextManager[Callable[[str, int], None]]]


def no_progress(total: int) -> AbstractContextManager[Callable[[str, int], None]]:
    return nullcontext(lambda label, amount: None)


@dataclass(frozen=True)
class Finding:
    """An error makes the model wrong. Anything else is a note: the file is sound, but may surprise.

    tensors: those that it is about, each with the place in it if that is not all of it.
    """

    name: str
    message: str
    consequence: str
    tensors: tuple[str, ...] = ()
    is_error: bool = True


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for all the tensors of which the same is said. Errors come first."""
    groups: dict[Finding, list[str]] = {}
    for finding in findings:
        groups.setdefault(replace(finding, tensors=()), []).extend(finding.tensors)
    joined = (replace(key, tensors=tuple(dict.fromkeys(names))) for key, names in groups.items())
    return sorted(joined, key=lambda finding: not finding.is_error)
