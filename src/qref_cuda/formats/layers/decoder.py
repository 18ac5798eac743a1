"""What Python must know of a decoder in this folder, and the blocks that it can fill."""

import math
from dataclasses import dataclass
from functools import singledispatch
from typing import Literal, NamedTuple

from qref.errors import UnsupportedError
from qref.formats import Format
from qref.integers import round_up
from qref_cuda.formats.blocks import Blocks
from qref_cuda.runtime.spelling import instance

# The group of a scale that covers a whole axis. No axis may be this long.
WHOLE_AXIS = 2**30

_BYTES = {"e4m3": 1, "e8m0": 1, "i16": 2, "f16": 2, "bf16": 2, "f32": 4}  # a Constant has none
_WINDOW_RATES = range(11)  # doubled; see trellis.cuh


class Ordering(NamedTuple):
    """The part that gives the order of the sum, and what it lists for each place or input."""

    part: str
    stated: Literal["inputs", "places", "groups"]
    group_size: int = 1


class Reads(NamedTuple):
    """For each array of layer.cuh's Layer, what the part behind it `holds`.

    An array has no data if the format has no such part.
    """

    codes: str = "codes"
    scales: str = "scales"
    extras: str = "zeros"
    factors: str = "factors"
    tables: str = "tables"


@dataclass(frozen=True, kw_only=True)
class Decoder:
    """A format's decoder. The strings are C++ types, as layer.cuh and terms.cuh explain them.

    type: the struct that derives from Layer, which `reads` the format's parts.
    element, bits: what a code stands for, and its width.
    group: how many neighbouring inputs share their `scale` and `extra`.
    rule: how the three make a value. With `has_one_extra`, its extra is the same along a row.
    offsets: int8 turns the extra into an offset, and does not subtract it from the codes.
    table: the decoder's codebook.
    bands: how many equal bands of outputs share words of memory.
    """

    type: str
    reads: Reads = Reads()  # noqa: RUF009
    element: str
    bits: int = 0
    group: int = 1
    scale: str = "f32"
    extra: str = "Constant<0>"
    rule: str = "LessZero<>"
    offsets: bool = False
    has_one_extra: bool = False
    table: bytes = b""
    ordering: Ordering | None = None
    bands: int = 1

    def blocks(self, width: int) -> Blocks | None:
        """For rows of `width`. There are none unless runs of 16 share a scale and 32 fill a row."""
        size = math.gcd(width, 256)
        group = math.gcd(size, self.group)
        if size < 32 or group < 16:
            return None
        groups = size // group
        scales = round_up(groups * _BYTES.get(self.scale, 0), 4)
        extras = (1 if self.has_one_extra else groups) * _BYTES.get(self.extra, 0)
        # Blocks are whole words, and 256 values are whole chunks of 16 bytes.
        nbytes = round_up(size * self.bits // 8 + scales + extras, max(size // 16, 4))
        terms = (self.element, self.scale, self.extra, self.rule, self.offsets)
        name = instance("CodeBlocks", *terms, size, nbytes, group)
        table = self.table if self.element.startswith("Table") else b""
        return Blocks.of(name, size, nbytes, group, has_offsets=self.offsets, table=table)


@dataclass(frozen=True, kw_only=True)
class TrellisDecoder(Decoder):
    """Its codes overlap, and are read as 32-bit words. Its values are float16."""

    doubled_rate: int

    def blocks(self, width: int) -> Blocks | None:
        size = math.gcd(width, 256)
        if size < 32 or self.doubled_rate not in _WINDOW_RATES:
            return None
        name = instance("Windows", self.element, self.doubled_rate, size)
        return Blocks.of(name, size, nbytes=size, group=size)


@singledispatch
def describe(format: Format, out: str) -> Decoder:
    """Each family registers its own, in the module beside its header."""
    raise UnsupportedError(f"the CUDA backend has no decoder for {format}")
