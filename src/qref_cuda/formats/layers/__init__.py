"""The decoder of each format that stores a matrix as several arrays, from the format's options."""

import math
from dataclasses import replace
from functools import lru_cache, singledispatch
from typing import Any

import numpy as np

from qref.errors import UnsupportedError
from qref.formats import Format
from qref.formats.aqlm import Aqlm
from qref.formats.awq import Awq, AwqGemv, AwqGemvFast
from qref.formats.bitnet import BitNet
from qref.formats.bnb import Bnb, BnbInt8
from qref.formats.compressed_tensors import CtInt8, CtLut, CtPacked
from qref.formats.exl2 import Exl2
from qref.formats.exl3 import Exl3
from qref.formats.exl3_trellis import Trellis
from qref.formats.fp8 import Fp8
from qref.formats.gptq import Gptq, GroupedFormat
from qref.formats.hqq import Hqq
from qref.formats.marlin import Marlin
from qref.formats.matmulnbits import MatMulNBits
from qref.formats.minifloats import levels
from qref.formats.mlx import Mlx
from qref.formats.mx import Mx, Mxfp4, Mxfp6
from qref.formats.nvfp4 import CtNvfp4, Nvfp4
from qref.numerics import Array
from qref_cuda.formats.blocks import instance
from qref_cuda.formats.layers.decoder import WHOLE_AXIS, Decoder, Ordering, TrellisDecoder


def has_layer_decoder(format: Format) -> bool:
    return _decoder.dispatch(type(format)) is not _decoder.dispatch(object)


@lru_cache(maxsize=1024)  # EXL2 has a format for nearly every layer
def layer_decoder(format: Format, out: str) -> Decoder:
    """For values of the C++ type `out`. Only its rule and its sums' roundings depend on that."""
    return _decoder(format, out)


@singledispatch
def _decoder(format: Format, out: str) -> Decoder:
    raise UnsupportedError(f"the CUDA backend has no decoder for {format}")


def _unsigned(template: str, *arguments: str | int, bits: int, **terms: Any) -> Decoder:
    element = instance("Unsigned", bits)
    return Decoder(type=instance(template, *arguments), element=element, bits=bits, **terms)


def _table(values: Array, per_one: int = 0) -> dict[str, Any]:
    """The terms of a Table. `per_one` is what makes its values whole, if int8 can take them."""
    bits, table = int(math.log2(len(values))), (values * per_one).astype(np.int8).tobytes()
    element = instance("Table", bits, per_one or 1)
    return {"element": element, "bits": bits, "table": table + values.tobytes()}


def _zero(is_stored: bool, bits: int) -> str:
    return "i16" if is_stored else instance("Constant", 2 ** (bits - 1))


def _working(scale: str, out: str) -> str:
    """A producer that computes in its scales' type is followed when that type is asked for."""
    return out if out == scale else "f32"


def _group(format: GroupedFormat) -> int:
    return min(format.group_size or WHOLE_AXIS, WHOLE_AXIS)


def _grouped(
    format: GroupedFormat, template: str, *options: str | int, has_zeros: bool = True
) -> Decoder:
    bits, group, scale = format.bits, _group(format), format.scale_type
    return _unsigned(
        template, bits, group, scale, *options,
        bits=bits, group=group, scale=scale, extra=_zero(has_zeros, bits), offsets=bits == 8,
    )  # fmt: skip


@_decoder.register
def _(format: Gptq, out: str) -> Decoder:
    ordering = Ordering("g_idx", "groups", _group(format)) if format.act_order else None
    return replace(_grouped(format, "Gptq", f"Zeros::{format.version}"), ordering=ordering)


@_decoder.register
def _(format: Awq, out: str) -> Decoder:
    return _grouped(format, "AwqGemv" if isinstance(format, AwqGemv) else "Awq")


@_decoder.register
def _(format: AwqGemvFast, out: str) -> Decoder:
    rule = instance("FusedOffset", out)
    return replace(_grouped(format, "AwqGemvFast"), extra="f16", rule=rule, offsets=True)


@_decoder.register
def _(format: Marlin, out: str) -> Decoder:
    decoder = _grouped(format, "Marlin", format.has_zeros, has_zeros=format.has_zeros)
    ordering = Ordering("g_idx_sort_indices", "inputs") if format.act_order else None
    return replace(decoder, ordering=ordering)


@_decoder.register
def _(format: CtPacked, out: str) -> Decoder:
    decoder = _grouped(format, "CtPacked", format.has_zeros, has_zeros=format.has_zeros)
    ordering = Ordering("weight_g_idx", "groups", _group(format)) if format.act_order else None
    return replace(decoder, ordering=ordering)


@_decoder.register
def _(format: CtInt8, out: str) -> Decoder:
    (height, group), scale = format.tile_shape(WHOLE_AXIS, WHOLE_AXIS), format.scale_type
    tiles = (8, height, group, scale)
    decoder = Decoder(
        type=instance("Tiled", *tiles), element="SignedByte<1>", bits=8, group=group, scale=scale
    )
    if not format.has_zeros:
        return decoder
    return replace(decoder, type=instance("TiledPairs", *tiles, "i8"), extra="i16", offsets=True)


@_decoder.register
def _(format: CtLut, out: str) -> Decoder:
    return Decoder(type=instance("CtLut", *format.scaled_shape), element="Decoded")


@_decoder.register
def _(format: Fp8, out: str) -> Decoder:
    height, group = format.tile_shape(WHOLE_AXIS, WHOLE_AXIS)
    scale = format.scale_type.removeprefix("u")
    return Decoder(
        type=instance("Tiled", 8, height, group, scale),
        element=format.element.upper(), bits=8, group=group, scale=scale,
        rule=instance("RoundedScale", out if format.rounding == "twice" else "f32"),
    )  # fmt: skip


@_decoder.register
def _(format: Mx, out: str) -> Decoder:
    if isinstance(format, Mxfp4):
        terms = _table(levels("e2m1", 4, format.zero_sign), per_one=2)
    elif isinstance(format, Mxfp6):
        terms = _table(levels(format.element, 6), per_one=8 * (format.element == "e2m3"))
    else:
        element = "SignedByte<64>" if format.element == "int8" else format.element.upper()
        terms = {"element": element, "bits": 8}
    decoder = instance("Microscaled", terms["bits"], 32, "e8m0", format.is_swizzled)
    return Decoder(type=decoder, group=32, scale="e8m0", **terms)


@_decoder.register
def _(format: Nvfp4, out: str) -> Decoder:
    division = format.division if isinstance(format, CtNvfp4) else None
    return Decoder(
        type=instance("Nvfp4", format.is_swizzled, division == "reciprocal"),
        **_table(levels("e2m1", 4, format.zero_sign), per_one=2),
        group=16, scale="e4m3", extra="f32", has_one_extra=True,
        rule=instance("SecondFactor", division == "divide", format.scale_order == "element"),
    )  # fmt: skip


@_decoder.register
def _(format: Bnb, out: str) -> Decoder:
    decoder = instance("Bnb", format.group_size, format.nested)
    return Decoder(type=decoder, group=format.group_size, **_table(format.table))


@_decoder.register
def _(format: BnbInt8, out: str) -> Decoder:
    return Decoder(
        type=instance("BnbInt8", WHOLE_AXIS), element="SignedByte<1>", bits=8, group=WHOLE_AXIS,
        extra="f32", has_one_extra=True, rule=instance("SecondFactor", False, True),
    )  # fmt: skip


@_decoder.register
def _(format: Mlx, out: str) -> Decoder:
    bits, group, scale = format.bits, format.group_size, format.scale_type
    return _unsigned(
        "TiledPairs", bits, 1, group, scale, scale,
        bits=bits, group=group, scale=scale, extra=scale, offsets=True,
        rule=instance("PlusOffset", _working(scale, out)),
    )  # fmt: skip


@_decoder.register
def _(format: Hqq, out: str) -> Decoder:
    bits, group, scale = format.bits, format.group_size, format.scale_type
    return _unsigned(
        "Hqq", bits, group, scale, format.axis,
        bits=bits, group=group if format.axis else 1, scale=scale, extra=scale, offsets=True,
        rule=instance("LessZero", _working(scale, out)),
        bands=1 if format.axis else min(group, 128),
    )  # fmt: skip


@_decoder.register
def _(format: BitNet, out: str) -> Decoder:
    options = (format.scale_type, format.scaling == "div")
    return _unsigned("BitNet", *options, bits=2, group=WHOLE_AXIS, extra="Constant<1>")


@_decoder.register
def _(format: Aqlm, out: str) -> Decoder:
    tile, scale = (format.out_group_size, format.group_size), format.scale_type
    decoder = instance("Aqlm", format.books, format.bits, *tile, scale, _working(scale, out))
    return Decoder(type=decoder, element="Decoded")


@_decoder.register
def _(format: MatMulNBits, out: str) -> Decoder:
    bits, group, scale = format.bits, format.group_size, format.scale_type
    terms: dict[str, Any] = {"bits": bits, "group": group, "scale": scale}
    if format.zeros == "fzp":
        terms |= {"extra": "f32", "rule": "PlusOffset<>", "offsets": True}
        return _unsigned("MatMulNBitsFloatZeros", bits, group, scale, **terms)
    has_zeros = format.zeros == "zp"
    terms |= {"extra": _zero(has_zeros, bits), "offsets": has_zeros and bits == 8}
    return _unsigned("MatMulNBits", bits, group, scale, has_zeros, **terms)


@_decoder.register
def _(format: Exl2, out: str) -> Decoder:
    widest = max(run.bits for run in format.runs)
    return _unsigned(
        "Exl2", widest, bits=widest, group=math.gcd(*(run.group_size for run in format.runs)),
        scale="f16", extra=_zero(False, widest), table=np.array(format.runs, np.uint32).tobytes(),
        ordering=Ordering("q_invperm", "places"),
    )  # fmt: skip


@_decoder.register
def _(format: Trellis | Exl3, out: str) -> Decoder:
    """EXL3's is that of its trellis, which kernels then rotate."""
    doubled, hash = int(2 * format.bits), f"Hash{format.codebook.capitalize()}"
    return TrellisDecoder(type=instance("Trellis", doubled), element=hash, doubled_rate=doubled)
