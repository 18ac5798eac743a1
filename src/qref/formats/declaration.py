"""What it takes to declare a format: its fields, and a function from fields to numbers."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qref.errors import QrefError
from qref.numerics import FLOAT32, FLOATS, Array, as_dtype, unify_nans
from qref.numerics.dtypes import DType
from qref.numerics.int8 import INT8_BLOCK


@dataclass(frozen=True)
class Field:
    """`count` little-endian numbers of one `type`, under the name that the producer uses.

    `float16_mask` marks the bits of each number that, joined lowest first, make up a float16.
    """

    name: str
    type: str
    count: int
    meaning: str
    float16_mask: int = 0


@dataclass(frozen=True)
class ScaledCodes:
    """Blocks as small integers, and the scale and offset that each group of them shares.

    codes: int8 [blocks, block_size]. scales, offsets: float32 [blocks, groups].
    """

    codes: Array
    scales: Array
    offsets: Array | None = None

    def values(self) -> Array:
        """float32 [blocks, block_size]: scale * code, rounded, then + offset, rounded."""
        blocks, groups = self.scales.shape
        values = self.codes.astype(np.float32, order="C")
        grouped = values.reshape(blocks, groups, values.shape[1] // groups)
        grouped *= self.scales[:, :, None]
        if self.offsets is not None:
            grouped += self.offsets[:, :, None]
        return values


class Format(ABC):
    """A way to store numbers: a `RowFormat` as in GGUF, or a `LayerFormat` of several arrays."""

    name: str

    def __repr__(self) -> str:
        return f"<Format {self.name}>"

    def __str__(self) -> str:
        return self.name

    @property
    @abstractmethod
    def bits_per_weight(self) -> float: ...

    @property
    def int8_group(self) -> int | None:
        """How many of 32 inputs share a scale in "int8": 32, 16, or None if it has no codes."""
        return None

    @property
    def output_dtypes(self) -> tuple[DType, ...]:
        """The dtypes that it decodes to, the default first."""
        return FLOATS

    def output_dtype(self, requested: object) -> DType:
        """The dtype that a caller's `dtype=` argument stands for."""
        dtype = self.output_dtypes[0] if requested is None else as_dtype(requested)
        if dtype not in self.output_dtypes:
            choices = ", ".join(map(str, self.output_dtypes))
            raise QrefError(f"{self.name} does not decode to {dtype}: the choices are {choices}")
        return dtype


@dataclass(frozen=True, repr=False)
class RowFormat(Format):
    """One array, in which a row is its `header` and then blocks of `fields`.

    ggml_type: its id in a GGUF file. block_size: how many values a block holds.
    codebook: the table in `codebooks/` that it indexes, if any.
    shared_page: its page in spec/formats, if it has none under its own name.
    """

    name: str
    ggml_type: int
    block_size: int
    fields: tuple[Field, ...]
    codebook: str | None = dataclasses.field(default=None, kw_only=True)
    header: tuple[Field, ...] = dataclasses.field(default=(), kw_only=True)
    shared_page: str | None = dataclasses.field(default=None, kw_only=True)

    @property
    def page(self) -> str:
        """Its page in spec/formats."""
        return self.shared_page or self.name

    @cached_property
    def layout(self) -> DType:
        """One block as a NumPy record. Every field is an array, even if its count is 1."""
        return _record(self.fields)

    @cached_property
    def header_bytes(self) -> int:
        return _record(self.header).itemsize

    @property
    def block_bytes(self) -> int:
        return self.layout.itemsize

    @property
    def bits_per_weight(self) -> float:
        return 8 * self.block_bytes / self.block_size

    def row_bytes(self, width: int) -> int:
        """The size of a row of `width` values."""
        if width % self.block_size:
            raise QrefError(
                f"a row of {width} values is no multiple of {self.name}'s block of "
                f"{self.block_size}"
            )
        return self.header_bytes + width // self.block_size * self.block_bytes

    def parse(self, data: Array) -> Array:
        """uint8 of any shape -> records [blocks]; `blocks["qs"]` is then [blocks, count].

        With a header, `data` is [rows, row bytes], and each record has its row's header too.
        """
        if self.header:
            count = (data.shape[1] - self.header_bytes) // self.block_bytes
            headers = data[:, : self.header_bytes].repeat(count, axis=0)
            blocks = data[:, self.header_bytes :].reshape(len(headers), self.block_bytes)
            return np.hstack([headers, blocks]).reshape(-1).view(_record(self.header + self.fields))
        return np.ascontiguousarray(data).reshape(-1).view(self.layout)

    @abstractmethod
    def values(self, data: Array) -> Array:
        """uint8 of any shape -> [blocks, block_size], in the dtype that defines the format."""


@dataclass(frozen=True, repr=False)
class BlockFormat(RowFormat):
    """A format whose values are integers times scales. They are defined in float32.

    `decode` takes the records that `parse` gives, in which each field is [blocks, count].
    """

    decode: Callable[[Array], ScaledCodes]

    def scaled_codes(self, data: Array) -> ScaledCodes:
        with np.errstate(over="ignore", invalid="ignore"):  # a scale may be any bit pattern
            return self.decode(self.parse(data))

    def values(self, data: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            return unify_nans(self.scaled_codes(data).values())

    @cached_property
    def _block_of_zeros(self) -> ScaledCodes:
        """Any block would do: only the shapes that the decoder gives are read."""
        return self.scaled_codes(np.zeros((1, self.row_bytes(self.block_size)), np.uint8))

    @property
    def group_size(self) -> int:
        """How many consecutive values share a scale."""
        return self.block_size // int(self._block_of_zeros.scales.shape[1])

    @property
    def int8_group(self) -> int | None:
        return min(self.group_size, INT8_BLOCK)

    @property
    def has_offsets(self) -> bool:
        return self._block_of_zeros.offsets is not None


@dataclass(frozen=True, repr=False)
class PlainFormat(RowFormat):
    """One ordinary number after another: a block of one value with one field."""

    @cached_property
    def dtype(self) -> DType:
        return np.dtype(self.fields[0].type)

    @cached_property
    def output_dtypes(self) -> tuple[DType, ...]:
        if self.dtype.kind == "i":  # a table of ids stays exact unless floats are asked for
            return (self.dtype, *FLOATS)
        return (*FLOATS, self.dtype) if self.dtype.itemsize > FLOAT32.itemsize else FLOATS

    def values(self, data: Array) -> Array:
        return self.parse(data)[self.fields[0].name]


def _record(fields: tuple[Field, ...]) -> DType:
    return np.dtype([(field.name, field.type, (field.count,)) for field in fields])
