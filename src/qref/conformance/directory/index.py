"""The two text files of an export: export.json, which marks the folder, and cases.jsonl."""

import json
import re
from pathlib import Path
from typing import Any

from qref.conformance.directory import files
from qref.conformance.directory.calls import Record
from qref.errors import QrefError

FORMAT = "qref-export"
FORMAT_VERSION = 1

HEADER, CASES = "export.json", "cases.jsonl"
OUTPUTS, EXPECTED = "outputs", "expected"

_ID = re.compile(r"[^/\s]+(/[^/\s]+){3}")


def read_header(folder: Path) -> dict[str, Any] | None:
    """None if the folder is no export."""
    try:
        header = json.loads(_text(folder, HEADER))
    except (QrefError, ValueError, RecursionError):
        return None
    return header if isinstance(header, dict) and header.get("format") == FORMAT else None


def read_records(folder: Path) -> list[Record]:
    """The lines of cases.jsonl, whose ids and outputs are checked. Inputs are checked when read."""
    header = read_header(folder)
    if header is None:
        raise QrefError(f"{folder} is not an export: it has no {HEADER} from `qref export`")
    if header.get("format_version") != FORMAT_VERSION:
        raise QrefError(
            f"{folder} has format version {header.get('format_version')!r}, from qref "
            f"{header.get('qref')}, and this release reads version {FORMAT_VERSION}: upgrade qref"
        )
    if not header.get("cases"):
        raise QrefError(f"the export to {folder} did not finish: run `qref export` again")

    records = {}
    for number, line in enumerate(_text(folder, CASES).split("\n"), 1):
        try:
            if line.strip():
                record = _checked(json.loads(line), folder)
                records[record["id"]] = record
        except KeyError as error:
            raise QrefError(f"{folder / CASES}:{number}: the key {error} is missing") from None
        except (QrefError, ValueError, TypeError, RecursionError) as error:
            raise QrefError(f"{folder / CASES}:{number}: {error}") from None
    if len(records) != header["cases"]:
        raise QrefError(
            f"{folder / CASES} has {len(records)} cases, and {HEADER} says {header['cases']}: "
            "to keep fewer, export with patterns"
        )
    return list(records.values())


def _text(folder: Path, name: str) -> str:
    path = files.located(folder, name)
    try:
        if not path.is_file():
            raise QrefError(f"{folder / name} is missing")
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise QrefError(f"cannot read {folder / name}: {error}") from None


def _checked(record: Any, folder: Path) -> Record:
    if not isinstance(record, dict):
        raise QrefError("a line must be a JSON object")
    for key in ("id", "purpose", "compare"):
        if not isinstance(record[key], str):
            raise QrefError(f"{key} must be a string")
    if not _ID.fullmatch(record["id"]):
        raise QrefError(f"{record['id']!r} is not an id of four parts")
    if record["outputs"] < 1:
        raise QrefError("a case needs an output")
    files.located(folder, record["unsupported"])
    for index in range(record["outputs"]):
        files.located(folder, record[f"out.{index}.file"])
        files.checked_counts([record[f"out.{index}.bytes"], *record[f"out.{index}.shape"]])
    return record
