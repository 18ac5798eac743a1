"""JSON that comes with a model: the files beside it, and a safetensors header."""

import json
from pathlib import Path
from typing import Any

from qref.checkpoint.files import blame, lookalike
from qref.errors import QrefError

MAX_JSON_BYTES = 100_000_000  # the safetensors library's own limit on a header


def read_json(path: Path) -> dict[str, Any] | None:
    """The object in a file, or None if there is no such file."""
    with blame(path):
        if not path.is_file():
            return None
        if path.stat().st_size > MAX_JSON_BYTES:
            raise QrefError(f"the file is past the limit of {MAX_JSON_BYTES} bytes for JSON")
        return json_table(path.read_bytes(), "the file")


def json_table(data: bytes, what: str) -> dict[str, Any]:
    """A JSON object in which no key has two values. Errors call it `what`."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        table: dict[str, Any] = {}
        for key, value in pairs:
            if key in table and table[key] != value:
                raise QrefError(f"{what} gives {key!r} twice")
            table[key] = value
        return table

    try:
        table = json.loads(data, object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        raise QrefError(lookalike(data[:64]) or f"{what} is not JSON: {error}") from None
    if not isinstance(table, dict):
        raise QrefError(f"{what} must be a JSON object, not {type(table).__name__}")
    return table
