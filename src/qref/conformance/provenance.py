"""Which bits of a block feed an element, found by flipping each in turn and seeing what moves.

The same experiment on a wrong kernel shows which bits it reads instead.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from qref.conformance.blocks import as_tensor, field_bits, lone_bytes, ordinary_blocks, scales_of
from qref.conformance.calling import KernelFault
from qref.conformance.case import Remark
from qref.conformance.generator import Generator
from qref.conformance.layer_provenance import explain_layer_element
from qref.conformance.wording import hexadecimal, number
from qref.errors import UnsupportedError
from qref.formats import LayerFormat, PlainFormat, QTensor, RowFormat
from qref.numerics import FLOAT32, Array
from qref.ops.dequantize import dequantize
from qref.wording import listed, runs, span

# In any one block some bits have no effect, as a scale has none on a code of zero.
_PROBES = 12

# A kernel that seems to read more stray bits than this is reading outside the block.
_MOST_STRAY_BITS = 32


def _flipped(format: RowFormat, blocks: Array) -> QTensor:
    """A block to a row: `blocks` as they are, then with bit 0 flipped, then with bit 1..."""
    bits = 8 * lone_bytes(format)
    flips = np.packbits(np.eye(bits + 1, bits, -1, np.uint8), axis=1, bitorder="little")
    every = (flips[:, None] ^ blocks).reshape(-1, lone_bytes(format))
    return as_tensor(format, every, rows=len(every))


def _moved(values: Array, count: int) -> Array:
    """One element of each row of `_flipped`, for `count` blocks -> bool [bits]."""
    before, after = values[:count], values[count:].reshape(-1, count)
    changed: Array = (after != before) & ~(np.isnan(after) & np.isnan(before))
    return np.asarray(changed.any(axis=1))


@cache
def _probes(format: RowFormat) -> Array:
    return ordinary_blocks(format, Generator("probes"), _PROBES)


def feeding_bits(format: RowFormat, block: Array, position: int) -> Array:
    """bool [bits in a block]: those that element `position` of `block` is made from."""
    blocks = np.vstack([block, _probes(format)])
    return _moved(dequantize(_flipped(format, blocks), FLOAT32)[:, position], len(blocks))


def _pieces(format: RowFormat, chosen: Array) -> list[tuple[str, Array]]:
    """Name the chosen bits by field, as in "qs[3] bits 4-7", each with its places in the block."""
    pieces = []
    for field, bits in field_bits(format):
        for which, places in enumerate(bits):
            name = field.name if field.count == 1 else f"{field.name}[{which}]"
            for run in runs(np.flatnonzero(chosen[places]).tolist()):
                part = f" bit{'s' * (len(run) > 1)} {span(run)}" * (len(run) < len(places))
                pieces.append((name + part, places[run.start : run.stop]))
    return pieces


def _contents(format: RowFormat, block: Array, chosen: Array) -> str:
    """A line for each piece, with what it holds. A scale is shown whole, as a number."""
    chosen, rows = chosen.copy(), []
    for scale in scales_of(format):
        if not scale.is_byte and chosen[scale.bits].any():
            value = scale.read(block[None])[0, 0]
            scattered = scale.name not in [field.name for field in format.header + format.fields]
            name = f"{scale.name} (scattered)" if scattered else scale.name
            rows.append((name, f"{number(value)} ({hexadecimal(value)})"))
            chosen[scale.bits] = False
    bits = np.unpackbits(block, bitorder="little")
    for name, places in _pieces(format, chosen):
        binary = "".join(map(str, bits[places][::-1]))
        rows.append((name, f"{int(binary, 2)} (0b{binary})"))
    width = max(len(name) for name, _ in rows)
    return "\n".join(f"{name:{width}} = {contents}" for name, contents in rows)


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
        where = f"row {row}, column {column}"
        return [Remark("Stored", f"{format} {number(value)} ({hexadecimal(value)}) in {where}")]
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
    # The few unflipped blocks come first, and show whether the fault is in decoding a block at all.
    for probes in (as_tensor(format, _probes(format), _PROBES), _flipped(format, _probes(format))):
        expected = dequantize(probes, FLOAT32)
        try:
            actual = decode(probes)
        except (KernelFault, UnsupportedError):
            return []
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            return []
        got, wanted = actual[:, position], expected[:, position]
        if np.array_equal(got[:_PROBES], wanted[:_PROBES]):
            return []

    read, needed = _moved(got, _PROBES), _moved(wanted, _PROBES)
    if not read.any() or (read & ~needed).sum() > _MOST_STRAY_BITS:
        return []
    claims = [
        f"{verb} {listed([name for name, _ in _pieces(format, bits)])}"
        for verb, bits in (("ignores", needed & ~read), ("wrongly reads", read & ~needed))
        if bits.any()
    ]
    text = ", and ".join(claims) or "reads the right bits, so check what it computes from them"
    return [Remark("Probe", f"For position {position}, your kernel {text}.")]
