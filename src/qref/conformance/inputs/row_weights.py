"""Packed test data for any format, built from its declared fields. Blocks are uint8 [n, bytes].

Where a format has a row header, each block here starts with one, as if it were a row of its own.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from qref.conformance.generator import Generator
from qref.conformance.inputs import numbers
from qref.formats import Field, PlainFormat, QTensor, RowFormat
from qref.numerics import FLOAT16, Array, bits_of
from qref.numerics.dtypes import DType

# Scales that are declared as plain bytes, and the byte that stands for 1.
_BYTE_SCALES = {("ggml.mxfp4", "e"): 127, ("ggml.nvfp4", "d"): 0x38}

# Sums that are stored for a matmul's sake. They are floats, but they scale nothing.
_NOT_SCALES = {("q8_1", "s")}


def has_few_cases(format: RowFormat) -> bool:
    """ik_llama.cpp's types get only the cases that depend on the layout of a block."""
    return format.name.startswith("ik.")


def lone_bytes(format: RowFormat) -> int:
    """The size of one block, with a header of its own."""
    return format.row_bytes(format.block_size)


@dataclass(frozen=True, eq=False)
class Scale:
    """The floating-point numbers of one field.

    `bits` [count, width] gives the place in a block of each of their bits. `one` is the bits of 1.
    """

    name: str
    dtype: DType
    bits: Array
    one: int

    @property
    def is_byte(self) -> bool:
        return self.dtype.itemsize == 1

    def read(self, blocks: Array) -> Array:
        """[n, count], of `dtype`."""
        bits = (blocks[:, self.bits // 8] >> self.bits % 8 & 1) << np.arange(self.bits.shape[1])
        return numbers.from_bits(bits.sum(axis=2), self.dtype)

    def write(self, blocks: Array, values: Array) -> None:
        """Store `values`, which broadcast to [n, count]."""
        patterns = np.broadcast_to(bits_of(values), (len(blocks), len(self.bits)))
        first, places = int(self.bits[0, 0]), self.bits.ravel()
        if first % 8 == 0 and (places == first + np.arange(len(places))).all():  # whole bytes
            stored = patterns.astype(f"u{self.dtype.itemsize}", order="C").view(np.uint8)
            blocks[:, first // 8 :][:, : stored.shape[1]] = stored
            return
        for byte in np.unique(self.bits // 8):
            column = blocks[:, byte].copy()
            for which, place in np.argwhere(self.bits // 8 == byte).tolist():
                shift = int(self.bits[which, place]) % 8
                bit = (patterns[:, which] >> place & 1).astype(np.uint8)
                column = column & (0xFF ^ 1 << shift) | bit << shift
            blocks[:, byte] = column

    def ordinary(self, generator: Generator, count: int) -> Array:
        """What `write` takes for `count` blocks: values that neither overflow nor vanish."""
        if self.is_byte:
            steps = generator.integers(-8, 4, count, len(self.bits))
            return (self.one + steps).astype(np.uint8)
        return numbers.ordinary(generator, self.dtype, count, len(self.bits))


def field_bits(format: RowFormat) -> Iterator[tuple[Field, Array]]:
    """Each field, and the place in a block of each of its bits: [count, bits per number]."""
    start = 0
    for field in format.header + format.fields:
        width = 8 * np.dtype(field.type).itemsize
        yield field, start + np.arange(field.count * width).reshape(field.count, width)
        start += field.count * width


@cache
def scales_of(format: RowFormat) -> tuple[Scale, ...]:
    """The floating-point scales and minimums of a block format."""
    if isinstance(format, PlainFormat):
        return ()
    scales = []
    for field, bits in field_bits(format):
        dtype, key = np.dtype(field.type), (format.name, field.name)
        if field.float16_mask:
            marked = [place for place in range(bits.shape[1]) if field.float16_mask >> place & 1]
            scales.append(Scale("d", FLOAT16, bits[:, marked].reshape(1, 16), 0x3C00))
        elif key in _BYTE_SCALES:
            scales.append(Scale(field.name, dtype, bits, _BYTE_SCALES[key]))
        elif dtype.kind == "f" and key not in _NOT_SCALES:
            scales.append(Scale(field.name, dtype, bits, int(bits_of(np.ones((), dtype)))))
    return tuple(scales)


def as_blocks(values: Array) -> Array:
    """The blocks of a plain format that hold `values`."""
    return np.ascontiguousarray(values).reshape(-1, 1).view(np.uint8)


def with_ordinary_scales(format: RowFormat, generator: Generator, blocks: Array) -> Array:
    for scale in scales_of(format):
        scale.write(blocks, scale.ordinary(generator, len(blocks)))
    return blocks


def ordinary_blocks(format: RowFormat, generator: Generator, count: int) -> Array:
    """Random codes under scales of a moderate size."""
    if isinstance(format, PlainFormat):
        return as_blocks(numbers.ordinary(generator, format.dtype, count))
    return with_ordinary_scales(format, generator, generator.bytes(count, lone_bytes(format)))


def neutral_blocks(format: RowFormat, count: int) -> Array:
    """Scales of 1 and every other bit set, which reads the same in any order of bits."""
    blocks = np.full((count, lone_bytes(format)), 0xFF, np.uint8)
    for scale in scales_of(format):
        scale.write(blocks, numbers.from_bits(scale.one, scale.dtype))
    return blocks


def ordinary_tensor(format: RowFormat, generator: Generator, *shape: int) -> QTensor:
    if format.header:
        rows = generator.bytes(math.prod(shape[:-1]), format.row_bytes(shape[-1]))
        return QTensor(format, shape, {"data": with_ordinary_scales(format, generator, rows)})
    blocks = ordinary_blocks(format, generator, math.prod(shape) // format.block_size)
    return QTensor(format, shape, {"data": blocks})


def plain_tensor(format: PlainFormat, values: Array) -> QTensor:
    return QTensor(format, values.shape, {"data": values.astype(format.dtype)})


def by_scale(format: RowFormat, data: Array) -> Array:
    """A tensor's bytes, cut for `Scale` to read and write: in blocks, or in rows under a header."""
    return data if format.header else data.reshape(-1, format.block_bytes)


def as_tensor(format: RowFormat, blocks: Array, rows: int = 1) -> QTensor:
    """Each row keeps the header of its first block."""
    count, start = len(blocks) // rows, format.header_bytes
    if format.header:
        blocks = np.hstack([blocks[::count, :start], blocks[:, start:].reshape(rows, -1)])
    return QTensor(format, (rows, count * format.block_size), {"data": blocks})


def keeping_scales(format: RowFormat, blocks: Array, rows: int = 1) -> QTensor:
    """`as_tensor`, but with a row for each block where a header would otherwise be lost."""
    return as_tensor(format, blocks, len(blocks) if format.header else rows)
