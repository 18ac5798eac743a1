"""Finding a format by name or by ggml type id. Declaring one in this package registers it."""

import difflib
import importlib
import pkgutil
from collections import Counter
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from qref.errors import QrefError, UnsupportedError
from qref.formats.caches import CACHE_FORMATS, companded_cache
from qref.formats.declaration import Format, PlainFormat, RowFormat
from qref.formats.layers import LayerFormat
from qref.formats.options import parsed
from qref.numerics.dtypes import DType

_Named = TypeVar("_Named")

_LONGEST_NAME = 1024  # EXL2 with the most runs that it may have comes close

# Ids that ggml once used and has since withdrawn.
_RETIRED_GGML_TYPES = {
    4: "Q4_2",
    5: "Q4_3",
    31: "Q4_0_4_4",
    32: "Q4_0_4_8",
    33: "Q4_0_8_8",
    36: "IQ4_NL_4_4",
    37: "IQ4_NL_4_8",
    38: "IQ4_NL_8_8",
}


class UnknownFormatError(QrefError):
    """The name is of no format and no family, so it may well be of something else."""


@cache
def all_formats() -> tuple[Format, ...]:
    """The formats of weights: ggml's in the order of their ids, then each family's `LISTED`."""
    return (*row_formats(), *layer_formats())


@cache
def row_formats() -> tuple[RowFormat, ...]:
    """Each that a module of this package declares, in the order of their ggml ids."""
    values = (value for module in _modules() for value in vars(module).values())
    declared = {value for value in values if isinstance(value, RowFormat)}
    return tuple(sorted(declared, key=lambda format: format.ggml_type))


@cache
def layer_formats() -> tuple[LayerFormat, ...]:
    """Those that have cases. Any other choice of a family's options can be named as well."""
    listed = (format for module in _modules() for format in getattr(module, "LISTED", ()))
    return tuple(dict.fromkeys(listed))


def _modules() -> list[ModuleType]:
    modules = pkgutil.walk_packages([str(Path(__file__).parent)], f"{__package__}.")
    return [importlib.import_module(module.name) for module in modules]


def find_format(name: str | Format) -> Format:
    """The format called `name`, in any letter case, with or without its producer's prefix."""
    if isinstance(name, Format):
        return name
    if not isinstance(name, str):
        raise QrefError(f"a format is a name such as 'q4_k', not {type(name).__name__}")
    if len(name) > _LONGEST_NAME:
        raise QrefError(
            f"a format's name of {len(name)} characters is past the limit of {_LONGEST_NAME}"
        )
    formats, wanted = _formats_by_name(), name.lower()
    if wanted in formats:
        return formats[wanted]
    if wanted == "kv.exl2_q6":
        raise QrefError("ExLlamaV2's Q6 cache is keys in kv.exl2_q8 and values in kv.exl2_q4")
    if wanted.startswith("kv.exl3_q") and "_a" in wanted:
        return companded_cache(wanted)
    first, *words = wanted.split("-")
    if family := _families_by_name().get(first):
        return family(**parsed(family, words))
    raise UnknownFormatError(f"unknown format {name!r}: {_hint(wanted)}")


def _hint(wanted: str) -> str:
    listed = [format.name for format in layer_formats()]
    nearest = [each for each in listed if wanted in each.split("-")]  # as "nf4" is in "bnb-nf4"
    nearest = nearest or difflib.get_close_matches(wanted, [*_formats_by_name(), *listed], n=1)
    return f"did you mean {nearest[0]}?" if nearest else "`qref list` shows them all"


def find_row_format(name: str | Format) -> RowFormat:
    """`find_format`, for work that only rows of blocks can serve."""
    format = find_format(name)
    if not isinstance(format, RowFormat):
        raise UnsupportedError(f"{format} is not stored as rows of blocks")
    return format


def find_ggml_type(type_id: int) -> RowFormat:
    """The format that a GGUF tensor's type id stands for."""
    for format in row_formats():
        if format.ggml_type == type_id:
            return format
    if type_id in _RETIRED_GGML_TYPES:
        raise QrefError(f"ggml type {type_id} ({_RETIRED_GGML_TYPES[type_id]}) is retired")
    raise QrefError(f"unknown ggml type {type_id}")


def plain_format_of(dtype: DType) -> PlainFormat | None:
    """The format in which an array of `dtype` is stored as it is, if there is one."""
    plain = (format for format in row_formats() if isinstance(format, PlainFormat))
    return next((format for format in plain if format.dtype == dtype), None)


@cache
def _formats_by_name() -> dict[str, Format]:
    formats: dict[str, Format] = _with_bare_names({format.name: format for format in row_formats()})
    formats |= {format.name: format for format in CACHE_FORMATS}
    # A bare name that is ggml's stays ggml's, even if another producer's format comes to share it.
    of_ggml = (format for format in row_formats() if format.name.startswith("ggml."))
    return formats | {format.name.removeprefix("ggml."): format for format in of_ggml}


@cache
def _families_by_name() -> dict[str, type[LayerFormat]]:
    families = _with_bare_names({format.family: type(format) for format in layer_formats()})
    return {name: family for name, family in families.items() if name not in _formats_by_name()}


def _with_bare_names(named: dict[str, _Named]) -> dict[str, _Named]:
    """Each also without its producer's prefix, where that is not ambiguous."""
    bare = {name: name.rpartition(".")[2] for name in named}
    counts = Counter(bare.values())
    return {bare[name]: value for name, value in named.items() if counts[bare[name]] == 1} | named
