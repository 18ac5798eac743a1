"""The weight of ONNX Runtime's MatMulNBits operator. Parts have the names of its inputs.

value = (code - zero) * scale
"""

from dataclasses import dataclass

import numpy as np

from qref.formats.layers import Layer, LayerFormat, int8_group_of
from qref.formats.options import DTYPE_NAMES, option
from qref.formats.parts import Index, Part
from qref.formats.terms import Terms, centre_for
from qref.integers import ceil_div
from qref.numerics import FLOAT32, Array, cast


@dataclass(frozen=True, kw_only=True, repr=False)
class MatMulNBits(LayerFormat):
    family = "matmulnbits"
    page = "matmulnbits"

    bits: int = option("{}bit", (2, 4, 8))
    group_size: int = option("g{}", (16, 32, 64, 128, 256))
    # Zeros are packed like the codes, or are floats. With neither, each is the middle code.
    zeros: str | None = option("{}", ("zp", "fzp"), default=None)
    scale_type: str = option("{}", tuple(DTYPE_NAMES), default="f32")

    @property
    def int8_group(self) -> int | None:
        return int8_group_of(self.group_size)

    @property
    def middle(self) -> int:
        return 1 << (self.bits - 1)

    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        size, floats = self.group_size, DTYPE_NAMES[self.scale_type]

        def place(n: Array, k: Array) -> Index:
            return n, k // size, k % size

        groups = ceil_div(inputs, size)
        codes = Part(
            "B", "uint8", (outputs, groups, size * self.bits // 8),
            "a stream of codes for each group. The last is padded",
            holds="codes", bits=self.bits, extent=(outputs, inputs), place=place,
        )  # fmt: skip
        scales = Part(
            "scales", floats, (outputs, groups), "by output and group",
            holds="scales", is_scale=True,
        )  # fmt: skip
        packed_zeros = Part(
            "zero_points", "uint8", (outputs, ceil_div(groups * self.bits, 8)),
            "a stream of zeros for each output, padded to a byte", holds="zeros", bits=self.bits,
        )  # fmt: skip
        float_zeros = Part(
            "zero_points", floats, (outputs, groups), "by output and group",
            holds="zeros", is_scale=True,
        )  # fmt: skip
        if self.zeros is None:
            return codes, scales
        return codes, scales, packed_zeros if self.zeros == "zp" else float_zeros

    def decode(self, w: Layer, n: Array, k: Array) -> Terms:
        group = k // self.group_size
        codes, scales = w.read("codes", n, k), cast(w.read("scales", n, group), FLOAT32)
        zeros = w.read("zeros", n, group) if self.zeros else self.middle
        centre = centre_for(self.bits) if self.zeros else 0  # any code less the middle fits a byte
        if self.zeros == "fzp":  # its CPU kernel scales the code and the zero apart
            offsets = -scales * cast(np.asarray(zeros), FLOAT32)
            return Terms(codes, scales, offsets=offsets, centre=centre)
        return Terms(codes, scales, zeros, centre=centre)


LISTED = (
    MatMulNBits(bits=4, group_size=32),
    MatMulNBits(bits=4, group_size=128, zeros="zp", scale_type="f16"),
    MatMulNBits(bits=2, group_size=16, zeros="fzp"),
)
