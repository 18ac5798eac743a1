"""`dequantize` and `gather` as callers see them: checks, transfers and the choice of a kernel."""

from typing import Any

import torch

from qref.arguments.decoding import checked_dtype, checked_row_ids, require_matrix
from qref.formats import CacheFormat, LayerFormat, QTensor
from qref.numerics import FLOAT32
from qref_triton.ops.dequantize.caches import cache_decoding
from qref_triton.ops.dequantize.layers import layer_decoding
from qref_triton.ops.dequantize.rows import row_decoding
from qref_triton.runtime import arrays
from qref_triton.runtime.launch import Launch
from qref_triton.runtime.layers import LayerWeights, layer_weights
from qref_triton.runtime.weights import AnyWeights, plain_weights, row_weights


def dequantize(w: QTensor, dtype: object = None, *, out: Any = None, stream: Any = None) -> Any:
    """See `qref.dequantize`."""
    dtype = checked_dtype(w, dtype)
    with arrays.working_on(stream):
        result = arrays.output(out, w.shape, dtype)
        _launch(w, result.view(w.rows, w.width)).run()
        return arrays.delivered(result, out, *w.parts.values())


def gather(
    w: QTensor, ids: Any, dtype: object = None, *, out: Any = None, stream: Any = None
) -> Any:
    """See `qref.gather`. A bad id on the device gives a row of NaN, or of the least integer."""
    require_matrix(w)
    dtype = checked_dtype(w, dtype)
    with arrays.working_on(stream):
        row_ids = _device_ids(w, ids)
        result = arrays.output(out, (*row_ids.shape, w.width), dtype)
        _launch(w, result.view(row_ids.numel(), w.width), row_ids).run()
        return arrays.delivered(result, out, *w.parts.values(), ids)


def decoding(weights: AnyWeights, out: torch.Tensor, ids: torch.Tensor | None = None) -> Launch:
    """The launch that fills `out` [rows, width]. Products decode into their scratch with it."""
    if isinstance(weights, LayerWeights):
        return layer_decoding(weights, out, ids)
    return row_decoding(weights, out, ids)


def _stored_weights(w: QTensor) -> AnyWeights:
    """The weight with its own columns, whatever order or basis a product would take."""
    if not isinstance(w.format, LayerFormat):
        return row_weights(w)
    weights = layer_weights(w, in_summed_order=False)
    if weights.outputs:
        return weights
    return plain_weights(arrays.empty((0, w.width), FLOAT32))  # which knows that every id is bad


def _launch(w: QTensor, out: torch.Tensor, ids: torch.Tensor | None = None) -> Launch:
    if isinstance(w.format, CacheFormat):
        return cache_decoding(w, out, ids)
    return decoding(_stored_weights(w), out, ids)


def _device_ids(w: QTensor, ids: Any) -> torch.Tensor:
    if not arrays.on_device(ids):
        return arrays.upload(checked_row_ids(w, ids))
    row_ids = arrays.device_tensor(ids, "ids")
    if row_ids.dtype not in (torch.int32, torch.int64):
        raise w.error(f"row ids on the device must be int32 or int64, not {row_ids.dtype}")
    if not row_ids.is_contiguous():
        raise w.error("row ids on the device must be contiguous")
    return row_ids
