"""Matching patterns against case ids. Both are operation/subject/variant/name, or a start of it."""

import fnmatch
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from qref.errors import QrefError
from qref.formats import find_format

ID_PARTS = 4
_SUBJECT = 1  # its place among the parts


class Ids:
    """Ids as a tree of their parts, so that thousands of patterns are matched quickly."""

    def __init__(self, ids: Iterable[str]) -> None:
        # For each start of an id, such as "gather/q4_k/", the parts that may come next, in order.
        self._next_parts: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for id in ids:
            start = ""
            for part in id.split("/"):
                self._next_parts[start][part] = None
                start += f"{part}/"

    def matching(self, pattern: str) -> list[str]:
        """The ids that start with `pattern`, part by part. A part may hold shell wildcards."""
        parts, starts = pattern.lower().strip("/").split("/"), [""]
        for depth, part in enumerate(parts + ["*"] * (ID_PARTS - len(parts))):
            if depth == _SUBJECT and not any(part in self._next_parts[start] for start in starts):
                with suppress(QrefError):  # ids spell a format in full, but a pattern need not
                    part = find_format(part).name
            starts = [f"{start}{name}/" for start in starts for name in self._named(start, part)]
        return [start.removesuffix("/") for start in starts]

    def _named(self, start: str, part: str) -> list[str]:
        names = self._next_parts[start]
        return [part] if part in names else fnmatch.filter(names, part)
