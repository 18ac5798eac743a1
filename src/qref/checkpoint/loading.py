"""From the path that a user gives to an open checkpoint."""

import os
from pathlib import Path

from qref.checkpoint import gguf, gguf_shards
from qref.checkpoint.files import blame
from qref.checkpoint.tensors import Checkpoint
from qref.errors import QrefError


def load(path: str | os.PathLike[str]) -> Checkpoint:
    """Open a GGUF file, any shard of a split one, or the folder that holds either.

    Only headers are read. The result maps each tensor's name to a memory-mapped `QTensor`.
    """
    if not isinstance(path, str | os.PathLike):
        raise QrefError(f"expected the path of a model, not {type(path).__name__}")
    file = Path(path)
    with blame(file):
        if "\0" in str(file):
            raise QrefError("a path cannot hold a NUL character")
        if file.is_dir():
            file = gguf_shards.only_model(file)
    return gguf.open_model(file)
