"""Every format, each declared once. `ggml/q4_k.py` is the one to read first."""

from qref.formats.declaration import BlockFormat, Field, Format, PlainFormat, ScaledCodes
from qref.formats.registry import all_formats, find_format, find_ggml_type
from qref.formats.tensor import QTensor

__all__ = [
    "BlockFormat",
    "Field",
    "Format",
    "PlainFormat",
    "QTensor",
    "ScaledCodes",
    "all_formats",
    "find_format",
    "find_ggml_type",
]
