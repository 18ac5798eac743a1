"""Finding cases and mistakes. A module in `cases/` or `mistakes/` registers itself.

There are thousands of cases, so a pattern imports only the families that it can match, and asks
them only for the formats that it names.
"""

import difflib
import importlib
import pkgutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, TypeAlias

from qref.conformance.case import Case, Mistake
from qref.errors import QrefError
from qref.formats import (
    CACHE_FORMATS,
    CacheFormat,
    Format,
    LayerFormat,
    RowFormat,
    all_formats,
    find_format,
    layer_formats,
)
from qref.formats.options import options_of

_Parts: TypeAlias = tuple[str, ...]  # of a pattern: operation, subject, variant, name


class _Scope(NamedTuple):
    """What a family has cases of. With a `kind`, its `cases` takes formats of that kind."""

    operations: tuple[str, ...] = ("*",)
    kind: type[Format] | None = None
    any_subject: tuple[str, ...] = ()  # operations in which it has other subjects as well


# A family that is not named here is searched for every pattern.
_SCOPES = {
    "activation": _Scope(("glu", "softcap", "scale")),
    "attention": _Scope(("attention",)),
    "cache_attention": _Scope(("attention",)),
    "caches": _Scope(("quantize", "dequantize"), CacheFormat, any_subject=("quantize",)),
    "decoding": _Scope(("dequantize", "gather"), RowFormat),
    "experts": _Scope(("experts",), RowFormat),
    "layers": _Scope(("dequantize", "gather", "matmul", "experts"), LayerFormat),
    "matmul": _Scope(("matmul",), RowFormat),
    "norm": _Scope(("norm", "add_norm")),
    "quantize": _Scope(("quantize",)),
    "quantize_layers": _Scope(("quantize",), LayerFormat),
    "rope": _Scope(("rope",)),
    "routing": _Scope(("route",)),
}
_OF_FORMATS = {name for scope in _SCOPES.values() if scope.kind for name in scope.operations}


@cache
def _family_names(package: str) -> list[str]:
    return [each.name for each in pkgutil.iter_modules([str(Path(__file__).with_name(package))])]


def _family(package: str, name: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{package}.{name}")


@cache
def _cases_of(family: str, formats: tuple[Format, ...] | None = None) -> tuple[Case, ...]:
    cases = _family("cases", family).cases
    return tuple(cases() if formats is None else cases(formats))


@cache
def all_cases() -> tuple[Case, ...]:
    """What each family's `cases()` yields. No input is built yet."""
    return tuple(case for family in _family_names("cases") for case in _cases_of(family))


@cache
def all_mistakes() -> tuple[Mistake, ...]:
    """Each family's `MISTAKES`."""
    families = (_family("mistakes", name) for name in _family_names("mistakes"))
    return tuple(mistake for family in families for mistake in family.MISTAKES)


def is_listed(case: Case) -> bool:
    """Whether it is among `all_cases`, and not made for a format that a pattern named."""
    format = _format(case.subject) if case.operation.name in _OF_FORMATS else None
    return format is None or format in (*all_formats(), *CACHE_FORMATS)


def mistakes_for(case: Case) -> list[Mistake]:
    """Those that apply to `case`."""
    cases = [replace(case, subject=subject) for subject in kin_of(case.subject)]
    return [mistake for mistake in all_mistakes() if any(map(mistake.applies_to, cases))]


def kin_of(subject: str) -> set[str]:
    """The subject itself, but a format that is not listed has the mistakes of its listed kin."""
    format = _format(subject)
    if isinstance(format, LayerFormat) and format not in layer_formats():
        return {each.name for each in layer_formats() if _kind(each) == _kind(format)}
    return {subject}


def _kind(format: LayerFormat) -> list[object]:
    """Its family and conventions, but not its sizes."""
    names = (name for name, option in options_of(format).items() if option.is_convention)
    return [format.family, *(getattr(format, name) for name in names)]


def select_cases(*patterns: str, large: bool = True) -> list[Case]:
    """The cases whose id starts with any pattern, part by part; every case if there is none.

    A part may hold shell wildcards, as in "dequantize/iq*/float16" or "*/q4_k". Any format that
    is named in full has cases, whether or not it is among those that `qref list` shows.
    """
    cases = _matching(patterns) if patterns else all_cases()
    chosen = [case for case in cases if large or not case.large]
    if not chosen:
        raise QrefError(f"only large cases match {' '.join(patterns)}, and those are left out")
    return chosen


def _matching(patterns: Sequence[str]) -> list[Case]:
    parted = [_parts_of(pattern) for pattern in patterns]
    candidates = list(_candidates(list(dict.fromkeys((*parts, "*")[:2] for parts in parted))))
    groups = defaultdict(list)
    for case in candidates:
        groups[case.operation.name, case.subject].append(case)

    chosen = set()
    for pattern, parts in zip(patterns, parted, strict=True):
        names = [parts[:2]] if parts[:2] in groups else [n for n in groups if _fits(n, parts)]
        among = (case for name in names for case in groups[name[0], name[1]])
        found = {case.id for case in among if _fits((case.variant, case.name), parts[2:])}
        if not found or len(parts) > 4:
            raise QrefError(f"no case matches {pattern!r}: {_hint(parts, candidates)}")
        chosen |= found
    return [case for case in candidates if case.id in chosen]


def _fits(names: Sequence[str], parts: _Parts) -> bool:
    return all(map(fnmatchcase, names, parts))


def _parts_of(pattern: str) -> _Parts:
    if not isinstance(pattern, str):
        raise QrefError(f"a pattern is a string such as 'dequantize/q4_k', not {pattern!r}")
    parts = pattern.lower().strip("/").split("/")
    # Ids spell a format in full, as "ggml.mxfp4", but a pattern need not. Further on than the
    # subject, "int8" is an arithmetic and not a format.
    parts[:2] = (found.name if (found := _format(part)) else part for part in parts[:2])
    return tuple(parts)


@cache
def _format(name: str) -> Format | None:
    try:
        return find_format(name)
    except QrefError:
        return None


def _candidates(groups: Sequence[_Parts]) -> Iterator[Case]:
    """Every case of these (operation, subject) patterns, and few others."""
    named = filter(None, (_format(subject) for _, subject in groups))
    formats = dict.fromkeys((*all_formats(), *CACHE_FORMATS, *named))
    for family in _family_names("cases"):
        scope = _SCOPES.get(family, _Scope())
        subjects = _subjects(groups, scope.operations)
        if scope.kind is None:
            yield from _cases_of(family) if subjects else ()
            continue
        own = (format for format in formats if isinstance(format, scope.kind))
        wanted = tuple(each for each in own if any(fnmatchcase(each.name, s) for s in subjects))
        if wanted or _subjects(groups, scope.any_subject):
            yield from _cases_of(family, wanted)


def _subjects(groups: Sequence[_Parts], operations: Sequence[str]) -> set[str]:
    """The subject patterns that go with any of `operations`."""
    return {
        subject
        for pattern, subject in groups
        if any(name == "*" or fnmatchcase(name, pattern) for name in operations)
    }


def _fault_in_options(subject: str) -> str:
    """What is wrong with a name such as "gptq-9bit", whose family exists."""
    family, _, options = subject.partition("-")
    if options and "*" not in options and any(each.family == family for each in layer_formats()):
        try:
            find_format(subject)
        except QrefError as error:
            return str(error)
    return ""


def _hint(parts: _Parts, candidates: Sequence[Case]) -> str:
    if len(parts) > 1 and (fault := _fault_in_options(parts[1])):
        return fault
    ids = [case.id.split("/") for case in (*all_cases(), *candidates)]
    prefixes = list(dict.fromkeys("/".join(id[:depth]) for id in ids for depth in range(1, 5)))
    wanted = "/".join(parts)
    nearest = [prefix for prefix in prefixes if prefix.endswith(f"/{wanted}")]
    # A family, such as gptq, or one word of its names, such as nf4.
    for subject in (f"{parts[-1]}-*", f"*-{parts[-1]}*") if len(parts) == 2 else ():
        if any(_fits(id, (parts[0], subject)) for id in ids):
            nearest.append(f"{parts[0]}/{subject}")
    alike = [prefix for prefix in prefixes if prefix.count("/") < max(len(parts), 2)]
    nearest = nearest or difflib.get_close_matches(wanted, alike, n=1)
    return f"did you mean {nearest[0]}?" if nearest else "`qref list cases` shows them all"
