"""Finding a format by name or by ggml type id. Declaring one in this package registers it."""

import difflib
import importlib
import pkgutil
from functools import cache
from pathlib import Path

from qref.errors import QrefError
from qref.formats.declaration import Format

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


@cache
def all_formats() -> tuple[Format, ...]:
    """Every format, in the order of ggml's type ids."""
    modules = pkgutil.walk_packages([str(Path(__file__).parent)], f"{__package__}.")
    declared = {
        value
        for module in modules
        for value in vars(importlib.import_module(module.name)).values()
        if isinstance(value, Format)
    }
    return tuple(sorted(declared, key=lambda format: format.ggml_type))


def find_format(name: str | Format) -> Format:
    """The format called `name`, in any letter case, with or without its producer's prefix."""
    if isinstance(name, Format):
        return name
    if not isinstance(name, str):
        raise QrefError(f"a format is a name such as 'q4_k', not {type(name).__name__}")
    formats, wanted = _formats_by_name(), name.lower()
    if wanted not in formats:
        nearest = difflib.get_close_matches(wanted, formats, n=1)
        hint = f"did you mean {nearest[0]}?" if nearest else "`qref list` shows them all"
        raise QrefError(f"unknown format {name!r}: {hint}")
    return formats[wanted]


def find_ggml_type(type_id: int) -> Format:
    """The format that a GGUF tensor's type id stands for."""
    for format in all_formats():
        if format.ggml_type == type_id:
            return format
    if type_id in _RETIRED_GGML_TYPES:
        raise QrefError(f"ggml type {type_id} ({_RETIRED_GGML_TYPES[type_id]}) is retired")
    raise QrefError(f"unknown ggml type {type_id}")


@cache
def _formats_by_name() -> dict[str, Format]:
    bare_names = [format.name.rpartition(".")[2] for format in all_formats()]
    return {
        name: format
        for format, bare in zip(all_formats(), bare_names, strict=True)
        for name in (format.name, bare if bare_names.count(bare) == 1 else format.name)
    }
