"""A tensor in a `CacheFormat` as kernels take it."""

from typing import NamedTuple

import numpy as np
import torch

from qref.formats import CacheFormat, QTensor
from qref_triton.runtime.arrays import contiguous_parts


class CacheArrays(NamedTuple):
    """Flat `codes` and their `scales`. Codes are bytes if a block is one value, and else words."""

    codes: torch.Tensor
    scales: torch.Tensor | None


def prepare_cache(w: QTensor) -> QTensor:
    """The same tensor with every part on the device."""
    parts = contiguous_parts(w)
    is_new = any(isinstance(part, np.ndarray) for part in w.parts.values())
    return QTensor(w.format, w.shape, parts, w.name) if is_new else w


def cache_arrays(w: QTensor) -> CacheArrays:
    assert isinstance(w.format, CacheFormat)
    codes, *others = (part.view(-1) for part in contiguous_parts(w).values())
    scales = others[0] if others else None
    dtype = codes_dtype(w.format)
    if codes.data_ptr() % dtype.itemsize:
        raise w.error(f"the codes of {w.format} must be aligned to {dtype.itemsize} bytes")
    return CacheArrays(codes.view(dtype) if len(codes) else codes.new_empty(0, dtype=dtype), scales)


def codes_dtype(format: CacheFormat) -> torch.dtype:
    return torch.uint8 if format.block_size == 1 else torch.int32
