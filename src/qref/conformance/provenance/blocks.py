"""Which bits of a block feed an element, found by flipping each in turn and seeing what moves.

The same experiment on a wrong kernel shows which bits it reads instead.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import TypeAlias

import numpy as np

from qref.conformance.case import Remark
from qref.conformance.generator import Generator
from qref.conformance.inputs.row_weights import as_tensor, field_bits, ordinary_blocks, scales_of
from qref.conformance.kernels.calling import KernelFault
from qref.conformance.provenance.layers import explain_layer_element
from qref.conformance.wording import aligned, bits_in, misread, with_bits
from qref.errors import UnsupportedError
from qref.formats import LayerFormat, PlainFormat, QTensor, RowFormat
from qref.numerics import FLOAT32, Array
from qref.ops.dequantize import dequantize
from qref.wording import runs, span

# One position of each block, decoded: uint8 [blocks, bytes] -> float32 [blocks].
_Element: TypeAlias = Callable[[Array], Array]

# In any one block some bits have no effect, as a scale has none on a code of zero.
_FEW_PROBES = 12
# Neighbours in a sorted codebook are much alike. In IQ1's, one bit of the index changes the last
# value of only 2 entries in 2,048.
_MANY_PROBES = 8192

# A kernel that seems to read more stray bits than this is reading outside the block.
_MOST_STRAY_BITS = 32


@cache
def _probes(format: RowFormat, count: int) -> Array:
    return ordinary_blocks(format, Generator("probes"), count)


def _decoded(
    decode: Callable[[QTensor], Array], format: RowFormat, position: int, blocks: Array
) -> Array:
    """An `_Element`, given the first three arguments. Each block is a row of its own."""
    w = as_tensor(format, blocks.copy(), rows=len(blocks))
    values = decode(w)
    if (values.shape, values.dtype) != (w.shape, FLOAT32):
        raise KernelFault("shape", "The output does not fit the probes.")
    return values[:, position].copy()  # a kernel may write its next output to the same buffer


def _differ(one: Array, other: Array) -> Array:
    return np.asarray((one != other) & ~(np.isnan(one) & np.isnan(other)))


def _with_flips(element: _Element, blocks: Array, flips: Array) -> Array:
    """The element of each block under each row of `flips`, bool [rows, bits] -> [rows, blocks]."""
    flipped = np.packbits(flips, axis=1, bitorder="little")[:, None] ^ blocks
    return element(flipped.reshape(-1, blocks.shape[1])).reshape(len(flips), len(blocks))


def _often_read(element: _Element, blocks: Array) -> Array:
    """bool [bits in a block]: those that move the element in one of `blocks`, flipped alone."""
    bits = 8 * blocks.shape[1]
    values = _with_flips(element, blocks, np.eye(1 + bits, bits, -1, bool))  # row 0 flips nothing
    return np.asarray(_differ(values[1:], values[0]).any(axis=1))


def _with_seldom_read(element: _Element, format: RowFormat, known: Array) -> Array:
    """The `known` bits, and those that move the element in too few blocks for `_often_read`.

    Flipping each bit of many blocks would be slow, so all the other bits are flipped at once. Where
    that moves the element, they are flipped one after another, to see at which step it moves.
    """
    blocks = _probes(format, _MANY_PROBES)
    unflipped = element(blocks)
    one_more_each_step = np.tri(1 + len(known), len(known), -1, bool)
    while True:
        (flipped,) = _with_flips(element, blocks, ~known[None])
        moved = blocks[_differ(flipped, unflipped)][:_FEW_PROBES]
        if not len(moved):
            return known
        steps = _with_flips(element, moved, one_more_each_step & ~known)
        found = _differ(steps[1:], steps[:-1]).any(axis=1) & ~known
        if not found.any():  # a kernel whose output depends on more than the block
            return known
        known = known | found


def feeding_bits(format: RowFormat, block: Array, position: int) -> Array:
    """bool [bits in a block]: those that element `position` of `block` is made from."""
    element = partial(_decoded, partial(dequantize, dtype=FLOAT32), format, position)
    # Three more blocks are enough, since the second step finds whatever the first has missed.
    often = _often_read(element, np.vstack([block, _probes(format, 3)]))
    return _with_seldom_read(element, format, often)


def _pieces(format: RowFormat, chosen: Array) -> list[tuple[str, Array]]:
    """Name the chosen bits by field, as in "qs[3] bits 4-7", each with its places in the block."""
    pieces = []
    for field, bits in field_bits(format):
        for which, places in enumerate(bits):
            name = field.name if field.count == 1 else f"{field.name}[{which}]"
            for run in runs(np.flatnonzero(chosen[places]).tolist()):
                pieces.append((bits_in(name, run, len(places)), places[run.start : run.stop]))
    return pieces


def _contents(format: RowFormat, block: Array, chosen: Array) -> str:
    """A line for each piece, with what it holds. A scale is shown whole, as a number."""
    chosen, rows = chosen.copy(), []
    for scale in scales_of(format):
        if not scale.is_byte and chosen[scale.bits].any():
            value = scale.read(block[None])[0, 0]
            scattered = scale.name not in [field.name for field in format.header + format.fields]
            name = f"{scale.name} (scattered)" if scattered else scale.name
            rows.append((name, with_bits(value)))
            chosen[scale.bits] = False
    bits = np.unpackbits(block, bitorder="little")
    for name, places in _pieces(format, chosen):
        binary = "".join(map(str, bits[places][::-1]))
        rows.append((name, f"{int(binary, 2)} (0b{binary})"))
    return aligned(rows)


def explain_element(w: QTensor, row: int, column: int) -> list[Remark]:
    """Where an element of a host tensor is stored, and what is stored there."""
    if isinstance(w.format, LayerFormat):
        return explain_layer_element(w, row, column)
    format = w.row_format
    which, position = divmod(column, format.block_size)
    start, data = format.row_bytes(column - position), w.parts["data"][row]
    block = np.append(data[: format.header_bytes], data[start : start + format.block_bytes])
    if isinstance(format, PlainFormat):
        value = format.values(block)[0, 0]
        return [Remark("Stored", f"{format} {with_bits(value)} in row {row}, column {column}")]
    place = f"bytes {span(range(start, start + format.block_bytes))} of row {row}"
    return [
        Remark("Block", f"position {position} of block {which}, which is {place}"),
        Remark("Fed by", _contents(format, block, feeding_bits(format, block, position))),
    ]


def explain_misreading(
    format: RowFormat, position: int, decode: Callable[[QTensor], Array]
) -> list[Remark]:
    """How the bits that `decode` reads for `position` differ from the right ones."""
    if isinstance(format, PlainFormat):
        return []
    reference = partial(_decoded, partial(dequantize, dtype=FLOAT32), format, position)
    kernel, probes = partial(_decoded, decode, format, position), _probes(format, _FEW_PROBES)
    try:
        if np.array_equal(kernel(probes), reference(probes)):
            return []  # it decodes a lone block rightly, so the fault lies elsewhere
        needed, read = feeding_bits(format, probes[0], position), _often_read(kernel, probes)
        if not read.any() or (read & ~needed).sum() > _MOST_STRAY_BITS:
            return []
        read = _with_seldom_read(kernel, format, read)
    except (KernelFault, UnsupportedError):
        return []
    ignored, stray = (
        [name for name, _ in _pieces(format, bits)] for bits in (needed & ~read, read & ~needed)
    )
    text = misread(ignored, stray) or "reads the right bits, so check what it computes from them"
    return [Remark("Probe", f"For position {position}, your kernel {text}.")]
