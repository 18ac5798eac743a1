"""Finding cases and mistakes. A module in `cases/` or `mistakes/` registers itself.

There are thousands of cases, so a pattern imports only the families that it can match, and asks
them only for the formats that it names.
"""

import difflib
import importlib
import pkgutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, TypeAlias

from qref.conformance.case import Case, Mistake
from qref.conformance.ids import ID_PARTS, Ids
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
    """Which patterns a module of `cases/` can match, known without importing it."""

    operations: tuple[str, ...] = ("*",)
    # If its subjects are formats, their type. Its `cases` then takes those that are wanted.
    kind: type[Format] | None = None
    # The operations in which it has subjects besides those formats.
    any_subject: tuple[str, ...] = ()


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
_FORMAT_OPERATIONS = {name for each in _SCOPES.values() if each.kind for name in each.operations}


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
    format = _format(case.subject) if case.operation.name in _FORMAT_OPERATIONS else None
    return format is None or format in (*all_formats(), *CACHE_FORMATS)


def mistakes_for(case: Case) -> list[Mistake]:
    """Those that apply to `case`."""
    cases = [replace(case, subject=subject) for subject in kin_of(case.subject)]
    return [mistake for mistake in all_mistakes() if any(map(mistake.applies_to, cases))]


def kin_of(subject: str) -> set[str]:
    """The subjects whose mistakes apply to `subject`.

    Mistakes name listed formats only. Any other format has those of the listed ones that differ
    from it in sizes alone.
    """
    format = _format(subject)
    if isinstance(format, LayerFormat) and format not in layer_formats():
        return {each.name for each in layer_formats() if _conventions(each) == _conventions(format)}
    return {subject}


def _conventions(format: LayerFormat) -> list[object]:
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
    groups = dict.fromkeys((*parts, "*")[:2] for parts in parted)
    candidates = list(_candidates(list(groups)))
    tree, chosen = Ids(case.id for case in candidates), set()
    for pattern, parts in zip(patterns, parted, strict=True):
        if not (found := tree.matching("/".join(parts))):
            raise QrefError(f"no case matches {pattern!r}: {_hint(parts, candidates)}")
        chosen.update(found)
    return [case for case in candidates if case.id in chosen]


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
            if subjects:
                yield from _cases_of(family)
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
    """What was probably meant by a pattern that matches nothing."""
    if len(parts) > 1 and (fault := _fault_in_options(parts[1])):
        return fault
    ids, wanted = [case.id for case in (*all_cases(), *candidates)], "/".join(parts)
    starts = dict.fromkeys(id.rsplit("/", cut)[0] for id in ids for cut in range(ID_PARTS)[::-1])
    nearest = [start for start in starts if start.endswith(f"/{wanted}")]
    if len(parts) == 2:  # the subject may be a family, such as gptq, or a word of its names: nf4
        tree, (operation, word) = Ids(ids), parts
        nearest += filter(tree.matching, (f"{operation}/{word}-*", f"{operation}/*-{word}*"))
    as_short = [start for start in starts if start.count("/") < max(len(parts), 2)]
    nearest = nearest or difflib.get_close_matches(wanted, as_short, n=1)
    return f"did you mean {nearest[0]}?" if nearest else "`qref list cases` shows them all"
