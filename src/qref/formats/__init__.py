"""Every format, each declared once. Read `ggml/q4_k.py` first, and then `gptq.py`."""

from qref.formats.caches import CACHE_FORMATS, CacheFormat
from qref.formats.declaration import BlockFormat, Field, Format, PlainFormat, RowFormat, ScaledCodes
from qref.formats.layers import LayerFormat
from qref.formats.packing import pack, stack, unpack
from qref.formats.registry import (
    all_formats,
    find_format,
    find_ggml_type,
    find_row_format,
    layer_formats,
    row_formats,
)
from qref.formats.repacking import repack
from qref.formats.tensor import QTensor

__all__ = [
    "CACHE_FORMATS",
    "BlockFormat",
    "CacheFormat",
    "Field",
    "Format",
    "LayerFormat",
    "PlainFormat",
    "QTensor",
    "RowFormat",
    "ScaledCodes",
    "all_formats",
    "find_format",
    "find_ggml_type",
    "find_row_format",
    "layer_formats",
    "pack",
    "repack",
    "row_formats",
    "stack",
    "unpack",
]
