"""The formats that only compressed-tensors has. Its floats are in fp8.py, mx.py and nvfp4.py.

pack-quantized, int-quantized:  value = (code - zero) * scale
lut-b:                          value = codebook[code] * 2^(scale - 127)
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from qref.formats.gptq import GroupedFormat
from qref.formats.layers import Layer, LayerFormat, int8_group_of
from qref.formats.minifloats import TiledFormat, scale_values
from qref.formats.options import DTYPE_NAMES, option
from qref.formats.parts import Index, Part
from qref.formats.terms import Terms
from qref.integers import ceil_div
from qref.numerics import Array


@dataclass(frozen=True, kw_only=True, repr=False)
class CtPacked(GroupedFormat):
    """GPTQ's numbers, output-major. Codes and zeros are signed, and stored plus 2^(bits - 1)."""

    family = "ct.packed"
    page = "compressed-tensors"

    bits: int = option("{}bit", (1, 2, 3, 4, 5, 6, 7, 8))
    scale_type: str = option("{}", tuple(DTYPE_NAMES), default="bf16")
    has_zeros: bool = option("zp", default=False)
    act_order: bool = option("act", default=False)

    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        bits, groups = self.bits, self.group_count(inputs)
        codes = Part(
            "weight_packed", "int32", (outputs, ceil_div(inputs * bits, 32)),
            "a stream of codes for each output", holds="codes", bits=bits, extent=(outputs, inputs),
        )  # fmt: skip
        scales = Part(
            "weight_scale", DTYPE_NAMES[self.scale_type], (outputs, groups), "by output and group",
            holds="scales", is_scale=True,
        )  # fmt: skip
        zeros = Part(
            "weight_zero_point", "int32", (ceil_div(outputs * bits, 32), groups),
            "a stream of zeros for each group",
            holds="zeros", bits=bits, axis=0, extent=(outputs, groups),
        )  # fmt: skip
        parts = (codes, scales, zeros) if self.has_zeros else (codes, scales)
        return (*parts, self.group_ids("weight_g_idx", inputs)) if self.act_order else parts


@dataclass(frozen=True, kw_only=True, repr=False)
class CtInt8(TiledFormat):
    """A signed byte for each weight, even where fewer bits are in use."""

    family = "ct.int8"
    page = "compressed-tensors"

    scale_type: str = option("{}", tuple(DTYPE_NAMES), default="bf16")
    has_zeros: bool = option("zp", default=False)

    @property
    def int8_group(self) -> int | None:
        _, columns = self.tile_shape(1, 32)  # a tile that spans the row counts as 32 wide
        return int8_group_of(columns)

    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        grid, scale_type = self.grid(outputs, inputs), DTYPE_NAMES[self.scale_type]
        codes = Part("weight", "int8", (outputs, inputs), "by output and input", holds="codes")
        scales = Part("weight_scale", scale_type, grid, "by tile", holds="scales", is_scale=True)
        zeros = Part("weight_zero_point", "int8", grid, "by tile", holds="zeros")
        return (codes, scales, zeros) if self.has_zeros else (codes, scales)

    def decode(self, w: Layer, n: Array, k: Array) -> Terms:
        tile = self.tile_of(w, n, k)
        # As a float, a zero becomes an offset in "int8", where code - zero would not fit a byte.
        zeros = w.read("zeros", *tile).astype(np.float32) if self.has_zeros else None
        return Terms(w.read("codes", n, k), w.read("scales", *tile), zeros)


@dataclass(frozen=True, kw_only=True, repr=False)
class CtLut(LayerFormat):
    """Each tile of 8 outputs × 64 inputs has its own table of eight FP8 values."""

    family = "ct.lut"
    page = "compressed-tensors"

    # The outputs × inputs that share a scale.
    scaled: str = option(
        "{}", "[1248]x(?:1|2|4|8|16|32|64)", default="8x64",
        described="<divisor of 8>x<divisor of 64>",
    )  # fmt: skip

    @property
    def multiples(self) -> tuple[int, int]:
        return 8, 64

    @property
    def scaled_shape(self) -> tuple[int, int]:
        return int(self.scaled[0]), int(self.scaled[2:])

    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        tiles, (rows, columns) = (outputs // 8, inputs // 64), self.scaled_shape

        def by_tile(height: int, width: int, n: Array, k: Array) -> Index:
            return n // height, k // width, n % height * width + k % width

        codes = Part(
            "weight_packed", "uint8", (*tiles, 192), "a stream of 512 codes for each tile",
            holds="codes", bits=3, extent=(outputs, inputs), place=partial(by_tile, 8, 64),
        )  # fmt: skip
        tables = Part("weight_codebook", "float8_e4m3fn", (*tiles, 8), "by tile", holds="tables")
        scales = Part(
            "weight_scale", "uint8", (*tiles, 512 // (rows * columns)), "an exponent plus 127",
            holds="scales", is_scale=True, extent=(outputs // rows, inputs // columns),
            place=partial(by_tile, 8 // rows, 64 // columns),
        )  # fmt: skip
        return codes, tables, scales

    def decode(self, w: Layer, n: Array, k: Array) -> Terms:
        rows, columns = self.scaled_shape
        entries = w.read("tables", n // 8, k // 64, w.read("codes", n, k))
        return Terms(entries, scale_values(w.read("scales", n // rows, k // columns)))


LISTED = (
    CtPacked(bits=4, group_size=128),
    CtPacked(bits=5, group_size=32, scale_type="f16", has_zeros=True, act_order=True),
    CtInt8(tile="channel"),
    CtInt8(tile="1x64", scale_type="f32", has_zeros=True),
    CtLut(scaled="1x32"),
)
