"""Launching repack.cu, which reads the arrays of a tensor as its producer stored them."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from qref.errors import QrefError, UnsupportedError
from qref.formats import Format, LayerFormat, QTensor
from qref.formats.exl3 import Exl3, padded
from qref.formats.parts import Part
from qref.launch import ceil_div
from qref.numerics.dtypes import DType
from qref_cuda.formats import packed_rows, table_address
from qref_cuda.formats.blocks import Blocks
from qref_cuda.formats.layers import layer_decoder
from qref_cuda.formats.layers.decoder import WHOLE_AXIS, Ordering, TrellisDecoder
from qref_cuda.runtime.arrays import DeviceArray, Matrix
from qref_cuda.runtime.call import Call
from qref_cuda.runtime.compiler import Kernel
from qref_cuda.runtime.spelling import element_type

_SOURCE = "ops/repack.cu"
_THREADS, _STEPS = 256, 4


def inner_shape(format: Format, outputs: int, inputs: int) -> tuple[int, int]:
    """That of the matrix that is stored. EXL3 pads it."""
    return (padded(outputs), padded(inputs)) if isinstance(format, Exl3) else (outputs, inputs)


def repack(call: Call, w: QTensor, blocks: Blocks, order: Matrix, target: Matrix) -> None:
    """Fill `target` with all of `w`, each row in `order`."""
    if not isinstance(w.format, LayerFormat):
        sizes = (w.row_format.header_bytes, w.row_format.block_bytes)
        kernel = Kernel(_SOURCE, "spread_headers", (blocks.name, *sizes))
        rows = (*packed_rows(call, w), *target)
        _launch(call, kernel, blocks.row_bytes(w.width) // 2, w.rows, rows)
    else:
        kernel = Kernel(_SOURCE, "repack", (layer_decoder(w.format).type, blocks.name))
        arguments = (*_layer(call, w, order), *target)
        # Many rows to a block, because most formats put neighbouring outputs in one cache line.
        _launch(call, kernel, target.width // 32, target.rows, arguments, across=8)


def decode_layer(
    call: Call,
    w: QTensor,
    order: Matrix,
    target: Matrix,
    dtype: DType,
    ids: DeviceArray | None = None,
    by_input: bool = True,
) -> None:
    """Fill `target` with the values of `w`, or of its rows `ids`: by input, or else in `order`."""
    out = element_type(dtype)
    decoder = layer_decoder(w.format, out)
    types = (decoder.type, decoder.element, decoder.rule, out)
    kernel = Kernel(_SOURCE, "decode_layer", (*types, _STEPS, decoder.bands))
    rows = target.rows if ids is None else w.rows
    arguments = (*_layer(call, w, order), rows, *ids_argument(ids), *target, by_input)
    # A trellis is in square tiles, so a warp that spans eight rows reads the fewest cache lines.
    across = 4 if isinstance(decoder, TrellisDecoder) else 32
    turns = decoder.bands * ceil_div(target.rows, decoder.bands)
    _launch(call, kernel, ceil_div(target.width, 8 * _STEPS), turns, arguments, across)


def find_order(call: Call, w: QTensor, ordering: Ordering, target: Matrix) -> None:
    """Fill each row of `target` with the inputs of one matrix, in the order that matmul sums."""
    kernel = Kernel(_SOURCE, "find_order", (f"Stated::{ordering.stated}",))
    blocks = (ceil_div(target.width, ordering.group_size * 32), target.rows)
    arguments = (*by_matrix(call, w, ordering.part), ordering.group_size, *target)
    call.launch(kernel, blocks, (32, 1), arguments)


def by_matrix(call: Call, w: QTensor, name: str) -> Matrix:
    """A part on the device, with a row for each matrix of the stack."""
    try:
        part = call.read(w.parts[name], name)
    except QrefError as error:
        raise w.error(str(error)) from None
    if part.strides is not None:
        raise w.error(f"{name} must be contiguous")
    count = math.prod(part.shape[len(w.shape) - 2 :])
    return Matrix(part.address, math.prod(w.shape[:-2]), count, count * part.dtype.itemsize)


def ids_argument(ids: DeviceArray | None) -> tuple[int, int]:
    """The members of row_ids.cuh's RowIds."""
    return (0, 0) if ids is None else (ids.address, ids.dtype.itemsize)


class _Stored(NamedTuple):
    """See layer.cuh."""

    address: int = 0
    pitch: int = 0
    matrix_bytes: int = 0

    @classmethod
    def of(cls, call: Call, w: QTensor, part: Part | None) -> "_Stored":
        if part is None:
            return cls()
        matrices = by_matrix(call, w, part.name)
        pitch = math.prod(part.shape[1:]) * np.dtype(part.dtype).itemsize
        return cls(matrices.address, pitch, matrices.pitch)


def _layer(call: Call, w: QTensor, order: Matrix) -> list[int]:
    """The members of layer.cuh's Layer."""
    assert isinstance(w.format, LayerFormat)
    if max(w.shape[-2:]) >= WHOLE_AXIS:
        raise UnsupportedError(f"the CUDA backend takes {w.format} with axes below 2^30")
    decoder, shape = layer_decoder(w.format), w.shape[-2:]
    parts = {part.holds: part for part in w.format.parts(*shape)}
    arrays = [_Stored.of(call, w, parts.get(holds)) for holds in decoder.reads]
    if isinstance(decoder, TrellisDecoder) and arrays[0].address % 4:
        raise w.error("trellis must be aligned to 4 bytes")
    words = [word for array in arrays for word in array]
    table = table_address(call, decoder.table)
    return [*words, order.address, order.width, *inner_shape(w.format, *shape), table]


def _launch(
    call: Call, kernel: Kernel, columns: int, rows: int, arguments: Iterable[int], across: int = 32
) -> None:
    """A thread for each of `columns` in each of `rows`."""
    down = _THREADS // across
    call.launch(
        kernel, (ceil_div(columns, across), ceil_div(rows, down)), (across, down), arguments
    )
