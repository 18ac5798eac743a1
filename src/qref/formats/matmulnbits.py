"""The weight of ONNX Runtime's MatMulNBits operator. Parts have the names of its inputs.

value = (code - zero) * scale
"""

from dataclasses import dataclass

import numpy as np

from qref.formats.grouping import extremes, in_groups
from qref.formats.layers import Layer, LayerFormat, int8_group_of
from qref.formats.options import DTYPE_NAMES, option
from qref.formats.parts import Index, Part
from qref.formats.terms import Terms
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
    def has_encoder(self) -> bool:
        """ONNX Runtime's quantizer writes no float zeros."""
        return self.zeros != "fzp"

    @property
    def middle(self) -> int:
        return 1 << self.bits - 1

    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        def place(n: Array, k: Array) -> Index:
            return n, k // size, k % size

        size, floats = self.group_size, DTYPE_NAMES[self.scale_type]
        groups = -(-inputs // size)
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
            "zero_points", "uint8", (outputs, -(-groups * self.bits // 8)),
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
        centre = 128 * (self.bits == 8 and self.zeros is not None)
        if self.zeros == "fzp":  # its CPU kernel scales the code and the zero apart
            offsets = -scales * cast(np.asarray(zeros), FLOAT32)
            return Terms(codes, scales, offsets=offsets, centre=centre)
        return Terms(codes, scales, zeros, centre=centre)

    def encode(self, values: Array) -> dict[str, Array]:
        groups, top = in_groups(values, self.group_size), 2**self.bits - 1
        least, largest = extremes(groups)
        zeros: Array | int = self.middle
        if self.zeros:
            least, largest = np.where(least > 0, 0, least), np.where(largest < 0, 0, largest)
            scales = (largest - least) / top
            zeros = _nearest_code(np.where(scales == 0, 0, -least / scales), top)
        else:  # the extreme of larger magnitude gets code 0, which is the farthest from the middle
            scales = -np.where(np.abs(largest) > np.abs(least), largest, least) / self.middle
        stored = cast(scales, DTYPE_NAMES[self.scale_type])
        inverses = np.where(stored == 0, 0, 1 / cast(stored, FLOAT32))
        codes = _nearest_code(groups * inverses + zeros, top)
        codes = codes.reshape(len(values), -1)[:, : values.shape[1]]
        numbers = {"codes": codes, "scales": stored[..., 0]}
        if isinstance(zeros, np.ndarray):
            padding = ((0, 0), (0, -zeros.shape[1] % (8 // self.bits)))
            numbers["zeros"] = np.pad(zeros[..., 0], padding, constant_values=self.middle)
        return numbers


def _nearest_code(values: Array, top: int) -> Array:
    """uint8, with ties going up. float64 holds the sum exactly, and a NaN gives 0."""
    return np.asarray(np.floor(np.fmax(values, 0).clip(0, top).astype(np.float64) + 0.5), np.uint8)


LISTED = (
    MatMulNBits(bits=4, group_size=32),
    MatMulNBits(bits=4, group_size=128, zeros="zp", scale_type="f16"),
    MatMulNBits(bits=2, group_size=16, zeros="fzp"),
)
