"""From the path that a user gives to an open checkpoint."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qref.checkpoint.files import PICKLE, blame, visible_files
from qref.checkpoint.gguf.model import open_gguf
from qref.checkpoint.gguf.shards import only_model
from qref.checkpoint.tensors import Checkpoint
from qref.errors import QrefError


def load(
    path: str | os.PathLike[str], *, quantization: Mapping[str, Any] | None = None
) -> Checkpoint:
    """Open a GGUF or safetensors file, any shard of a split one, or the folder that holds it.

    Only headers are read. The result maps each tensor's name to a memory-mapped `QTensor`.
    `quantization` stands in for the `quantization_config` of a safetensors model.
    """
    if not isinstance(path, str | os.PathLike):
        raise QrefError(f"expected the path of a model, not {type(path).__name__}")
    if not isinstance(quantization, Mapping | None):
        raise QrefError(f"quantization must be a mapping, not {type(quantization).__name__}")
    file = Path(path)
    with blame(file):
        if "\0" in str(file):
            raise QrefError("a path cannot hold a NUL character")
        if file.is_dir():
            is_gguf = _holds_gguf(file)
            file = only_model(file) if is_gguf else file
        else:
            is_gguf = file.suffix.lower() != ".safetensors"
        if is_gguf and quantization is not None:
            raise QrefError("quantization= has no meaning for GGUF, where tensors have types")
    if is_gguf:
        return open_gguf(file)
    # Imported here, so that a short command on a GGUF file does not wait for it.
    from qref.checkpoint.huggingface.model import open_safetensors

    return open_safetensors(file, quantization)


def _holds_gguf(folder: Path) -> bool:
    ggufs, others = (visible_files(folder, suffix) for suffix in (".gguf", ".safetensors"))
    if ggufs and others:
        names = f"{ggufs[0].name!r} or {others[0].name!r}"
        raise QrefError(f"the folder holds GGUF and safetensors, so name one file: {names}")
    if not ggufs and not others:
        pickles = visible_files(folder, ".bin", ".pt", ".pth", ".ckpt")
        hint = f", and {pickles[0].name!r} is {PICKLE}" if pickles else ""
        raise QrefError(f"the folder holds no .gguf file and no .safetensors file{hint}")
    return bool(ggufs)
