"""Every format, each declared once. Read `ggml/q4_k.py` first, and then `gptq.py`.

There are three kinds:

    row formats      one array of blocks, as in GGUF: `ggml/`, `ik/` and `plain.py`.
                     They are written with `declaration.py`, `bits.py` and `codebooks/`.
    layer formats    several arrays for a matrix: `gptq.py`, `mx.py` and each other module that
                     ends with `LISTED`. They are written with `layers.py`, `options.py`,
                     `parts.py`, `terms.py` and, for small floats, `minifloats.py`.
    cache formats    `caches.py`.

`registry.py` finds a format by name. `tensor.py` and `bank.py` hold stored values,
`selection.py` cuts them, and `packing.py` and `repacking.py` take layers apart and join them.
"""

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
