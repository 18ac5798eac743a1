"""Choosing among cases by their ids: patterns, shards, and batches for workers."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from qref.conformance.case import Case
from qref.conformance.catalogue import select_cases
from qref.errors import QrefError
from qref.formats import find_format

Item = TypeVar("Item")


class Shard(NamedTuple):
    """One of `total` runs, numbered from 1, which between them take every case once."""

    number: int = 1
    total: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise QrefError(f"a shard is I/N with I from 1 to N, such as 2/4, not {text!r}")
        return cls(int(match[1]), int(match[2]))

    def of(self, items: Sequence[Item]) -> list[Item]:
        """Dealt out in turn, because neighbours cost about the same."""
        if self.number > len(items):
            raise QrefError(f"shard {self.number}/{self.total} of {len(items)} cases is empty")
        return list(items[self.number - 1 :: self.total])


class Ids:
    """Ids as a tree of their parts, so that thousands of patterns are matched quickly."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._below: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for id in ids:
            start = ""
            for part in id.split("/"):
                self._below[start][part] = None
                start += f"{part}/"

    def matching(self, pattern: str) -> list[str]:
        """The ids that start with `pattern`, by the rule of `select_cases`."""
        parts, starts = pattern.lower().strip("/").split("/"), [""]
        for depth, part in enumerate(parts + ["*"] * (4 - len(parts))):
            if depth == 1 and not any(part in self._below[start] for start in starts):
                with suppress(QrefError):
                    part = find_format(part).name
            starts = [f"{start}{name}/" for start in starts for name in self._named(start, part)]
        return [start.removesuffix("/") for start in starts]

    def _named(self, start: str, part: str) -> list[str]:
        names = self._below[start]
        return [part] if part in names else fnmatch.filter(names, part)


def by_group(cases: Iterable[Case]) -> list[list[Case]]:
    """The cases of each operation and subject."""
    groups = defaultdict(list)
    for case in cases:
        groups[case.group].append(case)
    return list(groups.values())


def cases_called(ids: Sequence[str]) -> list[Case]:
    """A `Case` holds closures, so a worker is sent its id and finds it again."""
    groups = dict.fromkeys(id.rsplit("/", 2)[0] for id in ids)
    found = {case.id: case for case in select_cases(*groups)}
    return [found[id] for id in ids]
