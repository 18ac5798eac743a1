"""HQQ: unsigned codes, with a float zero and a float scale for each group.

    value = (code - zero) * scale

The weight is reshaped so that each group is a row (axis 1) or a column (axis 0). That matrix is
cut into slabs of rows, and a word holds one code from each slab, the first in its highest bits.
"""

import math
from dataclasses import dataclass

import numpy as np

from qref.errors import QrefError
from qref.formats.layers import Layer, LayerFormat, int8_group_of
from qref.formats.options import DTYPE_NAMES, option
from qref.formats.parts import Index, Part
from qref.formats.terms import Terms, centre_for
from qref.integers import ceil_div, round_up
from qref.numerics import FLOAT32, Array
from qref.numerics.dtypes import DType


@dataclass(frozen=True, kw_only=True, repr=False)
class Hqq(LayerFormat):
    family = "hqq"
    page = "hqq"

    bits: int = option("{}bit", (1, 2, 3, 4, 8))
    group_size: int = option("g{}", int, default=64)
    axis: int = option("axis{}", (0, 1), default=1)
    scale_type: str = option("{}", tuple(DTYPE_NAMES), default="f16")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.group_size % 8:
            raise QrefError(f"hqq's group_size must be a multiple of 8, not {self.group_size}")

    @property
    def int8_group(self) -> int | None:
        """On axis 0, neighbouring inputs are in different groups."""
        return int8_group_of(self.group_size) if self.axis else None

    @property
    def slabs(self) -> int:
        """The codes in a word, which is an int32 at 3 bits and otherwise a byte."""
        return 10 if self.bits == 3 else 8 // self.bits

    @property
    def count_multiple(self) -> int:
        """What N × K must be a multiple of. Only 3-bit slabs are padded."""
        return self.group_size * (self.slabs if self.axis and self.bits != 3 else 1)

    def checked_parts(self, shape: tuple[int, ...]) -> tuple[Part, ...]:
        if len(shape) >= 2 and (count := math.prod(shape[-2:])) % self.count_multiple:
            raise QrefError(f"{self} needs a multiple of {self.count_multiple} values, not {count}")
        return super().checked_parts(shape)

    def fitted(self, outputs: int, inputs: int) -> tuple[int, int]:
        inputs = round_up(inputs, 8)
        step = self.count_multiple // math.gcd(self.count_multiple, inputs)
        return round_up(outputs, step), inputs

    def grouped_shape(self, outputs: int, inputs: int) -> tuple[int, int]:
        groups = outputs * inputs // self.group_size
        return (groups, self.group_size) if self.axis else (self.group_size, groups)

    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        rows, columns = self.grouped_shape(outputs, inputs)
        slab_rows = ceil_div(rows, self.slabs)

        def place(n: Array, k: Array) -> Index:
            row, column = np.divmod(n * inputs + k, columns)
            return row % slab_rows, column * self.slabs + (self.slabs - 1 - row // slab_rows)

        def by_group(name: str, holds: str) -> Part:
            return Part(
                name, DTYPE_NAMES[self.scale_type], (rows, 1) if self.axis else (1, columns),
                "one for each group", holds=holds, is_scale=True,
            )  # fmt: skip

        codes = Part(
            "W_q", "int32" if self.bits == 3 else "uint8", (slab_rows, columns),
            "a code from each slab, the first in the highest bits", holds="codes", bits=self.bits,
            per_word=10 if self.bits == 3 else 0, extent=(outputs, inputs), place=place,
        )  # fmt: skip
        return codes, by_group("scale", "scales"), by_group("zero", "zeros")

    def decode(self, w: Layer, n: Array, k: Array) -> Terms:
        row, column = np.divmod(n * w.shape[1] + k, self.grouped_shape(*w.shape)[1])
        group = (row, 0) if self.axis else (0, column)
        scales, zeros = (w.read(name, *group) for name in ("scales", "zeros"))
        return Terms(w.read("codes", n, k), scales, zeros, centre=centre_for(self.bits))

    def working_dtype(self, dtype: DType) -> DType:
        return dtype if dtype == DTYPE_NAMES[self.scale_type] else FLOAT32


LISTED = (Hqq(bits=4), Hqq(bits=3, scale_type="bf16"), Hqq(bits=2, group_size=16, axis=0))
