"""Dividing cases among the shards of a run and among worker processes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from qref.conformance.case import Case
from qref.conformance.catalogue import select_cases
from qref.errors import QrefError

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
