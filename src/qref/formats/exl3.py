"""EXL3: a trellis-coded matrix T between two rotations.

    weight = diag(svh) · H · T · H · diag(suh)

H is block-diagonal, and each block is the Hadamard matrix of 128 over sqrt(128). It spreads every
outlier over a block, so T is close to normal. Matmul rotates the activations and leaves T as it is.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from qref.errors import QrefError
from qref.formats.exl3_trellis import MULTIPLIERS, RATES, Trellis
from qref.formats.layers import Layer, LayerFormat, Rotation
from qref.formats.options import option
from qref.formats.parts import Part
from qref.formats.terms import Terms
from qref.integers import round_up
from qref.numerics import FLOAT16, FLOAT32, Array, cast, dot
from qref.numerics.hadamard import butterflies, float16_butterflies

BLOCK = 128
_STRIDES = (1, 2, 4, 8, 16, 32, 64)
_NORMALIZER = np.float32(1 / math.sqrt(BLOCK))


@dataclass(frozen=True, kw_only=True, repr=False)
class Exl3(LayerFormat):
    family = "exl3"
    page = "exl3"
    rotates = True

    bits: float = option("{}bit", RATES)
    codebook: str = option("{}", tuple(MULTIPLIERS))
    signs: bool = option("signs", default=False)  # early checkpoints have signs and no scales
    # ExLlamaV3 has two ways to the full weight. Matmul uses neither.
    rounding: str = option("{}", ("fused", "unfused"), default="fused")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bits % 1 and self.codebook != "mul1":
            raise QrefError(f"exl3 has {self.bits} bits with the codebook mul1 alone")

    @property
    def trellis(self) -> Trellis:
        return Trellis(bits=self.bits, codebook=self.codebook)

    @property
    def marker(self) -> Array:
        """The value of the part that names the codebook. 3inst has no such part."""
        return np.array(MULTIPLIERS[self.codebook], np.uint32).view(np.int32)

    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        outputs, inputs = padded(outputs), padded(inputs)
        scales = self._scales("su", "input", inputs), self._scales("sv", "output", outputs)
        marker = Part(
            self.codebook, "int32", (), "the codebook's multiplier",
            holds="marker", example=lambda random: self.marker,
        )  # fmt: skip
        parts = (*self.trellis.parts(outputs, inputs), *scales)
        return parts if self.codebook == "3inst" else (*parts, marker)

    def _scales(self, name: str, side: str, count: int) -> Part:
        if self.signs:
            meaning = f"a set bit for each negated {side}"
            return Part(name, "int16", (count // 16,), meaning, holds=f"{side}_signs", bits=1)
        meaning = f"a signed scale for each {side}"
        return Part(f"{name}h", "float16", (count,), meaning, holds=f"{side}_scales", is_scale=True)

    def scales(self, w: Layer, side: str, index: Array) -> Array:
        """float16, of the "input" or "output" channels at `index`."""
        if self.signs:
            return np.asanyarray(1 - 2 * w.read(f"{side}_signs", index), np.float16)
        return w.read(f"{side}_scales", index)

    def decode(self, w: Layer, n: Array, k: Array) -> Terms:
        """Every element of a block of T goes into each value, so whole blocks are decoded."""
        n, k = n[:, 0], k[0]
        column_blocks, block_of_k = np.unique(k // BLOCK, return_inverse=True)
        inputs = (BLOCK * column_blocks[:, None] + np.arange(BLOCK)).reshape(1, -1)
        chosen_inputs = BLOCK * block_of_k + k % BLOCK
        input_scales = self.scales(w, "input", k[None])
        along_inputs, along_outputs = _FUSED if self.rounding == "fused" else _UNFUSED
        values = np.empty((len(n), len(k)), np.float16)
        for block in np.unique(n // BLOCK):
            outputs, rows = BLOCK * block + np.arange(BLOCK)[:, None], n // BLOCK == block
            band = along_inputs(self.trellis.decode(w, outputs, inputs).codes)[:, chosen_inputs]
            band = along_outputs(band, input_scales)[n[rows] % BLOCK]
            values[rows] = band * self.scales(w, "output", n[rows, None])
        return Terms(values, np.ones((), np.float32))

    def rotation(self, w: Layer) -> Rotation:
        outputs, inputs = w.shape
        input_scales = cast(self.scales(w, "input", np.arange(padded(inputs))), FLOAT32)
        output_scales = cast(self.scales(w, "output", np.arange(outputs)), FLOAT32)

        def before(x: Array) -> Array:
            extended = np.pad(cast(x, FLOAT32), ((0, 0), (0, padded(inputs) - inputs)))
            return rotated(cast(extended * input_scales, x.dtype))

        def after(totals: Array) -> Array:
            return np.asarray(rotated(totals)[:, :outputs] * output_scales)

        shape = padded(outputs), padded(inputs)
        return Rotation(before, Layer(self.trellis, shape, {"trellis": w.parts["trellis"]}), after)

    def check(self, w: Layer) -> None:
        if (found := w.parts.get(self.codebook, self.marker)) != self.marker:
            raise QrefError(
                f"{self.codebook} holds the multiplier {int(found) % 2**32:#x}, "
                f"and that codebook's is {MULTIPLIERS[self.codebook]:#x}"
            )


def padded(size: int) -> int:
    return round_up(size, BLOCK)


def rotated(x: Array) -> Array:
    """x @ H, worked in float32 and rounded once to the dtype of x. Float64 stays float64."""
    if x.dtype == np.float64:
        return butterflies(x, _STRIDES) / math.sqrt(BLOCK)
    return cast(butterflies(cast(x, FLOAT32), _STRIDES) * _NORMALIZER, x.dtype)


# The two ways from float16 [128, K] of T to the weight, all but its output scales. Each is a
# product with H along the inputs, and then one along the outputs, where columns no longer mix.


def _fused_inputs(values: Array) -> Array:
    """As the kernel `reconstruct_had_slice` rounds."""
    values = float16_butterflies(values, _STRIDES[:2])
    return float16_butterflies(values * np.float16(_NORMALIZER), _STRIDES[2:])


def _fused_outputs(values: Array, input_scales: Array) -> Array:
    """Here the first two strides are in float32."""
    values = cast(butterflies(cast(values.T, FLOAT32), _STRIDES[:2]), FLOAT16)
    values = float16_butterflies(values * np.float16(_NORMALIZER), _STRIDES[2:]).T
    return np.asarray(values * input_scales)


def _unfused_inputs(values: Array) -> Array:
    """As `get_weight_tensor` rounds, with an FMA chain for each product with H."""
    return cast(dot(values.reshape(-1, BLOCK), _hadamard()), FLOAT16).reshape(values.shape)


def _unfused_outputs(values: Array, input_scales: Array) -> Array:
    return cast(dot(_hadamard(), (values * input_scales).T), FLOAT16)


@cache
def _hadamard() -> Array:
    return rotated(np.eye(BLOCK, dtype=np.float32))


_FUSED, _UNFUSED = (_fused_inputs, _fused_outputs), (_unfused_inputs, _unfused_outputs)

LISTED = (
    Exl3(bits=4, codebook="mul1"),
    Exl3(bits=3, codebook="mcg"),
    Exl3(bits=2, codebook="3inst", signs=True),
)
