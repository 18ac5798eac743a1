"""The formats that only KV caches have. `spec/caches.md` is the normative text.

Like a GGUF format, each cuts the last axis into blocks. But each field is an array of its own.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import TypeAlias

import numpy as np

from qref.errors import QrefError
from qref.formats.bits import unpack, widen
from qref.formats.declaration import Field, Format
from qref.numerics import FLOAT16, FLOAT32, Array, cast, fma, unify_nans
from qref.numerics.dtypes import DType
from qref.numerics.hadamard import butterflies

Parts: TypeAlias = Mapping[str, Array]

GROUP = 32  # this many values share a scale in ExLlama's caches
EXL2_STRIDES = (2, 4, 8, 16, 32)  # so the even and the odd values of 64 are rotated apart
EXL3_STRIDES = (1, 2, 4, 8, 16)
EXL3_NORM = np.float32(GROUP**-0.5)


@dataclass(frozen=True, repr=False)
class CacheFormat(Format):
    """`fields` are those of one block, and `shared` are scalars for the whole cache.

    `decode` takes each of the fields as [blocks, count], and gives [blocks, block_size].
    """

    name: str
    bits: int  # of a code
    block_size: int
    fields: tuple[Field, ...]
    decode: Callable[[Parts], Array]
    shared: tuple[Field, ...] = ()
    compander: int = 0  # ExLlamaV3's `compand_a`, in hundredths. 0 is none

    @property
    def bits_per_weight(self) -> float:
        block_bytes = sum(field.count * np.dtype(field.type).itemsize for field in self.fields)
        return 8 * block_bytes / self.block_size

    def parts(self, shape: tuple[int, ...]) -> dict[str, tuple[DType, tuple[int, ...]]]:
        """The dtype and the shape of each array that holds values of `shape`."""
        blocks, rest = divmod(shape[-1], self.block_size)
        if rest:
            raise QrefError(
                f"a row of {shape[-1]} values is no multiple of {self}'s block of {self.block_size}"
            )
        shapes = {field: (*shape[:-1], blocks * field.count) for field in self.fields}
        shapes |= dict.fromkeys(self.shared, ())
        return {field.name: (np.dtype(field.type), shapes[field]) for field in shapes}

    @np.errstate(all="ignore")  # a scale may be any bit pattern
    def values(self, parts: Parts) -> Array:
        """Contiguous host parts -> [blocks, block_size], in the dtype that defines the format."""
        blocks = {field.name: parts[field.name].reshape(-1, field.count) for field in self.fields}
        return unify_nans(self.decode({**parts, **blocks}))


def decode_fp8(parts: Parts) -> Array:
    """An 8-bit float, times one scale that brings the whole cache into its range."""
    values: Array = cast(parts["codes"], FLOAT32) * parts["scale"]
    return values


def decode_exl2_fp8(parts: Parts) -> Array:
    """A float16 with its low byte cut off."""
    return (parts["codes"].astype(np.uint16) << 8).view(FLOAT16)


def decode_exl2(parts: Parts, bits: int) -> Array:
    """Values were mixed by a Hadamard rotation, which spreads an outlier over 32 codes.

    Decoding scales the codes and mixes them back. Every step is rounded to float16.
    """
    codes = unpack(parts["codes"], bits).astype(FLOAT16) - np.float16(2 ** (bits - 1))
    rotated = codes * parts["scales"].repeat(GROUP, axis=1)
    return butterflies(rotated, EXL2_STRIDES) * np.float16(1 / GROUP)


def planes(bits: int) -> list[int]:
    """The widths of ExLlamaV3's bit planes, from the top of a code: 7 is 4, 2 and 1."""
    return [width for width in (8, 4, 2, 1) if bits & width]


def compander_slope(compander: int) -> float:
    """`compand_a` itself, as float32 holds it."""
    return float(np.float32(compander / 100))


def expanded(even: Array, compander: int) -> Array:
    """ExLlamaV3's cubic a * t + (1 - a) * t^3, which draws float32 levels in toward 0."""
    slope = np.array(compander_slope(compander), FLOAT32)
    levels: Array = even * fma(even * even, 1 - slope, slope)
    return levels


def decode_exl3(parts: Parts, bits: int, compander: int) -> Array:
    """Values were mixed by a Hadamard rotation, which spreads an outlier over 32 codes.

    A code stands for a level between -1 and 1. Decoding scales the levels and mixes them back, in
    float32, and rounds to float16 at the end.
    """
    words, codes = parts["codes"].view(np.uint32), np.zeros((1, GROUP), np.uint16)
    for width in planes(bits):
        plane, words = words[:, :width], words[:, width:]  # 32 pieces of `width` bits each
        codes = codes << width | unpack(plane, width)
    reach = 2 ** (bits - 1)
    levels = (widen(codes) - reach + 0.5) / reach  # exact, and never 0
    if compander:
        levels = expanded(levels, compander)
    rotated = levels * (widen(parts["scales"]) * EXL3_NORM)
    return cast(butterflies(rotated, EXL3_STRIDES), FLOAT16)


def _fp8(name: str, type: str) -> CacheFormat:
    scale = Field("scale", "float32", 1, "what every code is multiplied by")
    return CacheFormat(name, 8, 1, (Field("codes", type, 1, "8-bit floats"),), decode_fp8, (scale,))


def _exl2(bits: int) -> CacheFormat:
    codes = Field("codes", "uint8", 8 * bits, "rotated values, lowest bits first")
    fields = (codes, Field("scales", "float16", 2, "a step for each 32 codes"))
    return CacheFormat(f"kv.exl2_q{bits}", bits, 64, fields, partial(decode_exl2, bits=bits))


@cache  # so that a name always gives the same format
def _exl3(bits: int, compander: int) -> CacheFormat:
    codes = Field("codes", "int32", bits, "rotated values, in bit planes")
    fields = (codes, Field("scales", "float16", 1, "the largest rotated magnitude"))
    name = f"kv.exl3_q{bits}" + (f"_a{compander:02}" if compander else "")
    decode = partial(decode_exl3, bits=bits, compander=compander)
    return CacheFormat(name, bits, GROUP, fields, decode, compander=compander)


def companded_cache(name: str) -> CacheFormat:
    """The format with a name such as "kv.exl3_q4_a65"."""
    if not (found := re.fullmatch(r"kv\.exl3_q([2-8])_a(?!00)([0-9]{2})", name)):
        raise QrefError(
            f"unknown format {name!r}: a companded cache has 2 to 8 bits and a compand_a of "
            "01 to 99 hundredths, as in kv.exl3_q4_a65"
        )
    return _exl3(*map(int, found.groups()))


FP8_CACHES = (
    _fp8("kv.e4m3", "float8_e4m3fn"),
    _fp8("kv.e5m2", "float8_e5m2"),
    _fp8("kv.e4m3fnuz", "float8_e4m3fnuz"),
)
EXL2_FP8_CACHE = CacheFormat(
    "kv.exl2_fp8", 8, 1, (Field("codes", "uint8", 1, "high bytes of float16"),), decode_exl2_fp8
)
EXL2_CACHES = (_exl2(4), _exl2(8))  # ExLlamaV2's Q6 is keys of 8 bits and values of 4
# Any other width and compander can be named as well.
EXL3_CACHES = (*(_exl3(bits, 0) for bits in range(2, 9)), _exl3(4, 65))

CACHE_FORMATS = (*FP8_CACHES, EXL2_FP8_CACHE, *EXL2_CACHES, *EXL3_CACHES)
