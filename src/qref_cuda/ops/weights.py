"""A weight of any format as the rows of blocks that kernels read.

A GGUF tensor is that already. Any other is repacked without loss: once by `prepare`, or else by
each call. One that fits no blocks stays as it is, and each product decodes it first.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from qref.arguments.decoding import require_qtensor
from qref.arguments.matmul import plain_format
from qref.backend import Preparable
from qref.formats import BlockFormat, Format, LayerFormat, QTensor, RowFormat, find_row_format
from qref.formats.bank import ExpertBank
from qref.formats.exl3 import Exl3
from qref.formats.tensor import host_bytes
from qref.integers import round_up
from qref.numerics import FLOAT16, FLOAT32
from qref.numerics.dtypes import DType
from qref_cuda.formats import codebook_bytes, decoder_type, is_settled, packed_rows, require_decoder
from qref_cuda.formats.blocks import Blocks
from qref_cuda.formats.layers import layer_decoder
from qref_cuda.formats.layers.decoder import Ordering, TrellisDecoder
from qref_cuda.ops.repack import by_matrix, decode_layer, find_order, inner_shape, repack
from qref_cuda.runtime.arrays import ABSENT, DeviceArray, Matrix, reserve, upload, view
from qref_cuda.runtime.call import Call, device
from qref_cuda.runtime.spelling import element_type


class Repacked(QTensor):
    """What `prepare` makes. Its parts are "blocks", and those of its transforms."""

    def _checked(self, parts: Mapping[str, Any]) -> dict[str, Any]:
        return dict(parts)


class Transforms(NamedTuple):
    """What stands between the blocks and the weight. Each has a row for each matrix, if any."""

    order: Matrix = ABSENT  # the input at each place of a row
    input_scales: Matrix = ABSENT  # these two go with EXL3's rotations
    output_scales: Matrix = ABSENT
    are_signs: bool = False


class Weight(NamedTuple):
    format: RowFormat
    rows: Matrix
    settled: bool  # no kernel can still be writing the rows
    transforms: Transforms = Transforms()

    def matrix(self, index: int, outputs: int) -> "Weight":
        """One matrix of a stack, in which each has `outputs` rows."""
        (order, before, after, are_signs), own = self.transforms, range(index, index + 1)
        transforms = Transforms(order.take(own), before.take(own), after.take(own), are_signs)
        rows = self.rows.take(range(index * outputs, (index + 1) * outputs))
        return self._replace(rows=rows, transforms=transforms)


def prepare(w: Preparable) -> Preparable:
    """The same tensor on the device, or the same bank with its weights and biases there."""
    if isinstance(w, ExpertBank):
        return w.map(lambda each: prepare(each) if isinstance(each, QTensor) else _on_device(each))
    require_qtensor(w)
    require_decoder(w.format)
    device()  # refuses, if there is none
    if isinstance(w, Repacked):
        return w
    if blocks := blocks_of(w.format, w.width, FLOAT32):
        return _repacked(w, blocks)
    if not any(isinstance(part, np.ndarray) for part in w.parts.values()):
        return w
    parts = {"data": host_bytes(w)} if isinstance(w.format, RowFormat) else w.parts
    on_device = {name: _on_device(part) for name, part in parts.items()}
    return QTensor(w.format, w.shape, on_device, w.name)


@lru_cache(maxsize=1024)
def blocks_of(format: Format, width: int, dtype: DType) -> Blocks | None:
    """What it is repacked into, as read for values of `dtype`. The bytes do not depend on that."""
    if isinstance(format, LayerFormat):
        return layer_decoder(format, element_type(dtype)).blocks(inner_shape(format, 0, width)[1])
    return _with_headers(format) if isinstance(format, BlockFormat) and format.header else None


def rows_format(format: Format, width: int, dtype: DType) -> RowFormat:
    """The format of the rows that `place` gives."""
    require_decoder(format)
    if blocks := blocks_of(format, width, dtype):
        return blocks
    if not isinstance(format, LayerFormat):
        return find_row_format(format)
    return plain_format("a decoded weight", _decoded_dtype(format, dtype))


def ordering_of(format: Format) -> Ordering | None:
    return layer_decoder(format).ordering if isinstance(format, LayerFormat) else None


def place(call: Call, w: QTensor, dtype: DType) -> Weight:
    """`w` on the device, for values of `dtype`. What has to be made lasts for this call."""
    format = rows_format(w.format, w.width, dtype)
    if format is w.format:
        return Weight(format, packed_rows(call, w), is_settled(w))
    rows, order = _rows(w, format), summing_order(call, w)
    if isinstance(w, Repacked):
        rows = rows._replace(address=call.read(w.parts["blocks"], "its data").address)
    else:
        rows = rows._replace(address=call.scratch(rows.rows * rows.pitch, None))
        if isinstance(format, Blocks):
            repack(call, w, format, order, rows)
        else:
            decode_layer(call, w, order, rows, _decoded_dtype(w.format, dtype), by_input=False)
    transforms = Transforms(order)
    if isinstance(w.format, Exl3):
        inputs, outputs = (by_matrix(call, w, name) for name in _scale_parts(w.format))
        transforms = Transforms(order, inputs, outputs, w.format.signs)
    return Weight(format, rows, isinstance(w, Repacked), transforms)


def summing_order(call: Call, w: QTensor) -> Matrix:
    """int32 [matrices, K]: the input at each place of a row, unless that is 0, 1, 2..."""
    if not (ordering := ordering_of(w.format)):
        return ABSENT
    if isinstance(w, Repacked):
        return by_matrix(call, w, "order")
    count = math.prod(w.shape[:-2])
    order = Matrix(call.scratch(4 * count * w.width, None), count, w.width, 4 * w.width)
    find_order(call, w, ordering, order)
    return order


def _repacked(w: QTensor, blocks: Blocks) -> Repacked:
    call, rows, order = Call(w.parts.values(), None, None), _rows(w, blocks), ABSENT
    parts = {"blocks": reserve((rows.rows, rows.pitch), np.dtype(np.uint8))}
    if ordering := ordering_of(w.format):
        parts["order"] = reserve((*w.shape[:-2], w.width), np.dtype(np.int32))
        order = parts["order"].matrix("order")
        find_order(call, w, ordering, order)
    if isinstance(w.format, Exl3):
        parts |= {name: _on_device(w.parts[name]) for name in _scale_parts(w.format)}
    repack(call, w, blocks, order, rows._replace(address=parts["blocks"].address))
    call.wait()  # so that every stream may read it at once
    return Repacked(w.format, w.shape, parts, w.name)


def _rows(w: QTensor, format: RowFormat) -> Matrix:
    """Still without an address. The pitch suits the widest copies."""
    *stack, outputs, inputs = (1, *w.shape)
    outputs, inputs = inner_shape(w.format, outputs, inputs)
    pitch = round_up(format.row_bytes(inputs), 16)
    return Matrix(0, math.prod(stack) * outputs, inputs, pitch)


def _with_headers(format: BlockFormat) -> Blocks:
    """Its own blocks, each after a copy of the row's scale; see formats/ik/levels.cuh."""
    scale_bytes = np.dtype(format.header[0].type).itemsize
    nbytes, table = scale_bytes + format.block_bytes, codebook_bytes(format)
    return Blocks.of(decoder_type(format), format.block_size, nbytes, group=32, table=table)


def _decoded_dtype(format: Format, dtype: DType) -> DType:
    """A trellis has values of float16, whatever is asked for."""
    return FLOAT16 if isinstance(layer_decoder(format), TrellisDecoder) else dtype


def _scale_parts(format: Exl3) -> tuple[str, str]:
    return ("su", "sv") if format.signs else ("suh", "svh")


def _on_device(array: Any) -> DeviceArray:
    device()
    return upload(array) if isinstance(array, np.ndarray) else view(array, "an array to prepare")
