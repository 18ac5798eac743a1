"""BitNet b1.58, as transformers packs it: -1, 0 or 1 in two bits, and one scale for the matrix.

The outputs are cut into four slabs, and a byte holds one code from each, the first lowest.
"""

from dataclasses import dataclass

import numpy as np

from qref.formats.layers import Layer, LayerFormat
from qref.formats.options import DTYPE_NAMES, option
from qref.formats.parts import Index, Part
from qref.formats.terms import Terms
from qref.numerics import FLOAT32, Array, cast


@dataclass(frozen=True, kw_only=True, repr=False)
class BitNet(LayerFormat):
    family = "bitnet"
    page = "bitnet"

    # BitLinear divides by weight_scale, and AutoBitLinear multiplies by it.
    scaling: str = option("{}", ("div", "mul"), convention=True)
    scale_type: str = option("{}", tuple(DTYPE_NAMES), default="bf16")

    @property
    def multiples(self) -> tuple[int, int]:
        return 4, 1

    @property
    def int8_group(self) -> int:
        return 32

    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        def place(n: Array, k: Array) -> Index:
            slab, row = np.divmod(n, outputs // 4)
            return row, 4 * k + slab

        codes = Part(
            "weight", "uint8", (outputs // 4, inputs), "a code from each quarter of the outputs",
            holds="codes", bits=2, extent=(outputs, inputs), place=place,
        )  # fmt: skip
        scale = Part(
            "weight_scale", DTYPE_NAMES[self.scale_type], (1,), "the scale, or its reciprocal",
            holds="scales", is_scale=True,
        )  # fmt: skip
        return codes, scale

    def decode(self, w: Layer, n: Array, k: Array) -> Terms:
        scale = cast(w.read("scales", 0), FLOAT32)
        return Terms(w.read("codes", n, k), 1 / scale if self.scaling == "div" else scale, zeros=1)


LISTED = (BitNet(scaling="div"), BitNet(scaling="mul"))
