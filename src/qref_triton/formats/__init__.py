"""One decoder for each format. Defining `decode_<name>` anywhere in this package registers it.

A block format's decoder turns an *octet*, eight consecutive values, into integers and scales:

    decode(block, group, octet, codebook) -> first, second, scale, offset

`block` points to a block's bytes, `group` counts runs of 32 values within it, and `octet` is 0
to 3 within the group. `first` and `second` are words of four int8 codes, lowest byte first, and
a value is `scale * code + offset` in float32. A format without offsets returns 0.0 for them.
An int8 has no -0, so the decoder of a format that has one is marked `gives_minus_zero`.

Decoders are elementwise, so each thread decodes its own octet and a kernel may arrange octets in
any shape. When a kernel takes all four octets of a group, the compiler merges what they share.

A plain format's decoder only says what a stored number means: `decode(stored) -> value`.
Formats that are not rows of blocks have decoders of another kind: see `layers`.
"""

import importlib
import math
import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

from qref.errors import UnsupportedError
from qref.formats import BlockFormat, CacheFormat, Format, LayerFormat, find_row_format
from qref_triton.formats.layers import Family


@dataclass(frozen=True, repr=False)
class Decoder:
    """What a kernel knows about a format when it is compiled."""

    name: str
    decode: Any
    block_size: int
    block_bytes: int
    group_size: int
    has_offsets: bool
    header_bytes: int  # a header starts with the scale of its row, of 16 or else of 32 bits

    is_layer: ClassVar[bool] = False
    is_cache: ClassVar[bool] = False

    def __repr__(self) -> str:
        return f"{self.name}_{self.block_size}_{self.block_bytes}_{self.group_size}"

    @property
    def is_plain(self) -> bool:
        return self.block_size == 1

    @property
    def parts(self) -> int:
        """How many scales lie under 32 values."""
        return 2 if self.group_size == 16 else 1

    @property
    def has_minus_zero(self) -> bool:
        return hasattr(self.decode, "gives_minus_zero")

    @property
    def alignment(self) -> int:
        """Blocks must start at multiples of this. All in a row do, if the first does."""
        return math.gcd(self.header_bytes, self.block_bytes, 8)


def gives_minus_zero(decode: Any) -> Any:
    """Goes above `@triton.jit`, on a decoder whose code -128 stands for -0."""
    decode.gives_minus_zero = True
    return decode


def has_decoder(format: Format) -> bool:
    if isinstance(format, CacheFormat):  # see `caches`
        return True
    if isinstance(format, LayerFormat):
        return format.family in _families()
    return _identifier(format) in _row_decoders()


@cache
def find_decoder(format: Format) -> Decoder:
    _require_decoder(format)
    format, name = find_row_format(format), _identifier(format)
    return Decoder(
        name,
        _row_decoders()[name],
        format.block_size,
        format.block_bytes,
        group_size=format.group_size if isinstance(format, BlockFormat) else 1,
        has_offsets=isinstance(format, BlockFormat) and format.has_offsets,
        header_bytes=format.header_bytes,
    )


def find_family(format: LayerFormat) -> Family:
    _require_decoder(format)
    return _families()[format.family]


def _require_decoder(format: Format) -> None:
    if not has_decoder(format):
        raise UnsupportedError(f"the Triton backend has no decoder for {format}")


def _identifier(format: Format) -> str:
    return format.name.replace(".", "_")


@cache
def _row_decoders() -> dict[str, Any]:
    named = ((name, value) for name, value in _definitions() if name.startswith("decode_"))
    return {name.removeprefix("decode_"): value for name, value in named}


@cache
def _families() -> dict[str, Family]:
    declared = (value for _, value in _definitions() if isinstance(value, Family))
    return {name: family for family in declared for name in family.names}


def _definitions() -> Iterator[tuple[str, Any]]:
    """The names and values in every module of this package."""
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        yield from vars(importlib.import_module(module.name)).items()
