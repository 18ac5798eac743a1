"""The host's side of rows.cuh: strided operands, outputs that may be views, and teams."""

import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from qref.launch import ceil_div
from qref.launch.rows import RowLayout, next_power_of_two, row_layout
from qref.numerics.dtypes import DType
from qref_cuda.runtime.arrays import DeviceArray
from qref_cuda.runtime.call import Call
from qref_cuda.runtime.spelling import element_type

_BYTES_IN_FLIGHT = 64  # what each thread asks of memory before it waits
_FEWEST_LANES = 4  # narrower rows are not worth kernels of their own
_BLOCK = 128  # threads, where a row needs less than a warp


class Rows(NamedTuple):
    """An array as a kernel's `Rows`. Without a dtype it stands for one that was not given."""

    address: int = 0
    layout: RowLayout = RowLayout(0)
    dtype: DType | None = None

    @classmethod
    def of(cls, array: DeviceArray, what: str, width: int) -> "Rows":
        layout = row_layout(what, array.shape, value_strides(array), width)
        return cls(array.address, layout, array.dtype)

    @property
    def type(self) -> str:
        return "None" if self.dtype is None else element_type(self.dtype)


class RowCall(Call):
    """A call that takes any view which `row_layout` describes, and has one result or several."""

    def __init__(self, inputs: Iterable[Any], outs: Iterable[Any], stream: Any) -> None:
        super().__init__([*inputs, *outs], None, stream)

    def source(self, array: Any, what: str, width: int) -> Rows:
        return Rows() if array is None else Rows.of(self.read(array, what), what, width)

    def target(self, out: Any, shape: tuple[int, ...], dtype: DType, width: int) -> Rows:
        """Where the next result goes: the caller's `out`, checked, or new memory."""
        return Rows.of(self._add_result(out, shape, dtype), "out", width)


class Team(NamedTuple):
    """The `threads` that share a row, each moving `octets` runs of 8 values at a time.

    A block has a team for each of `rows` rows.
    """

    threads: int
    rows: int
    octets: int
    regular: bool

    @classmethod
    def of(cls, operands: Sequence[Rows], width: int, most_threads: int) -> "Team":
        """The first two `operands` are the ones that stream in. `most_threads` is a power of 2."""
        regular = is_regular(operands, width)
        octets = octets_per_thread(operands[:2], regular)
        threads = max(ceil_div(width, 8 * octets), _FEWEST_LANES)
        if threads > 32:
            return cls(min(32 * ceil_div(threads, 32), most_threads), 1, octets, regular)
        lanes = next_power_of_two(threads)
        return cls(lanes, _BLOCK // lanes, octets, regular)

    @property
    def block(self) -> tuple[int, int]:
        return self.threads, self.rows

    @property
    def tile_size(self) -> int:
        """How much of a row it holds at once."""
        return 8 * self.octets * self.threads

    @property
    def template_arguments(self) -> tuple[int, int, bool]:
        """Those of the kernel's `Team`: lanes, octets and regular."""
        return min(self.threads, 32), self.octets, self.regular


def value_strides(array: DeviceArray) -> tuple[int, ...] | None:
    size = array.dtype.itemsize
    return None if array.strides is None else tuple(stride // size for stride in array.strides)


def is_regular(operands: Iterable[Rows], *lengths: int) -> bool:
    """Whether the operands can be moved in whole octets, in stretches of these `lengths`."""
    aligned = all(rows.layout.in_octets(rows.address) for rows in operands)
    return aligned and all(length % 8 == 0 for length in lengths)


def octets_per_thread(inputs: Iterable[Rows], regular: bool) -> int:
    octet_bytes = sum(8 * rows.dtype.itemsize for rows in inputs if rows.dtype is not None)
    return max(_BYTES_IN_FLIGHT // next_power_of_two(octet_bytes), 1) if regular else 1


def row_words(operands: Sequence[Rows]) -> list[int]:
    return [word for rows in operands for word in (rows.address, *rows.layout)]


def number_words(*numbers: float) -> tuple[int, ...]:
    """Each as a kernel's `Number`."""
    return struct.unpack(f"<{len(numbers)}I", struct.pack(f"<{len(numbers)}f", *numbers))
