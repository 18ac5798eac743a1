"""One encoder for each format and rule that takes a single pass.

    encode(x, blocks, encoder)

`x` is float32 [blocks, size], and `blocks` says where each of them goes. An encoder stores its own
fields. It gives a scale of NaN to a block that the reference refuses.
"""

import math
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import triton.language as tl

from qref.formats import BlockFormat, CacheFormat, Format, caches, mx, nvfp4
from qref.formats.fp8 import Fp8
from qref_triton.encoders import ggml, kv, scaled

_WIDEST_BLOCK = 128

_FP8 = {
    "transformers": scaled.transformers_fp8,
    "compressed-tensors": scaled.compressed_tensors_fp8,
}
_MX = {
    "ocp": scaled.ocp_mx,
    **{f"torchao-{mode}": scaled.torchao_mx for mode in ("floor", "ceil", "even", "rceil")},
    "compressed-tensors": scaled.compressed_tensors_mx,
    "modelopt": scaled.modelopt_mxfp4,
}
_NVFP4 = {
    "modelopt": scaled.modelopt_nvfp4,
    "torchao": scaled.torchao_nvfp4,
    "compressed-tensors": scaled.compressed_tensors_nvfp4,
}


@dataclass(frozen=True, repr=False)
class Encoder:
    """What the kernel knows when it is compiled. A block is `size` values of `bits` each."""

    encode: Any
    size: int
    block_bytes: int
    scale_count: int = 0  # for each block, in an array of their own
    element: tl.constexpr | None = None  # the name of a small float
    rule: str = ""
    scales_tiles: bool = False  # whether the scales are one for each tile instead
    is_swizzled: bool = False
    slope: float = 0  # of ExLlamaV3's compander

    def __repr__(self) -> str:
        """Triton makes this part of a function's name, so every field must show in it."""
        _, *facts = vars(self).values()
        return re.sub(r"\W", "_", " ".join(map(str, (self.encode.__name__, *facts))))

    @property
    def bits(self) -> int:
        return 8 * self.block_bytes // self.size

    @property
    def alignment(self) -> int:
        return math.gcd(self.block_bytes, 4)


def find_encoder(format: Format, rule: str, width: int) -> Encoder:
    """Where a value is a byte of its own, a block is any power of two that divides the `width`."""
    run = format.tile_shape(1, width)[1] if isinstance(format, Fp8) else width
    return _encoder(format, rule, math.gcd(width, run, _WIDEST_BLOCK))


@cache
def _encoder(format: Format, rule: str, size: int) -> Encoder:
    match format:
        case Fp8():
            element = tl.constexpr(format.element)
            return Encoder(_FP8[rule], size, size, element=element, scales_tiles=True)
        case mx.Mxint8():
            return Encoder(scaled.ocp_mxint8, mx.BLOCK, mx.BLOCK, 1, is_swizzled=format.is_swizzled)
        case mx.Mx():
            sizes = (mx.BLOCK, mx.BLOCK * format.element_bits // 8, 1)
            element = tl.constexpr(format.element)
            return Encoder(_MX[rule], *sizes, element, rule, is_swizzled=format.is_swizzled)
        case nvfp4.Nvfp4():
            element = tl.constexpr("e2m1")
            return Encoder(_NVFP4[rule], nvfp4.BLOCK, 8, 1, element, is_swizzled=format.is_swizzled)
        case CacheFormat():
            return _cache_encoder(format, size)
    assert isinstance(format, BlockFormat)
    encode = getattr(ggml, f"encode_{format.name.replace('.', '_')}")
    return Encoder(encode, format.block_size, format.block_bytes)


def _cache_encoder(format: CacheFormat, size: int) -> Encoder:
    if format in caches.FP8_CACHES:
        element = tl.constexpr(format.name.removeprefix("kv."))
        return Encoder(kv.encode_fp8, size, size, element=element)
    if format == caches.EXL2_FP8_CACHE:
        return Encoder(kv.encode_exl2_fp8, size, size)
    is_exl2, size = format in caches.EXL2_CACHES, format.block_size
    encode = kv.encode_exl2 if is_exl2 else kv.encode_exl3
    slope = caches.compander_slope(format.compander)
    return Encoder(encode, size, size * format.bits // 8, size // caches.GROUP, slope=slope)
