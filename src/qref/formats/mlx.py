"""MLX's affine mode: a stream of unsigned codes for each output, and two floats for each group.

value = code * scale + bias
"""

from dataclasses import dataclass

from qref.formats.layers import Layer, LayerFormat
from qref.formats.options import DTYPE_NAMES, option
from qref.formats.parts import Part
from qref.formats.terms import Terms, centre_for
from qref.numerics import FLOAT32, Array
from qref.numerics.dtypes import DType


@dataclass(frozen=True, kw_only=True, repr=False)
class Mlx(LayerFormat):
    family = "mlx"
    page = "mlx"

    bits: int = option("{}bit", (1, 2, 3, 4, 5, 6, 8))
    group_size: int = option("g{}", (32, 64, 128), default=64)
    scale_type: str = option("{}", tuple(DTYPE_NAMES), default="f16")

    @property
    def multiples(self) -> tuple[int, int]:
        return 1, self.group_size

    @property
    def int8_group(self) -> int:
        return 32

    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        floats, groups = DTYPE_NAMES[self.scale_type], (outputs, inputs // self.group_size)
        codes = Part(
            "weight", "uint32", (outputs, inputs * self.bits // 32),
            "a stream of codes for each output", holds="codes", bits=self.bits,
        )  # fmt: skip
        return (
            codes,
            Part("scales", floats, groups, "by output and group", holds="scales", is_scale=True),
            Part("biases", floats, groups, "the value of code 0", holds="offsets", is_scale=True),
        )

    def decode(self, w: Layer, n: Array, k: Array) -> Terms:
        scales, biases = (w.read(name, n, k // self.group_size) for name in ("scales", "offsets"))
        return Terms(w.read("codes", n, k), scales, offsets=biases, centre=centre_for(self.bits))

    def working_dtype(self, dtype: DType) -> DType:
        return dtype if dtype == DTYPE_NAMES[self.scale_type] else FLOAT32


LISTED = (Mlx(bits=4, scale_type="bf16"), Mlx(bits=3, group_size=32), Mlx(bits=8, group_size=128))
