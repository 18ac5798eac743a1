"""The regular expressions by which quantization settings pick out layers.

A config may have one for each layer, so a name is not tried against them all. Each pattern is filed
in a trie under some text that every match holds, and runs only on the names that hold that text.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from qref.errors import QrefError

# The most patterns, and characters of patterns, that are tried on one layer.
MOST_TRIED = 1024
_MOST_CHARACTERS = 2**18

# As in (.*)* or ([a-z]+)+, on which `re` takes time exponential in the length of a name.
_REPEATED_REPEAT = re.compile(r"\((\?:)?(\\?.|\[[^][]*\])[*+]\??\)[*+{]")
# Flags, comments and numbered escapes, after which characters need not stand for themselves.
_OPAQUE = re.compile(r"\(\?[^:!=<P]|\\[0-9xuUN]")
_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^]\\])*\]?|\{[0-9,]*\}|.", re.DOTALL)

# A trie's keys, besides single characters.
_ANY, _ENDING_HERE = "any", "ending here"
_Trie = dict[str, Any]


class LayerPatterns:
    """Patterns that match the start of a name, as `re.match` does."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns = list(patterns)
        self._trie: _Trie = {}
        for index, pattern in enumerate(self._patterns):
            node = self._trie
            for character in _required_text(pattern):
                node = node.setdefault(character, {})
            node.setdefault(_ENDING_HERE, []).append(index)

    def matching(self, name: str) -> Iterator[int]:
        """The numbers of the patterns that match, in order."""
        tried = sorted(self._candidates(name))
        if sum(len(self._patterns[index]) for index in tried) > _MOST_CHARACTERS:
            raise QrefError(f"the patterns that may name it exceed {_MOST_CHARACTERS} characters")
        return (index for index in tried if _compiled(self._patterns[index]).match(name))

    def _candidates(self, name: str) -> set[int]:
        found: set[int] = set()
        nodes = [self._trie]  # one for each text that has matched up to here, from any start
        for character in (*name, ""):
            for node in nodes:
                found.update(node.get(_ENDING_HERE, ())[: MOST_TRIED + 1])
                if max(len(found), len(nodes)) > MOST_TRIED:
                    raise QrefError(f"more than {MOST_TRIED} patterns in the settings may name it")
            nodes = [node[key] for node in nodes for key in (character, _ANY) if key in node]
            nodes.append(self._trie)
        return found


def _required_text(pattern: str) -> list[str]:
    """A run of characters and dots that every match holds. Of several, the one with most digits,
    because numbers tell layers apart best."""
    if _OPAQUE.search(pattern):
        return []
    runs: list[list[str]] = [[]]
    depth = 0
    for token in _TOKEN.findall(pattern):
        depth += (token == "(") - (token == ")")
        if depth:
            runs.append([])
        elif token == "|":
            return []
        elif token[0] in "*+?{":  # what is repeated may be absent
            runs[-1:] = runs[-1][:-1], []
        elif token[0] in "^$)[" or (token[0] == "\\" and token[-1].isalpha()):
            runs.append([])
        else:
            runs[-1].append(_ANY if token == "." else token[-1])
    return max(runs, key=lambda run: (sum(map(str.isdigit, run)), len(run)))


@lru_cache(2**16)  # far more than `re` keeps
def _compiled(pattern: str) -> re.Pattern[str]:
    if _REPEATED_REPEAT.search(pattern):
        cause = "repeats a repetition, and may never finish matching"
        raise QrefError(f"the pattern {pattern!r} {cause}")
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise QrefError(f"the pattern {pattern!r} is not valid: {str(error)!r}") from None
