"""From text to token ids, by the optional `tokenizers` package."""

import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qref.checkpoint import Checkpoint
from qref.checkpoint.files import blame
from qref.checkpoint.tokens import token_rules
from qref.errors import QrefError, UnsupportedError


def encode(checkpoint: Checkpoint, text: str, path: str | os.PathLike[str] | None) -> list[int]:
    """The start token follows the model's own files, or where they are silent, the tokenizer."""
    if not isinstance(text, str):
        raise QrefError(f"expected text, not {type(text).__name__}")
    if any("\ud800" <= character <= "\udfff" for character in text):
        raise QrefError("the text holds bytes that are not UTF-8")
    file = checkpoint.files[0].parent if path is None else Path(path)
    file = file / "tokenizer.json" if file.is_dir() else file
    if not file.is_file():
        raise QrefError(f"text needs a tokenizer, and there is no {str(file)!r}: give token ids")
    if importlib.util.find_spec("tokenizers") is None:
        raise UnsupportedError(
            "text needs the tokenizers package: pip install 'qref-llm[text]', or give token ids"
        )
    rules = token_rules(checkpoint)
    if rules.adds_start and rules.start is None:
        raise QrefError(f"{rules.basis} calls for a start token, and no file gives its id")
    with blame(file):
        encoding = _read(file).encode(text, add_special_tokens=rules.adds_start is None)
        _check_pieces(checkpoint.metadata, dict(zip(encoding.ids, encoding.tokens, strict=True)))
    start = [rules.start] if rules.adds_start and rules.start is not None else []
    return [*start, *encoding.ids]


def _read(file: Path) -> Any:
    tokenizers = importlib.import_module("tokenizers")
    try:
        tokenizer = tokenizers.Tokenizer.from_buffer(file.read_text("utf-8-sig").encode())
    except ValueError as error:
        raise QrefError(f"it is not a tokenizer: {str(error)!r}") from None
    tokenizer.no_truncation()  # training scripts leave both in the file
    tokenizer.no_padding()
    return tokenizer


def _check_pieces(metadata: Mapping[str, Any], pieces: Mapping[int, str]) -> None:
    """A tokenizer.json beside a GGUF file may well belong to another model."""
    if (stored := metadata.get("tokenizer.ggml.tokens")) is None:
        return
    for index, piece in pieces.items():
        own = stored[index] if index < len(stored) else None
        if own not in (piece, piece.replace("▁", " ")):  # the converter respells added tokens
            raise QrefError(f"its token {index} is {piece!r}, and the GGUF file's is {own!r}")
