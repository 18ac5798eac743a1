"""Tensors for the cases of `dequantize` and `gather`, in any format that is stored as rows."""

import numpy as np

from qref.conformance.generator import Generator
from qref.conformance.inputs import numbers
from qref.conformance.inputs.row_weights import (
    Scale,
    as_blocks,
    as_tensor,
    keeping_scales,
    lone_bytes,
    neutral_blocks,
    ordinary_blocks,
    ordinary_tensor,
    scales_of,
    with_ordinary_scales,
)
from qref.formats import BlockFormat, PlainFormat, QTensor, RowFormat
from qref.formats.codebooks import codebook
from qref.numerics import FLOAT16, Array, bits_of


def short_width(format: RowFormat) -> int:
    """The width of a short row: one block, or a few plain values."""
    return 13 if isinstance(format, PlainFormat) else format.block_size


def strided(format: RowFormat, generator: Generator) -> QTensor:
    """Columns cut from a wider matrix, without a copy."""
    step = short_width(format)
    wider = ordinary_tensor(format, generator, 5, 5 * step).parts["data"]
    start = 0 if format.header else format.row_bytes(step)
    data = wider[:, start : start + format.row_bytes(3 * step)]
    return QTensor(format, (5, 3 * step), {"data": data})


def one_field(format: RowFormat, bits: Array, generator: Generator) -> QTensor:
    """Neutral blocks, but for random values in these `bits` of each."""
    count = 32  # enough to tell the positions of a block apart, even with one-bit codes
    mask = np.packbits(np.isin(np.arange(8 * lone_bytes(format)), bits), bitorder="little")
    varied, still = ordinary_blocks(format, generator, count), neutral_blocks(format, count)
    return as_tensor(format, varied & mask | still & ~mask, rows=4)


def every_code(format: BlockFormat, generator: Generator) -> QTensor:
    # A block holds at least 32 indices, so a large codebook's entries come up 16 times each.
    count = max(256, len(codebook(format.codebook)) // 2 if format.codebook else 0)
    blocks = generator.permutations(count, lone_bytes(format)).astype(np.uint8)
    return as_tensor(format, with_ordinary_scales(format, generator, blocks), rows=16)


def edge_scales(format: RowFormat, scale: Scale, generator: Generator) -> QTensor:
    values = numbers.edges(scale.dtype)[:, None]
    blocks = neutral_blocks(format, len(values))
    for each in scales_of(format):  # another scale is zero, or it would drown the subnormals
        each.write(blocks, values if each is scale else np.zeros((), each.dtype))
    return keeping_scales(format, blocks)


def non_finite_scales(format: RowFormat, scale: Scale, generator: Generator) -> QTensor:
    values = numbers.non_finite(scale.dtype)[:, None]
    blocks = ordinary_blocks(format, generator, len(values))
    scale.write(blocks, values)
    return keeping_scales(format, blocks)


def every_byte_scale(format: RowFormat, scale: Scale, generator: Generator) -> QTensor:
    blocks = generator.bytes(256, format.block_bytes)
    scale.write(blocks, generator.permutations(256, len(scale.bits)).astype(np.uint8))
    return as_tensor(format, blocks, rows=4)


def every_float16_scale(format: RowFormat, generator: Generator) -> QTensor:
    """A block to a row. With two scales, neither may hide the other.

    So infinities and NaNs come first, for one scale at a time. Then the finite values come in
    pairs with the same exponent. Three ordinary rows end the tensor.
    """
    every, scales = bits_of(numbers.every_value(FLOAT16)), scales_of(format)
    is_finite = every & 0x7C00 != 0x7C00
    finite, non_finite = every[is_finite], every[~is_finite]

    parts = []
    for scale in scales:
        parts.append(ordinary_blocks(format, generator, len(non_finite)))
        scale.write(parts[-1], non_finite[:, None])
    parts.append(generator.bytes(len(finite), lone_bytes(format)))
    for which, scale in enumerate(scales):
        partners = finite ^ 0x155 ^ (finite & 1) << 15  # another fraction; at times another sign
        scale.write(parts[-1], (partners if which else finite)[:, None])
    blocks = np.vstack([*parts, ordinary_blocks(format, generator, 3)])
    return as_tensor(format, blocks, rows=len(blocks))


def wide_scales(format: RowFormat, generator: Generator) -> QTensor:
    return keeping_scales(format, _wide_blocks(format, generator), rows=8)


def _wide_blocks(format: RowFormat, generator: Generator) -> Array:
    """128 blocks with finite scales of any size. Each scale's edges are among them."""
    blocks = generator.bytes(128, lone_bytes(format))
    for scale in scales_of(format):
        if not scale.is_byte:
            values, edges = numbers.finite(generator, scale.dtype, 128), numbers.edges(scale.dtype)
            values[generator.permutations(128)[: len(edges)]] = edges
            scale.write(blocks, values[:, None])
    return blocks


def has_infinities(format: PlainFormat) -> bool:
    return format.dtype.kind != "i" and format.block_bytes > 1


def awkward_rows(format: RowFormat, generator: Generator) -> tuple[QTensor, Array]:
    """A table of the values that are hardest to convert, with each row asked for once."""
    if not isinstance(format, PlainFormat):
        float_scales = [scale for scale in scales_of(format) if not scale.is_byte]
        tensors = [non_finite_scales(format, scale, generator) for scale in float_scales]
        parts = [_wide_blocks(format, generator), *(w.parts["data"] for w in tensors)]
    else:
        parts = [generator.bytes(1024, format.block_bytes)]
        if format.block_bytes > 2:
            parts.append(as_blocks(numbers.near_ties(format.dtype)))
        if has_infinities(format):
            parts += [as_blocks(kind(format.dtype)) for kind in (numbers.edges, numbers.non_finite)]
    blocks = np.vstack([part.reshape(-1, lone_bytes(format)) for part in parts])
    blocks = np.vstack([blocks, blocks[: -len(blocks) % 4]])  # up to a multiple of 4
    w = keeping_scales(format, blocks, rows=4)
    return w, np.arange(w.rows, dtype=np.int64).reshape(-1, 4)[:, [2, 0, 3, 1]].ravel()
