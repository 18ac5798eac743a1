"""The decoders of row_major.cuh, for a format's options."""

from dataclasses import replace
from typing import Any

from qref.formats.bnb import BnbInt8
from qref.formats.compressed_tensors import CtInt8, CtPacked
from qref.formats.fp8 import Fp8
from qref.formats.matmulnbits import MatMulNBits
from qref.formats.minifloats import levels
from qref.formats.mlx import Mlx
from qref.formats.mx import Mx, Mxfp4, Mxfp6
from qref.formats.nvfp4 import CtNvfp4, Nvfp4
from qref_cuda.formats.layers.decoder import WHOLE_AXIS, Decoder, Ordering, Reads, describe
from qref_cuda.formats.layers.terms import (
    group_of,
    grouped,
    table_terms,
    unsigned,
    working_type,
    zero_type,
)
from qref_cuda.runtime.spelling import instance


@describe.register
def _(format: CtPacked, out: str) -> Decoder:
    decoder = grouped(format, "CtPacked", format.has_zeros, has_zeros=format.has_zeros)
    ordering = Ordering("weight_g_idx", "groups", group_of(format)) if format.act_order else None
    return replace(decoder, ordering=ordering)


@describe.register
def _(format: CtInt8, out: str) -> Decoder:
    (height, group), scale = format.tile_shape(WHOLE_AXIS, WHOLE_AXIS), format.scale_type
    tiles = (8, height, group, scale)
    decoder = Decoder(
        type=instance("Tiled", *tiles), element="SignedByte<1>", bits=8, group=group, scale=scale
    )
    if not format.has_zeros:
        return decoder
    return replace(decoder, type=instance("TiledPairs", *tiles, "i8"), extra="i16", offsets=True)


@describe.register
def _(format: Fp8, out: str) -> Decoder:
    height, group = format.tile_shape(WHOLE_AXIS, WHOLE_AXIS)
    scale = format.scale_type.removeprefix("u")
    return Decoder(
        type=instance("Tiled", 8, height, group, scale),
        element=format.element.upper(), bits=8, group=group, scale=scale,
        rule=instance("RoundedScale", out if format.rounding == "twice" else "f32"),
    )  # fmt: skip


@describe.register
def _(format: Mx, out: str) -> Decoder:
    if isinstance(format, Mxfp4):
        terms = table_terms(levels("e2m1", 4, format.zero_sign), per_one=2)
    elif isinstance(format, Mxfp6):
        terms = table_terms(levels(format.element, 6), per_one=8 * (format.element == "e2m3"))
    else:
        element = "SignedByte<64>" if format.element == "int8" else format.element.upper()
        terms = {"element": element, "bits": 8}
    decoder = instance("Microscaled", terms["bits"], 32, "e8m0", format.is_swizzled)
    return Decoder(type=decoder, group=32, scale="e8m0", **terms)


@describe.register
def _(format: Nvfp4, out: str) -> Decoder:
    division = format.division if isinstance(format, CtNvfp4) else None
    return Decoder(
        type=instance("Nvfp4", format.is_swizzled, division == "reciprocal"),
        reads=Reads(factors="global"),
        **table_terms(levels("e2m1", 4, format.zero_sign), per_one=2),
        group=16, scale="e4m3", extra="f32", has_one_extra=True,
        rule=instance("SecondFactor", division == "divide", format.scale_order == "element"),
    )  # fmt: skip


@describe.register
def _(format: BnbInt8, out: str) -> Decoder:
    return Decoder(
        type=instance("BnbInt8", WHOLE_AXIS), element="SignedByte<1>", bits=8, group=WHOLE_AXIS,
        extra="f32", has_one_extra=True, rule=instance("SecondFactor", False, True),
    )  # fmt: skip


@describe.register
def _(format: Mlx, out: str) -> Decoder:
    bits, group, scale = format.bits, format.group_size, format.scale_type
    return unsigned(
        "TiledPairs", bits, 1, group, scale, scale,
        bits=bits, group=group, scale=scale, extra=scale, offsets=True,
        rule=instance("PlusOffset", working_type(scale, out)), reads=Reads(extras="offsets"),
    )  # fmt: skip


@describe.register
def _(format: MatMulNBits, out: str) -> Decoder:
    bits, group, scale = format.bits, format.group_size, format.scale_type
    terms: dict[str, Any] = {"bits": bits, "group": group, "scale": scale}
    if format.zeros == "fzp":
        terms |= {"extra": "f32", "rule": "PlusOffset<>", "offsets": True}
        return unsigned("MatMulNBitsFloatZeros", bits, group, scale, **terms)
    has_zeros = format.zeros == "zp"
    terms |= {"extra": zero_type(has_zeros, bits), "offsets": has_zeros and bits == 8}
    return unsigned("MatMulNBits", bits, group, scale, has_zeros, **terms)
