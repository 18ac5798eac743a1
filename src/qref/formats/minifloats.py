"""Floats of 4, 6 and 8 bits, and the layouts of scales that FP8, MX and NVFP4 share."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from qref.formats.layers import Layer, LayerFormat
from qref.formats.options import option
from qref.formats.parts import Index, Part
from qref.integers import ceil_div
from qref.numerics import FLOAT32, Array, cast

# By their bits of exponent and of mantissa. Only e5m2 has infinities, and no narrower type has NaN.
ELEMENTS = {
    "e2m1": "float4_e2m1fn",
    "e2m3": "float6_e2m3fn",
    "e3m2": "float6_e3m2fn",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "e4m3fnuz": "float8_e4m3fnuz",
    "e5m2fnuz": "float8_e5m2fnuz",
}

# The two readings of FP4's code 8, a sign bit on a magnitude of 0.
ZERO_SIGNS = ("negzero", "poszero")


@cache
def levels(element: str, bits: int, zero_sign: str = "negzero") -> Array:
    """float32 [2^bits]: the value of each code. The top bit is the sign."""
    values = np.arange(2**bits, dtype=np.uint8).view(ELEMENTS[element]).astype(np.float32)
    return values + np.float32(0) if zero_sign == "poszero" else values  # -0 + 0 is +0


def scale_values(stored: Array) -> Array:
    """float32. A uint8 is E8M0: 2^(e - 127), where 255 is NaN and there is no zero."""
    return cast(stored.view("float8_e8m0fnu") if stored.dtype == np.uint8 else stored, FLOAT32)


def swizzled(scales: Part) -> Part:
    """Scales [N, G] as Blackwell's tensor cores read them, padded to tiles of 128 × 4."""

    def place(n: Array, block: Array) -> Index:
        return n // 128, block // 4, n % 32 * 16 + n % 128 // 32 * 4 + block % 4

    outputs, blocks = scales.shape
    shape = (ceil_div(outputs, 128), ceil_div(blocks, 4), 512)
    meaning = "tiles of 128 outputs × 4 blocks"
    return replace(scales, shape=shape, meaning=meaning, extent=scales.shape, place=place)


@dataclass(frozen=True, kw_only=True, repr=False)
class TiledFormat(LayerFormat):
    """One scale for the tensor, for each output, or for each tile of outputs × inputs."""

    tile: str = option(
        "{}", "tensor|channel|[1-9][0-9]{0,8}x[1-9][0-9]{0,8}", default="tensor",
        described="tensor, channel, <outputs>x<inputs>",
    )  # fmt: skip

    def tile_shape(self, outputs: int, inputs: int) -> tuple[int, int]:
        """The outputs and inputs of a tile. Neither is 0, even in an empty matrix."""
        if self.tile == "tensor":
            return max(outputs, 1), max(inputs, 1)
        if self.tile == "channel":
            return 1, max(inputs, 1)
        rows, columns = self.tile.split("x")
        return int(rows), int(columns)

    def grid(self, outputs: int, inputs: int) -> tuple[int, int]:
        """How many tiles there are down and across. Those at the far edges may be short."""
        rows, columns = self.tile_shape(outputs, inputs)
        return ceil_div(outputs, rows), ceil_div(inputs, columns)

    def tile_of(self, w: Layer, n: Array, k: Array) -> Index:
        rows, columns = self.tile_shape(*w.shape)
        return n // rows, k // columns
