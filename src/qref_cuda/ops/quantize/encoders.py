"""Which of the encoders in `encoders/` a plan takes."""

from typing import NamedTuple

from qref.arguments.one_pass import QuantizePlan
from qref.formats import BlockFormat, CacheFormat
from qref.formats.caches import EXL2_CACHES
from qref.formats.fp8 import Fp8
from qref.formats.mx import Mx
from qref.formats.nvfp4 import Nvfp4
from qref_cuda.formats import decoder_type

_RUN = 16  # a thread's share of a format that has no blocks, if the widths allow
_TEAMS = (1, 2, 4, 8, 16, 32)


class Encoder(NamedTuple):
    """`type` is its name in C++. With `needs_peaks`, an earlier kernel finds each tile's."""

    type: str
    block_size: int
    tile: tuple[int, int] = (1, 1)
    needs_peaks: bool = False


def encoder_for(plan: QuantizePlan) -> Encoder:
    format, rule = plan.format, f"encoders::Rule::{plan.rule.replace('-', '_')}"
    match format:
        case Fp8():
            return _fp8(format, rule, *plan.shape[-2:])
        case Mx():
            return Encoder(f"encoders::Mx<{_element(format.element)}, {rule}>", format.multiples[1])
        case Nvfp4():
            matrix = (plan.shape[-2], plan.shape[-1])
            return Encoder(f"encoders::Nvfp4<{rule}>", format.multiples[1], matrix, True)
        case CacheFormat():
            return _cache(format, plan.shape[-1])
    assert isinstance(format, BlockFormat)
    return Encoder(f"encoders::{decoder_type(format)}", format.block_size)


def _fp8(format: Fp8, rule: str, outputs: int, inputs: int) -> Encoder:
    tile = format.tile_shape(outputs, inputs)
    size = _run(inputs, tile[1])
    is_in_a_warp = tile[0] == 1 and inputs % tile[1] == 0 and tile[1] // size in _TEAMS
    team = tile[1] // size if is_in_a_warp else 0
    scale = "u8" if format.scale_type == "ue8m0" else format.scale_type
    type = f"encoders::Fp8<{_element(format.element)}, {scale}, {rule}, {size}, {team}>"
    return Encoder(type, size, tile, needs_peaks=not team)


def _cache(format: CacheFormat, width: int) -> Encoder:
    if format.compander:
        return Encoder(f"encoders::{decoder_type(format)}", format.block_size)
    if format.block_size > 1:
        family = "Exl2Cache" if format in EXL2_CACHES else "Exl3Cache"
        return Encoder(f"encoders::{family}<{format.bits}>", format.block_size)
    size = _run(width)
    if format.shared:
        element = _element(format.name.removeprefix("kv."))
        return Encoder(f"encoders::Fp8Cache<{element}, {size}>", size)
    return Encoder(f"encoders::HighByteCache<{size}>", size)


def _run(*widths: int) -> int:
    return 1 if any(width % _RUN for width in widths) else _RUN


def _element(name: str) -> str:
    return f"encoders::{name.upper()}"
