"""llama.cpp's `gguf` package, which decodes most types to float32 and encodes a few."""

from contextlib import suppress
from importlib import metadata

import gguf
import numpy as np

from qref.errors import UnsupportedError
from qref.formats import QTensor, RowFormat, find_row_format
from qref.numerics import FLOAT32, Array, cast
from qref.numerics.dtypes import DType


def version() -> str:
    return metadata.version("gguf")


def dequantize(w: QTensor, dtype: DType) -> Array:
    if not isinstance(w.format, RowFormat):
        raise UnsupportedError("formats outside GGUF")
    if dtype != FLOAT32:
        raise UnsupportedError("outputs other than float32")
    if w.nbytes == 0:  # it infers the number of rows from the number of bytes
        raise UnsupportedError("empty tensors")
    rows = w.parts["data"].reshape(*w.shape[:-1], -1)
    if w.format.ggml_type in list(gguf.GGMLQuantizationType):
        with suppress(NotImplementedError):
            return np.asarray(gguf.dequantize(rows, gguf.GGMLQuantizationType(w.format.ggml_type)))
    raise UnsupportedError("types that it has no decoder for")


def quantize(x: Array, format: str, importance: Array | None = None, **options: object) -> Array:
    """It has no IQ4_NL encoder, which is the only one of ggml's that a rule changes."""
    if importance is not None:
        raise UnsupportedError("importance matrices")
    if x.size == 0:
        raise UnsupportedError("empty tensors")
    rows, type_id = cast(x, FLOAT32).reshape(-1, x.shape[-1]), find_row_format(format).ggml_type
    if type_id in list(gguf.GGMLQuantizationType):
        with suppress(NotImplementedError):
            data = gguf.quantize(rows, gguf.GGMLQuantizationType(type_id))
            return np.ascontiguousarray(data).view(np.uint8)
    raise UnsupportedError("types that it has no encoder for")
