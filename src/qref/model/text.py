"""From text to token ids, by the optional `tokenizers` package."""

import importlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qref.checkpoint import Checkpoint
from qref.checkpoint.files import blame
from qref.config import fields
from qref.errors import QrefError, UnsupportedError

_GGUF = "tokenizer.ggml."


def encode(checkpoint: Checkpoint, text: str, path: str | os.PathLike[str] | None) -> list[int]:
    """tokenizer.json adds the start token or not, as in transformers, unless a GGUF file says."""
    if not isinstance(text, str):
        raise QrefError(f"expected text, not {type(text).__name__}")
    if any("\ud800" <= character <= "\udfff" for character in text):
        raise QrefError("the text holds bytes that are not UTF-8")
    file = checkpoint.files[0].parent if path is None else Path(path)
    file = file / "tokenizer.json" if file.is_dir() else file
    if not file.is_file():
        raise QrefError(f"text needs a tokenizer, and there is no {str(file)!r}: give token ids")
    adds_start = checkpoint.metadata.get(f"{_GGUF}add_bos_token")
    with blame(file):
        encoding = _read(file).encode(text, add_special_tokens=adds_start is None)
        _check_pieces(checkpoint.metadata, dict(zip(encoding.ids, encoding.tokens, strict=True)))
    key = f"{_GGUF}bos_token_id"
    start = [fields.count(key, checkpoint.metadata.get(key))] if adds_start else []
    return [*start, *encoding.ids]


def _read(file: Path) -> Any:
    try:
        tokenizers = importlib.import_module("tokenizers")
    except ImportError:
        raise UnsupportedError(
            "it takes the tokenizers package: pip install 'qref-llm[text]', or give token ids"
        ) from None
    try:
        tokenizer = tokenizers.Tokenizer.from_buffer(file.read_bytes())
    except ValueError as error:
        raise QrefError(f"it is not a tokenizer: {str(error)!r}") from None
    tokenizer.no_truncation()  # training scripts leave both in the file
    tokenizer.no_padding()
    return tokenizer


def _check_pieces(metadata: Mapping[str, Any], pieces: Mapping[int, str]) -> None:
    """A tokenizer.json beside a GGUF file may well belong to another model."""
    if (stored := metadata.get(f"{_GGUF}tokens")) is None:
        return
    for index, piece in pieces.items():
        own = stored[index] if index < len(stored) else None
        if own not in (piece, piece.replace("▁", " ")):  # the converter respells added tokens
            raise QrefError(f"its token {index} is {piece!r}, and the GGUF file's is {own!r}")
