"""A runtime's list of the cases that it is known to fail. It is strict in both directions."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from qref.conformance.catalogue import all_cases, select_cases
from qref.conformance.findings import Finding
from qref.conformance.selection import Ids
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
        if entry.pattern not in seen:
            seen.add(entry.pattern)
            matched = tree.matching(entry.pattern) or _of_an_unlisted_format(entry.pattern)
            listed |= {id: entry for id in matched if id not in listed}
            idle += [] if matched else [entry]
    return KnownFailures(str(path), listed, tuple(idle))


def _every_id(ids: Iterable[str]) -> Ids:
    return Ids((*(case.id for case in all_cases()), *ids))


def _of_an_unlisted_format(pattern: str) -> list[str]:
    """A format has cases when it is named in full, even if the suite alone does not run them."""
    with suppress(QrefError):
        _, subject, *_ = *pattern.split("/"), ""
        if find_format(subject) not in all_formats():
            return [case.id for case in select_cases(pattern)]
    return []


def _entries(path: Path) -> list[Entry]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise QrefError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise QrefError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    if len(text) > _LARGEST_FILE:
        raise QrefError(f"{path} is past the limit of 16 MiB")

    lines = ((number, line.split()) for number, line in enumerate(text.split("\n"), 1))
    told = [(number, words) for number, words in lines if words and not words[0].startswith("#")]
    title = told[0][1] if told else []
    if len(title) != 2 or title[0] != _TITLE:
        raise QrefError(f"{path} must start with the line '{_TITLE} {FORMAT_VERSION}', in UTF-8")
    if title[1] != str(FORMAT_VERSION):
        raise QrefError(
            f"{path} has version {title[1]}, and this release reads version {FORMAT_VERSION}"
        )
    entries = [Entry(n, pattern, " ".join(words).lstrip("# ")) for n, (pattern, *words) in told[1:]]
    for entry in entries:
        if not entry.reason:
            raise QrefError(f"{path}:{entry.line}: {entry.pattern} needs a reason after it")
    return entries


def first_list(findings: Sequence[Finding], ids: Iterable[str] = ()) -> str:
    """A file's text that lists just these failures, each under the shortest start that does."""
    tree = _every_id(ids)
    lines = [f"{_TITLE} {FORMAT_VERSION}", "# A pattern, and then why every case of it fails."]
    for finding in findings:
        failed = {failure.case.id: failure for failure in finding.failures}
        starts = {id: [id.rsplit("/", cut)[0] for cut in (2, 1, 0)] for id in failed}
        distinct = {start for each in starts.values() for start in each}
        whole = {start for start in distinct if all(id in failed for id in tree.matching(start))}
        reasons: dict[str, str] = {}
        for id, failure in failed.items():
            pattern = next(start for start in starts[id] if start in whole)
            reasons.setdefault(pattern, printable(failure.message or finding.lead.summary))
        width = max(map(len, reasons))
        lines += ["", *(f"{pattern:{width}}  {reason}" for pattern, reason in reasons.items())]
    return "\n".join(lines) + "\n"
