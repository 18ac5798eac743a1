"""One stored array of a layer, and where each number lies in it.

A `Part` states its layout once. Reading, packing and the provenance of bits all follow from it.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from qref.errors import QrefError
from qref.integers import ceil_div
from qref.numerics import Array, bits_of
from qref.numerics.dtypes import DType

# One integer or integer array for each axis. They broadcast together, as in NumPy's indexing.
Index: TypeAlias = tuple[Any, ...]

# Packing and unpacking this many numbers at a time bounds the memory that their indices take.
_SLICE = 2**18


class Randomness(Protocol):
    """What `Part.example` may draw from: the conformance suite's generator."""

    def integers(self, low: int, high: int, *shape: int) -> Array: ...

    def permutations(self, *shape: int) -> Array: ...


@dataclass(frozen=True)
class Part:
    """An array under its on-disk `name`, `dtype` and `shape`. It holds the numbers `holds`.

    With `bits`, the words along `axis` are one stream of unsigned numbers of that width, lowest
    bit first, which may cross from one word into the next. With `per_word` too, each word holds
    that many and its top bits are unused. A *slot* is an element, or one number of a stream.

    So a number is found in up to three steps. For a code of GPTQ at 4 bits:

        index (n, k)  --place-->  slot (k, n)  --bits, axis-->  bit 4 * k of column n

    extent: the shape of the numbers as a decoder indexes them, if not that of the slots.
    place: from an index into the numbers to the index of its slot, if they differ.
    padding: what `pack` puts in the slots that hold no number.
    is_scale: they are floats that scale or shift codes. A uint8 scale is an exponent plus 127.
    neutral: the scale that leaves codes as they are.
    example: makes valid numbers, for a part in which not every bit pattern is valid.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    meaning: str
    _: KW_ONLY
    holds: str
    bits: int = 0
    axis: int = -1
    per_word: int = 0
    extent: tuple[int, ...] | None = None
    place: Callable[..., Index] | None = None
    padding: int = 0
    is_scale: bool = False
    neutral: float = 1
    example: Callable[[Randomness], Array] | None = None

    @property
    def word_bits(self) -> int:
        return 8 * np.dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.word_bits // 8

    @property
    def slots(self) -> tuple[int, ...]:
        """`shape`, but counting numbers and not words along a stream."""
        if not self.bits:
            return self.shape
        words = self.shape[self.axis]
        count = words * self.per_word if self.per_word else words * self.word_bits // self.bits
        return self.along_axis(self.shape, count)

    @property
    def numbers_shape(self) -> tuple[int, ...]:
        return self.slots if self.extent is None else self.extent

    @property
    def _numbers_dtype(self) -> DType:
        """For a stream, the least unsigned type that holds its numbers."""
        return np.min_scalar_type(2**self.bits - 1) if self.bits else np.dtype(self.dtype)

    def along_axis(self, index: Index, value: Any) -> Index:
        """`index` with `value` on the axis of the stream."""
        changed = list(index)
        changed[self.axis] = value
        return tuple(changed)

    def slot_of(self, index: Index) -> Index:
        return self.place(*index) if self.place else index

    def first_bit(self, slot: Index) -> Index:
        """The same index, but counting bits along the stream."""
        number = slot[self.axis]
        if self.per_word:
            bit = number // self.per_word * self.word_bits + number % self.per_word * self.bits
            return self.along_axis(slot, bit)
        return self.along_axis(slot, number * self.bits)

    def read(self, stored: Array, index: Index) -> Array:
        """The numbers at `index`: in the part's dtype, or from a stream as int32."""
        slot = self.slot_of(index)
        if self.bits:
            return self.read_bits(stored, self.first_bit(slot), self.bits)
        return np.asarray(stored.reshape(-1).take(self._flat(slot)))

    def read_bits(self, stored: Array, start: Index, width: Any) -> Array:
        """int32: `width` bits, at most a word's, from bit `start[axis]` of a stream upwards."""
        words = bits_of(stored).reshape(-1)
        bit = start[self.axis]
        at = self._flat(self.along_axis(start, bit // self.word_bits))
        shift = np.asarray(bit & (self.word_bits - 1), np.uint32)
        found = words.take(at) >> shift
        if np.any(shift + width > self.word_bits):  # the rest is at the bottom of the next word
            stride = math.prod(self.shape[self.axis :][1:])
            found |= words.take(at + stride, mode="clip") << (self.word_bits - shift)
        return np.asarray(found & np.asarray(2 ** np.int64(width) - 1, np.uint32), np.int32)

    def unpack(self, stored: Array) -> Array:
        """All its numbers, in `numbers_shape`."""
        numbers = np.empty(self.numbers_shape, self._numbers_dtype)
        for span, index in _sweep(numbers.shape):
            numbers[span] = self.read(stored, index)
        return numbers

    def pack(self, numbers: Array) -> Array:
        """The inverse of `unpack`. Bits outside every slot are zero."""
        self._check_fit(numbers)
        slots = np.zeros(self.slots, self._numbers_dtype)
        if self.padding:
            slots[...] = self.padding
        for span, index in _sweep(numbers.shape):
            slots[self.slot_of(index)] = numbers[span]
        return self._stream(slots) if self.bits else slots

    def _stream(self, slots: Array) -> Array:
        """Slots -> words, a `period` at a time: the fewest slots that end with a word."""
        size, length = self.word_bits, self.shape[self.axis]
        period = self.per_word or size // math.gcd(size, self.bits)
        step = ceil_div(period * self.bits, size)  # the words of a period
        stored = np.zeros(self.shape, self.dtype)
        words, slots = (np.moveaxis(a, self.axis, -1) for a in (bits_of(stored), slots))
        for slot in range(period):  # this slot of every period at once
            word, shift = divmod(slot * self.bits, size)
            numbers = slots[..., slot::period].astype(words.dtype)
            stop = min(numbers.shape[-1] * step, length)
            words[..., word:stop:step] |= numbers << shift
            if shift + self.bits > size:
                words[..., word + 1 : stop : step] |= numbers >> (size - shift)
        return stored

    def _check_fit(self, numbers: Array) -> None:
        if not isinstance(numbers, np.ndarray) or numbers.shape != self.numbers_shape:
            raise QrefError(f"{self.holds} must be an array of shape {list(self.numbers_shape)}")
        dtype = np.dtype(self.dtype)
        if not self.bits and numbers.dtype == dtype:
            return
        if numbers.dtype.kind not in "iu" or not (self.bits or dtype.kind in "iu"):
            wanted = "integers" if self.bits else dtype
            raise QrefError(f"{self.holds} must be {wanted}, not {numbers.dtype}")
        low, high = 0, 2**self.bits - 1
        if not self.bits:
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        if numbers.size and not low <= int(numbers.min()) <= int(numbers.max()) <= high:
            raise QrefError(f"{self.holds} must lie between {low} and {high}")

    def _flat(self, index: Index) -> Any:
        """int64: where `index` is in the stored array, once that is flattened."""
        offsets = (i * math.prod(self.shape[axis + 1 :]) for axis, i in enumerate(index))
        return sum(offsets, np.int64(0))


def transposed(row: Array, column: Array) -> Index:
    """The `place` of a part that is stored input-major."""
    return column, row


def _sweep(shape: tuple[int, ...]) -> Iterator[tuple[Index, Index]]:
    """Slices that cover an array, each with the indices of its elements."""
    if not shape:
        yield (), ()
    elif math.prod(shape):
        step = max(_SLICE // math.prod(shape[1:]), 1)
        for start in range(0, shape[0], step):
            rows = np.arange(start, min(start + step, shape[0]))
            yield (slice(start, start + step),), np.ix_(rows, *map(np.arange, shape[1:]))
