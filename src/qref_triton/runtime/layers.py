"""A tensor in a `LayerFormat` as kernels take it: its own parts in device memory, and a decoder."""

import keyword
import math
from collections import namedtuple
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import torch

from qref.errors import UnsupportedError
from qref.formats import LayerFormat, QTensor
from qref_triton.formats import find_family
from qref_triton.formats.layers import MOST_SIDE, MOST_VALUES, LayerDecoder
from qref_triton.formats.layers.reading import Layer, Part
from qref_triton.runtime import arrays
from qref_triton.runtime.orders import Order, order_of

# The orders of prepared tensors. Any other's is worked out again in each call.
_ORDERS: WeakKeyDictionary[QTensor, Order | None] = WeakKeyDictionary()


@dataclass(frozen=True)
class LayerWeights:
    """Some `rows` of a stack of matrices [outputs, inputs]: whole ones, or part of one.

    For a product the columns are in the order of its sum, and EXL3 is its padded trellis alone.
    """

    format: LayerFormat
    parts: Mapping[str, Part]
    decoder: LayerDecoder
    outputs: int
    inputs: int
    rows: range
    order: Order | None
    is_rotated: bool  # whether decoding applies EXL3's rotations

    @property
    def height(self) -> int:
        return len(self.rows)

    def take(self, rows: slice) -> "LayerWeights":
        return replace(self, rows=self.rows[rows])

    def layer(self) -> Layer:
        parts = _named(tuple(self.parts))(*self.parts.values())
        return Layer(parts, self.outputs, self.inputs, *divmod(self.rows.start, self.outputs or 1))

    def arguments(self) -> tuple[Any, ...]:
        """A kernel's `data, row_stride, codebook, decoder`."""
        return self.layer(), 0, None, self.decoder

    def with_columns(self, columns: torch.Tensor | None) -> "LayerWeights":
        """Column j is to be the decoder's k = columns[matrix, j], or else k = j."""
        if columns is None:
            return self
        return replace(
            self,
            parts={**self.parts, "columns": Part(columns, self.inputs, 1)},
            decoder=replace(self.decoder, run=1, is_indirect=True),
        )


def layer_weights(w: QTensor, *, in_summed_order: bool) -> LayerWeights:
    """Upload what is on the host, and check what is on the device."""
    format, (outputs, inputs) = _checked_format(w), w.shape[-2:]
    family, stored = find_family(format), _device_parts(w, format)
    parts = {
        part.holds: _as_part(stored[part.name], part.shape, math.prod(part.shape))
        for part in format.parts(outputs, inputs)
        if part.holds != "marker"
    }
    for name, table in _tables(format, inputs, arrays.torch_device()).items():
        parts[name] = _as_part(table, table.shape, 0)
    padded = padded_shape(format, outputs, inputs)
    is_aligned = all(part.data.data_ptr() % 16 == 0 for part in parts.values())
    decoder = family.decoder(format, *padded, is_aligned)
    # Decoding rotates whole blocks of inputs too, but stops at the last real output.
    outputs, inputs = padded if in_summed_order else (outputs, padded[1])
    order = _ORDERS[w] if w in _ORDERS else order_of(parts, decoder, inputs)
    rows = range(math.prod(w.shape[:-2]) * outputs)
    is_rotated = format.rotates and not in_summed_order
    weights = LayerWeights(format, parts, decoder, outputs, inputs, rows, order, is_rotated)
    if order is None:
        return weights
    return weights.with_columns(order.when_summing if in_summed_order else order.when_decoding)


def prepare_layer(w: QTensor) -> QTensor:
    format = _checked_format(w)
    find_family(format)  # to refuse a format before its upload
    prepared = QTensor(w.format, w.shape, _device_parts(w, format), w.name)
    _ORDERS[prepared] = order = layer_weights(prepared, in_summed_order=False).order
    if order is not None:
        arrays.wait()  # as an upload does, so that any stream may use the result
    return prepared


def padded_shape(format: LayerFormat, outputs: int, inputs: int) -> tuple[int, int]:
    """The shape of the matrix that the dot meets."""
    if not format.rotates:
        return outputs, inputs
    return outputs + -outputs % 128, inputs + -inputs % 128


def _checked_format(w: QTensor) -> LayerFormat:
    assert isinstance(w.format, LayerFormat)
    shape = padded_shape(w.format, *w.shape[-2:])
    sizes = [math.prod(part.shape) for part in w.format.parts(*w.shape[-2:])]
    if max(shape) > MOST_SIDE or max([math.prod(shape), *sizes]) > MOST_VALUES:
        cause = f"the Triton backend takes {w.format} below 2^31 values a matrix, and 2^24 a side"
        raise UnsupportedError(*w.error(cause).args)
    return w.format


def _device_parts(w: QTensor, format: LayerFormat) -> dict[str, torch.Tensor]:
    parts = arrays.contiguous_parts(w)
    codes = next(part.name for part in format.parts(*w.shape[-2:]) if part.holds == "codes")
    if parts[codes].data_ptr() % 4:
        raise w.error(f"{codes} must be aligned to 4 bytes")
    return parts


def _as_part(data: torch.Tensor, shape: tuple[int, ...], size: int) -> Part:
    if data.itemsize == 1 and data.dtype not in (torch.int8, torch.uint8):
        data = data.view(torch.uint8)  # Triton has no 8-bit floats on older cards
    return Part(data, size, math.prod(shape[1:]))


@cache
def _tables(format: LayerFormat, inputs: int, here: torch.device) -> dict[str, torch.Tensor]:
    """Never evicted: a captured CUDA graph goes on reading them, and holds only their addresses."""
    tables = find_family(format).tables(format, inputs)
    return {name: arrays.upload(table) for name, table in tables.items()}


@cache
def _named(names: tuple[str, ...]) -> Any:
    """The type of a layer's `parts`, so that a decoder can write `w.parts.codes`."""
    fields = [f"{name}_" if keyword.iskeyword(name) else name for name in names]
    return namedtuple("Parts", fields)
