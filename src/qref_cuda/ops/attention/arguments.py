"""A call's arrays as the structs that the kernels take."""

from typing import Any, NamedTuple

from qref.arguments.attention import AttentionPlan
from qref.errors import QrefError
from qref.formats import CacheFormat, Format, PlainFormat, QTensor
from qref.numerics import FLOATS
from qref_cuda.formats import codebook_address, packed_rows
from qref_cuda.formats.caches import CacheParts, in_whole_eights
from qref_cuda.runtime.arrays import DeviceArray, dense_strides
from qref_cuda.runtime.call import Call


class Heads(NamedTuple):
    """See softmax.cuh. With no address it stands for an array that was not given."""

    address: int = 0
    type: int = 0
    size: int = 0
    token_pitch: int = 0
    head_pitch: int = 0

    @classmethod
    def of(cls, array: DeviceArray, what: str) -> "Heads":
        type = FLOATS.index(array.dtype)
        return cls(array.address, type, array.shape[-1], *_row_pitches(array, what))

    @classmethod
    def of_sinks(cls, call: Call, sinks: Any) -> "Heads":
        if sinks is None:
            return cls()
        array = call.read(sinks, "sinks")
        return cls(array.address, FLOATS.index(array.dtype), 1, 0, *_pitches(array))

    def is_regular(self) -> bool:
        return self.size % 8 == 0 and _aligned(16, self.address, self.token_pitch, self.head_pitch)


class Cache(NamedTuple):
    """See tiles.cuh."""

    decoder: tuple[int, ...]  # its members
    address: int
    size: int
    page_pitch: int
    slot_pitch: int
    head_pitch: int

    @classmethod
    def of(cls, call: Call, plan: AttentionPlan, cache: Any, what: str) -> "Cache":
        if not isinstance(cache, QTensor):
            array = call.read(cache, what)
            *pages, slot, head = _row_pitches(array, what)
            return cls((0,), array.address, array.shape[-1], pages[0] if pages else 0, slot, head)
        decoder: tuple[int, ...]
        if isinstance(cache.format, CacheFormat):
            parts = CacheParts.of(call, cache)
            rows, decoder = parts.codes, parts.decoder
        else:
            rows, decoder = packed_rows(call, cache), (codebook_address(call, cache.format),)
        slot_pitch = plan.kv_heads * rows.pitch
        pitches = (plan.page_size * slot_pitch, slot_pitch, rows.pitch)
        return cls(decoder, rows.address, rows.width, *pitches)

    @property
    def words(self) -> tuple[int, ...]:
        return (*self.decoder, *self[1:])

    def is_regular(self, format: Format) -> bool:
        """Whether it can be read in whole, aligned eights. A block format always can."""
        if isinstance(format, CacheFormat):
            return in_whole_eights(format, self.address, self.size)
        if not isinstance(format, PlainFormat):
            return True
        places = (self.address, self.page_pitch, self.slot_pitch, self.head_pitch)
        return self.size % 8 == 0 and _aligned(min(8 * format.block_bytes, 16), *places)


def batch_words(call: Call, plan: AttentionPlan, indices: dict[str, Any]) -> list[int]:
    """batch.cuh's Batch. `indices` are query_starts, key_lengths and page_table, in that order."""
    words: list[int] = []
    for what, given in indices.items():
        if given is None:
            words += (0, 0, 0, 0)
        else:
            array = call.read(given, what)
            row, *column = _pitches(array)
            words += (array.address, array.dtype.itemsize, row, column[0] if column else 0)
    tokens = (plan.tokens, plan.sequences, plan.tokens // plan.sequences, plan.group)
    return [*words, *tokens, plan.pages, plan.page_size, plan.capacity, plan.before, plan.after]


def _pitches(array: DeviceArray) -> list[int]:
    """In bytes. That of an axis of one is never used, so it must not spoil the alignment."""
    strides = array.strides or dense_strides(array.shape, array.dtype)
    return [stride if n > 1 else 0 for n, stride in zip(array.shape, strides, strict=True)]


def _row_pitches(array: DeviceArray, what: str) -> list[int]:
    *outer, last = _pitches(array)
    if array.shape[-1] > 1 and last != array.dtype.itemsize:
        raise QrefError(f"the last axis of {what} must be contiguous")
    return outer


def _aligned(alignment: int, *places: int) -> bool:
    return all(place % alignment == 0 for place in places)
