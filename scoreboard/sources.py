"""Reading the folder: the settings, recorded results and causes of failure of each runtime."""

import ast
import json
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from qref.conformance.reports.known_failures import read_known_failures
from qref.errors import QrefError

FOLDER = Path(__file__).parent
FORMAT_VERSION = 1
KINDS = ("Bug", "Limit", "Convention")


class Cause(NamedTuple):
    """A reproducer, by its docstring."""

    file: str
    kind: str
    title: str
    text: str


@dataclass(frozen=True)
class Row:
    name: str
    settings: dict[str, Any]
    results: dict[str, Any]
    failures: dict[Cause, list[str]]  # the ids that each cause explains


def runtime_names(folder: Path = FOLDER) -> list[str]:
    return sorted(path.stem for path in folder.glob("runtimes/*.toml"))


def read_settings(name: str, folder: Path = FOLDER) -> dict[str, Any]:
    if name not in (names := runtime_names(folder)):
        raise QrefError(f"unknown runtime {name!r}: the choices are {', '.join(names)}")
    return tomllib.loads((folder / "runtimes" / f"{name}.toml").read_text("utf-8"))


def read_causes(folder: Path = FOLDER) -> dict[str, Cause]:
    causes = {}
    for path in sorted(folder.glob("reproducers/[!_]*.py")):
        docstring = ast.get_docstring(ast.parse(path.read_text("utf-8"))) or ""
        if not (
            parts := re.fullmatch(rf"({'|'.join(KINDS)}): (.+?)\n\n(.+)", docstring, re.DOTALL)
        ):
            raise QrefError(f"{path.name} needs a docstring of 'Bug: title' and then a paragraph")
        causes[path.name] = Cause(path.name, *(" ".join(part.split()) for part in parts.groups()))
    return causes


def listed_reasons(name: str, ids: list[str], folder: Path = FOLDER) -> dict[str, str]:
    """The reason that the runtime's known-failures file gives for each id that it lists."""
    path = folder / "known-failures" / f"{name}.txt"
    if not path.exists():
        return {}
    known = read_known_failures(path, ids)
    if known.idle:
        raise QrefError(
            f"{path.name}:{known.idle[0].line}: {known.idle[0].pattern} matches no case"
        )
    return {id: entry.reason for id, entry in known.listed.items()}


def read_rows(folder: Path = FOLDER) -> list[Row]:
    """Of every runtime that has been recorded."""
    causes, rows = read_causes(folder), []
    for path in sorted(folder.glob("results/*.json")):
        name, results = path.stem, json.loads(path.read_text("utf-8"))
        if results["format_version"] != FORMAT_VERSION:
            raise QrefError(f"{path.name} has another format version: record {name} again")
        failures = _explained(name, results["failures"], causes, folder)
        rows.append(Row(name, read_settings(name, folder), results, failures))
    return rows


def _explained(
    name: str, failures: dict[str, str], causes: dict[str, Cause], folder: Path
) -> dict[Cause, list[str]]:
    """`failures` has the mistake that the suite named for each failing id, or nothing."""
    reasons = listed_reasons(name, list(failures), folder)
    explained: dict[Cause, list[str]] = {}
    for id, mistake in failures.items():
        if id not in reasons:
            raise QrefError(f"{name} fails {id}, and known-failures/{name}.txt does not say why")
        named = [causes[file] for file in re.findall(r"\w+\.py", reasons[id]) if file in causes]
        if not named:
            raise QrefError(f"{name} fails {id}, and its reason names no file in reproducers/")
        if mistake and f"`{mistake}`" not in named[0].text:
            raise QrefError(
                f"{name} is accused of `{mistake}` in {id}, and {named[0].file} does not confirm it"
            )
        explained.setdefault(named[0], []).append(id)
    return explained
