"""Finding cases and mistakes. A module in `cases/` or `mistakes/` registers itself."""

import difflib
import importlib
import pkgutil
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from types import ModuleType

from qref.conformance.case import Case, Mistake
from qref.errors import QrefError
from qref.formats import find_format


def _families(package: str) -> Iterator[ModuleType]:
    for module in pkgutil.iter_modules([str(Path(__file__).with_name(package))]):
        yield importlib.import_module(f"{__package__}.{package}.{module.name}")


@cache
def all_cases() -> tuple[Case, ...]:
    """What each family's `cases()` yields. No input is built yet."""
    return tuple(case for family in _families("cases") for case in family.cases())


@cache
def all_mistakes() -> tuple[Mistake, ...]:
    """Each family's `MISTAKES`."""
    return tuple(mistake for family in _families("mistakes") for mistake in family.MISTAKES)


def select_cases(*patterns: str, large: bool = True) -> list[Case]:
    """The cases whose id starts with any pattern, part by part; every case if there is none.

    A part may hold shell wildcards, as in "dequantize/iq*/float16" or "*/q4_k".
    """
    cases = list(all_cases())
    if patterns:
        chosen = {case.id for pattern in patterns for case in _matching(pattern, cases)}
        cases = [case for case in cases if case.id in chosen]
    cases = [case for case in cases if large or not case.large]
    if not cases:
        raise QrefError(f"only large cases match {' '.join(patterns)}, and those are left out")
    return cases


def _matching(pattern: str, cases: Sequence[Case]) -> list[Case]:
    if not isinstance(pattern, str):
        raise QrefError(f"a pattern is a string such as 'dequantize/q4_k', not {pattern!r}")
    parts = pattern.lower().strip("/").split("/")
    parts[:2] = map(_full_name, parts[:2])  # further on, "int8" is an arithmetic and not a format
    matching = [
        case
        for case in cases
        if len(parts) <= 4 and all(map(fnmatchcase, case.id.split("/"), parts))
    ]
    if not matching:
        raise QrefError(f"no case matches {pattern!r}: {_hint(parts, cases)}")
    return matching


def _full_name(part: str) -> str:
    """Ids spell a format in full, as "ggml.mxfp4", but a pattern need not."""
    try:
        return find_format(part).name
    except QrefError:
        return part


def _hint(parts: Sequence[str], cases: Sequence[Case]) -> str:
    ids = [case.id.split("/") for case in cases]
    prefixes = list(dict.fromkeys("/".join(id[:depth]) for id in ids for depth in range(1, 5)))
    wanted = "/".join(parts)
    nearest = [prefix for prefix in prefixes if prefix.endswith(f"/{wanted}")]
    # A family, such as gptq, or one word of its names, such as nf4.
    for subject in (f"{parts[-1]}-*", f"*-{parts[-1]}*") if len(parts) == 2 else ():
        if any(all(map(fnmatchcase, id, (parts[0], subject))) for id in ids):
            nearest.append(f"{parts[0]}/{subject}")
    nearest = nearest or difflib.get_close_matches(wanted, prefixes, n=1)
    return f"did you mean {nearest[0]}?" if nearest else "`qref list cases` shows them all"
