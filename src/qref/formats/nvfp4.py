"""NVFP4: FP4 elements, an FP8 scale for each 16 inputs, and one float32 for the whole matrix.

    ModelOpt:            value = element * (scale * global)
    compressed-tensors:  value = element * (scale / global)

The blocks are the same bytes in both.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from qref.formats.layers import Layer, LayerFormat
from qref.formats.minifloats import ZERO_SIGNS, levels, scale_values, swizzled
from qref.formats.options import option
from qref.formats.parts import Part
from qref.formats.terms import Terms
from qref.numerics import Array
from qref.numerics.dtypes import DType

BLOCK = 16


@dataclass(frozen=True, kw_only=True, repr=False)
class Nvfp4(LayerFormat):
    page = "nvfp4"
    codes_name: ClassVar[str]
    global_name: ClassVar[str]

    is_swizzled: bool = option("swizzled", default=False)
    zero_sign: str = option("{}", ZERO_SIGNS, default="negzero", convention=True)
    # What is multiplied first: the two scales, or the element and its block's scale.
    scale_order: str = option("{}first", ("scales", "element"), default="scales", convention=True)

    @abstractmethod
    def with_global(self, w: Layer, values: Array) -> Array:
        """float32 `values` under the matrix's scale."""

    @property
    def multiples(self) -> tuple[int, int]:
        return 1, BLOCK

    @property
    def int8_group(self) -> int | None:
        return BLOCK

    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        codes = Part(
            self.codes_name, "uint8", (outputs, inputs // 2), "two codes, low half first",
            holds="codes", bits=4,
        )  # fmt: skip
        scales = Part(
            "weight_scale", "float8_e4m3fn", (outputs, inputs // BLOCK), "by output and block",
            holds="scales", is_scale=True,
        )  # fmt: skip
        whole = Part(
            self.global_name, "float32", (), "for the whole matrix", holds="global", is_scale=True
        )
        return codes, swizzled(scales) if self.is_swizzled else scales, whole

    def factors(self, w: Layer, n: Array, k: Array) -> tuple[Array, Array]:
        """float32 elements, and the scales of their blocks."""
        elements = levels("e2m1", 4, self.zero_sign).take(w.read("codes", n, k))
        return elements, scale_values(w.read("scales", n, k // BLOCK))

    def decode(self, w: Layer, n: Array, k: Array) -> Terms:
        elements, scales = self.factors(w, n, k)
        return Terms(elements, self.with_global(w, scales), unit=1 / 2)

    def values(self, w: Layer, n: Array, k: Array, dtype: DType) -> Array:
        if self.scale_order == "element":
            return self.with_global(w, np.multiply(*self.factors(w, n, k)))
        return super().values(w, n, k, dtype)


@dataclass(frozen=True, kw_only=True, repr=False)
class ModeloptNvfp4(Nvfp4):
    family = "modelopt.nvfp4"
    codes_name = "weight"
    global_name = "weight_scale_2"

    zero_sign: str = option("{}", ZERO_SIGNS, default="poszero", convention=True)

    def with_global(self, w: Layer, values: Array) -> Array:
        return np.asarray(values * w.read("global"))


@dataclass(frozen=True, kw_only=True, repr=False)
class CtNvfp4(Nvfp4):
    family = "ct.nvfp4"
    codes_name = "weight_packed"
    global_name = "weight_global_scale"

    # vLLM takes the reciprocal as it loads, and multiplies by that.
    division: str = option("{}", ("divide", "reciprocal"), default="divide", convention=True)

    def with_global(self, w: Layer, values: Array) -> Array:
        if self.division == "reciprocal":
            return np.asarray(values * (np.float32(1) / w.read("global")))
        return np.asarray(values / w.read("global"))


LISTED = (
    ModeloptNvfp4(),
    CtNvfp4(),
    CtNvfp4(is_swizzled=True, scale_order="element", division="reciprocal"),
)
