"""A runtime's list of the cases that it is known to fail. It is strict in both directions."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from qref.conformance.catalogue import all_cases, select_cases
from qref.conformance.diagnosis.findings import Finding
from qref.conformance.ids import Ids
from qref.errors import QrefError
from qref.formats import all_formats, find_format
from qref.wording import printable

FORMAT_VERSION = 1

_TITLE = "qref-known-failures"
_LARGEST_FILE = 16 * 2**20  # a line of 1 KiB for every case would fit


class Entry(NamedTuple):
    line: int
    pattern: str
    reason: str


@dataclass(frozen=True)
class KnownFailures:
    """`listed` has the first entry that matches each id. `idle` entries match no case at all."""

    file: str
    listed: Mapping[str, Entry]
    idle: tuple[Entry, ...]


def read_known_failures(path: Path, ids: Iterable[str] = ()) -> KnownFailures:
    """Entries are held against the whole suite and `ids`, so that a run may take any part of it."""
    tree = _every_id(ids)
    listed: dict[str, Entry] = {}
    idle, seen = [], set()
    for entry in _entries(path):
        if entry.pattern in seen:
            continue
        seen.add(entry.pattern)
        matched = tree.matching(entry.pattern) or _of_an_unlisted_format(entry.pattern)
        if not matched:
            idle.append(entry)
        for id in matched:
            listed.setdefault(id, entry)
    return KnownFailures(str(path), listed, tuple(idle))


def _every_id(ids: Iterable[str]) -> Ids:
    return Ids((*(case.id for case in all_cases()), *ids))


def _of_an_unlisted_format(pattern: str) -> list[str]:
    """A format has cases when it is named in full, even if the suite alone does not run them."""
    parts = pattern.split("/")
    with suppress(QrefError):
        if len(parts) > 1 and find_format(parts[1]) not in all_formats():
            return [case.id for case in select_cases(pattern)]
    return []


def _text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise QrefError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise QrefError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    if len(text) > _LARGEST_FILE:
        raise QrefError(f"{path} is past the limit of 16 MiB")
    return text


def _entries(path: Path) -> list[Entry]:
    numbered = enumerate(map(str.split, _text(path).split("\n")), 1)
    lines = [(number, words) for number, words in numbered if words and words[0][0] != "#"]
    title = lines[0][1] if lines else []
    if len(title) != 2 or title[0] != _TITLE:
        raise QrefError(f"{path} must start with the line '{_TITLE} {FORMAT_VERSION}', in UTF-8")
    if title[1] != str(FORMAT_VERSION):
        raise QrefError(
            f"{path} has version {title[1]}, and this release reads version {FORMAT_VERSION}"
        )
    entries = []
    for number, (pattern, *words) in lines[1:]:
        if not (reason := " ".join(words).lstrip("# ")):
            raise QrefError(f"{path}:{number}: {pattern} needs a reason after it")
        entries.append(Entry(number, pattern, reason))
    return entries


def first_list(findings: Sequence[Finding], ids: Iterable[str] = ()) -> str:
    """A file's text that lists just these failures, each under the shortest start that does."""
    tree = _every_id(ids)
    lines = [f"{_TITLE} {FORMAT_VERSION}", "# A pattern, and then why every case of it fails."]
    for finding in findings:
        reasons = _reasons(finding, tree)
        width = max(map(len, reasons))
        lines += ["", *(f"{pattern:{width}}  {reason}" for pattern, reason in reasons.items())]
    return "\n".join(lines) + "\n"


def _reasons(finding: Finding, tree: Ids) -> dict[str, str]:
    """Patterns that between them match just the finding's cases, each with a reason."""
    failed = {failure.case.id for failure in finding.failures}

    @cache
    def all_fail(start: str) -> bool:
        return failed.issuperset(tree.matching(start))

    reasons: dict[str, str] = {}
    for failure in finding.failures:
        case = failure.case
        pattern = next(filter(all_fail, (case.group, f"{case.group}/{case.variant}", case.id)))
        reasons.setdefault(pattern, printable(failure.message or finding.lead.summary))
    return reasons
