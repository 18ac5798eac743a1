"""FP8: one float of 8 bits for each weight, under a scale for each tile.

value = weight * scale
"""

from dataclasses import dataclass, replace

from qref.formats.layers import Layer
from qref.formats.minifloats import ELEMENTS, TiledFormat, scale_values
from qref.formats.options import DTYPE_NAMES, option
from qref.formats.parts import Part
from qref.formats.terms import Terms
from qref.numerics import FLOAT32, Array, cast
from qref.numerics.dtypes import DType

SCALE_TYPES = {**DTYPE_NAMES, "ue8m0": "uint8"}


@dataclass(frozen=True, kw_only=True, repr=False)
class Fp8(TiledFormat):
    family = "fp8"
    page = "fp8"

    element: str = option("{}", ("e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"), default="e4m3")
    scale_type: str = option("{}", tuple(SCALE_TYPES), default="f32")
    # Whether the scale is rounded to the result's type before it multiplies, as in ModelOpt.
    rounding: str = option("{}", ("once", "twice"), default="once", convention=True)

    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        codes = Part(
            "weight", ELEMENTS[self.element], (outputs, inputs), "by output and input",
            holds="codes",
        )  # fmt: skip
        scales = Part(
            "weight_scale", SCALE_TYPES[self.scale_type], self.grid(outputs, inputs), "by tile",
            holds="scales", is_scale=True,
        )  # fmt: skip
        return codes, scales

    def decode(self, w: Layer, n: Array, k: Array) -> Terms:
        scales = w.read("scales", *self.tile_of(w, n, k))
        return Terms(w.read("codes", n, k), scale_values(scales))

    def values(self, w: Layer, n: Array, k: Array, dtype: DType) -> Array:
        terms = self.decode(w, n, k)
        if self.rounding == "twice":
            terms = replace(terms, scales=cast(terms.scales, dtype))
        return terms.values(FLOAT32)


LISTED = (
    Fp8(tile="128x128"),
    Fp8(tile="channel", element="e4m3fnuz", scale_type="bf16"),
    Fp8(tile="1x32", element="e5m2fnuz", scale_type="ue8m0"),
    Fp8(element="e5m2", rounding="twice"),
)
