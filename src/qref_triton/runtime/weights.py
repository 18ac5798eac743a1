"""A packed tensor as kernels take it: rows in device memory, a decoder and its codebook."""

from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from qref.arguments.decoding import require_qtensor
from qref.arguments.matmul import plain_format
from qref.backend import Preparable
from qref.errors import QrefError
from qref.formats import BlockFormat, CacheFormat, Format, LayerFormat, PlainFormat, QTensor
from qref.formats.bank import ExpertBank
from qref.formats.codebooks import codebook
from qref.numerics import as_dtype
from qref_triton.formats import Decoder, find_decoder
from qref_triton.runtime.arrays import (
    as_tensor,
    device_tensor,
    naming,
    torch_device,
    torch_dtype,
    upload,
)
from qref_triton.runtime.caches import prepare_cache
from qref_triton.runtime.launch import Aligned
from qref_triton.runtime.layers import LayerWeights, layer_weights, prepare_layer


class Weights(NamedTuple):
    """`rows` is uint8 [rows, row bytes], or for a plain format its numbers [rows, width]."""

    rows: torch.Tensor
    codebook: torch.Tensor | None
    decoder: Decoder

    @property
    def height(self) -> int:
        return len(self.rows)

    def take(self, rows: slice) -> "Weights":
        return self._replace(rows=self.rows[rows])

    def arguments(self) -> tuple[Any, ...]:
        """A kernel's `data, row_stride, codebook, decoder`."""
        data, stride = self.rows, self.rows.stride(0)
        if self.decoder.is_plain:  # block decoders choose the width of their own loads
            return Aligned(data), Aligned(stride), None, self.decoder
        return data, stride, self.codebook, self.decoder


AnyWeights: TypeAlias = Weights | LayerWeights


def prepare(w: Preparable) -> Preparable:
    """The same tensor on the device, or the same bank with its weights and biases there."""
    if isinstance(w, ExpertBank):
        return w.map(lambda each: prepare(each) if isinstance(each, QTensor) else _in_bank(each))
    require_qtensor(w)
    if isinstance(w.format, CacheFormat):
        return prepare_cache(w)
    if isinstance(w.format, LayerFormat):
        return prepare_layer(w)
    weights = row_weights(w)
    if not isinstance(w.parts["data"], np.ndarray):
        return w
    return QTensor(w.format, w.shape, {"data": weights.rows}, w.name)


def _in_bank(array: Any) -> torch.Tensor:
    if not isinstance(array, np.ndarray):
        return device_tensor(array, "an array of the bank")
    if not (array.dtype.isnative and hasattr(torch, array.dtype.name)):
        raise QrefError(f"the bank holds an array of {array.dtype}, which no kernel reads")
    return upload(array)


def product_weights(w: QTensor) -> AnyWeights:
    """The weight as the dot of a product meets it."""
    if isinstance(w.format, LayerFormat):
        return layer_weights(w, in_summed_order=True)
    return row_weights(w)


def row_weights(w: QTensor) -> Weights:
    """Upload a host tensor, or check one that is on the device."""
    decoder, here = find_decoder(w.format), torch_device()
    with naming(w):
        rows = _as_rows(w, as_tensor(w.parts["data"], "data"), decoder)
    table = w.row_format.codebook
    return Weights(rows, _codebook(table, here) if table else None, decoder)


def plain_weights(rows: torch.Tensor) -> Weights:
    """A matrix of floats, for the kernels that take any format."""
    return Weights(rows, None, find_decoder(plain_format("rows", as_dtype(rows.dtype))))


def stored_dtype(format: Format) -> torch.dtype:
    """What kernels load. Triton has no 8-bit floats on older cards."""
    if isinstance(format, PlainFormat) and (format.block_bytes > 1 or format.dtype.kind == "i"):
        return torch_dtype(format.dtype)
    return torch.uint8


def _as_rows(w: QTensor, data: torch.Tensor, decoder: Decoder) -> torch.Tensor:
    own = torch_dtype(w.format.dtype) if isinstance(w.format, PlainFormat) else torch.uint8
    if data.dtype not in (torch.uint8, torch.int8, own):
        raise QrefError(f"{w.format} data must be uint8, not {data.dtype}")
    stored = stored_dtype(w.format)
    row_bytes = w.row_format.row_bytes(w.width)
    if w.nbytes == 0:
        return data.new_empty((w.rows, row_bytes // stored.itemsize), dtype=stored)
    shape = (w.rows, row_bytes // data.itemsize)
    if data.is_contiguous():
        data = data.view(-1).view(shape)
    elif data.shape != shape or (data.stride(1) != 1 and shape[1] != 1):
        raise QrefError(
            f"data must be contiguous, or of shape {list(shape)} with contiguous rows, but has "
            f"shape {list(data.shape)} and strides {list(data.stride())}"
        )
    if data.data_ptr() % decoder.alignment or data.stride(0) * data.itemsize % decoder.alignment:
        raise QrefError(f"each row of {w.format} must be aligned to {decoder.alignment} bytes")
    if isinstance(w.format, BlockFormat):
        data = _ending_on_a_word(data)
    return data if data.dtype == stored else data.view(stored)


def _ending_on_a_word(rows: torch.Tensor) -> torch.Tensor:
    """Decoders load aligned words of 8 bytes, so the last byte's word must be ours to read.

    Memory that ends inside one, which takes an odd handful of blocks, is copied.
    """
    storage = rows.untyped_storage()
    end = rows[-1].data_ptr() + rows.shape[1]
    if end + -end % 8 <= storage.data_ptr() + storage.nbytes():
        return rows
    padded = rows.new_empty(rows.numel() + -rows.numel() % 8)
    return padded[: rows.numel()].view(rows.shape).copy_(rows)


@cache
def _codebook(name: str, here: torch.device) -> torch.Tensor:
    """Never evicted, since a captured CUDA graph goes on reading it."""
    return upload(codebook(name).view(np.uint8))
