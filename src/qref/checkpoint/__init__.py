"""Opening a model's files. `spec/gguf.md` and `spec/safetensors.md` are the normative text."""

from qref.checkpoint.loading import load
from qref.checkpoint.tensors import Checkpoint

__all__ = ["Checkpoint", "load"]
