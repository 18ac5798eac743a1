"""The Open Compute Project's microscaling formats: 32 inputs share a power of two.

    value = element * 2^(scale - 127)

The standard leaves the packing open. Here elements follow one another, lowest bit first, as in
gpt-oss, compressed-tensors and ModelOpt. GGUF has another order: see `ggml/fp4.py`.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from qref.formats.layers import Layer, LayerFormat
from qref.formats.minifloats import ELEMENTS, ZERO_SIGNS, levels, scale_values, swizzled
from qref.formats.options import option
from qref.formats.parts import Part
from qref.formats.terms import Terms
from qref.numerics import Array

BLOCK = 32


@dataclass(frozen=True, kw_only=True, repr=False)
class Mx(LayerFormat):
    page = "mx"
    element_bits: ClassVar[int] = 8

    element: str
    is_swizzled: bool = option("swizzled", default=False)

    @property
    def multiples(self) -> tuple[int, int]:
        return 1, BLOCK

    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        shape = (outputs, inputs * self.element_bits // 8)
        if self.element_bits == 8:
            dtype = ELEMENTS.get(self.element, self.element)
            codes = Part("weight", dtype, shape, "by output and input", holds="codes")
        else:
            meaning = "a stream of codes for each output"
            codes = Part("weight", "uint8", shape, meaning, holds="codes", bits=self.element_bits)
        scales = Part(
            "weight_scale", "uint8", (outputs, inputs // BLOCK), "an exponent plus 127, by block",
            holds="scales", is_scale=True,
        )  # fmt: skip
        return codes, swizzled(scales) if self.is_swizzled else scales

    def scales(self, w: Layer, n: Array, k: Array) -> Array:
        return scale_values(w.read("scales", n, k // BLOCK))


@dataclass(frozen=True, kw_only=True, repr=False)
class Mxfp4(Mx):
    family = "ocp.mxfp4"
    element_bits = 4

    element: str = option("{}", ("e2m1",), default="e2m1")
    zero_sign: str = option("{}", ZERO_SIGNS, default="negzero", convention=True)

    @property
    def int8_group(self) -> int | None:
        return BLOCK

    def decode(self, w: Layer, n: Array, k: Array) -> Terms:
        elements = levels(self.element, 4, self.zero_sign).take(w.read("codes", n, k))
        return Terms(elements, self.scales(w, n, k), unit=1 / 2)


@dataclass(frozen=True, kw_only=True, repr=False)
class Mxfp6(Mx):
    family = "ocp.mxfp6"
    element_bits = 6

    element: str = option("{}", ("e2m3", "e3m2"), default="e2m3", convention=True)

    @property
    def int8_group(self) -> int | None:
        """Counted in its least step, E2M3 reaches 60 and fits a byte. E3M2 reaches 448."""
        return BLOCK if self.element == "e2m3" else None

    def decode(self, w: Layer, n: Array, k: Array) -> Terms:
        table = levels(self.element, 6)
        least_step = float(table[1])
        return Terms(table.take(w.read("codes", n, k)), self.scales(w, n, k), unit=least_step)


@dataclass(frozen=True, kw_only=True, repr=False)
class Mxfp8(Mx):
    family = "ocp.mxfp8"

    element: str = option("{}", ("e4m3", "e5m2"), default="e4m3")

    def decode(self, w: Layer, n: Array, k: Array) -> Terms:
        return Terms(w.read("codes", n, k), self.scales(w, n, k))


@dataclass(frozen=True, kw_only=True, repr=False)
class Mxint8(Mx):
    """Two's complement, with six bits after the point."""

    family = "ocp.mxint8"

    element: str = option("{}", ("int8",), default="int8")

    @property
    def int8_group(self) -> int | None:
        return BLOCK

    def decode(self, w: Layer, n: Array, k: Array) -> Terms:
        return Terms(w.read("codes", n, k) / np.float32(64), self.scales(w, n, k), unit=1 / 64)


LISTED = (
    Mxfp4(),
    Mxfp4(is_swizzled=True, zero_sign="poszero"),
    Mxfp6(),
    Mxfp6(element="e3m2"),
    Mxfp8(),
    Mxint8(),
)
