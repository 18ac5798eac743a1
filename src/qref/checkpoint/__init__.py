"""A model's files: opening them, and what `qref inspect` and `qref diff` say of them.

gguf/, huggingface/   a container each, which `load` turns into a `Checkpoint`
conversion/           its tensors by role, and what llama.cpp's converter does to them
resolved, tokens      its settings layer by layer, and its start and stop tokens
inspection/           `qref inspect`
difference/           `qref diff`
"""

from qref.checkpoint.loading import load
from qref.checkpoint.tensors import Checkpoint

__all__ = ["Checkpoint", "load"]
