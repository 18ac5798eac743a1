"""bitsandbytes: NF4 and FP4, with or without double quantization, and LLM.int8()'s weights.

    value = table[code] * absmax

The 4-bit formats flatten the matrix first, so a block may run from one row into the next.
"""

from dataclasses import dataclass

import numpy as np

from qref.formats.codebooks import float_codebook
from qref.formats.layers import Layer, LayerFormat
from qref.formats.options import option
from qref.formats.parts import Index, Part
from qref.formats.terms import Terms
from qref.integers import ceil_div
from qref.numerics import Array
from qref.numerics.dtypes import DType

NESTED_BLOCK = 256
_ONE_127TH = np.float32(1 / 127)


@dataclass(frozen=True, kw_only=True, repr=False)
class Bnb(LayerFormat):
    family = "bnb"
    page = "bnb"

    # The two FP4 tables differ in code 8 alone, which is -0 in "fp4" and +0 in "fp4pz".
    kind: str = option("{}", ("nf4", "fp4", "fp4pz"), convention=True)
    group_size: int = option("g{}", (32, 64, 128, 256, 512, 1024, 2048, 4096), default=64)
    nested: bool = option("dq", default=False)

    @property
    def table(self) -> Array:
        """float32 [16]."""
        table = float_codebook("bnb_4bit")[:, 0 if self.kind == "nf4" else 1]
        return table + 0 if self.kind == "fp4pz" else table  # -0 + 0 is +0

    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        def place(n: Array, k: Array) -> Index:
            return (n * inputs + k) ^ 1, 0  # the two codes of a byte change places

        count = outputs * inputs
        blocks = ceil_div(count, self.group_size)
        codes = Part(
            "weight", "uint8", (ceil_div(count, 2), 1), "two codes, the first in the high nibble",
            holds="codes", bits=4, axis=0, extent=(outputs, inputs), place=place,
            padding=7 if self.kind == "nf4" else 0,  # the code of zero
        )  # fmt: skip
        if self.nested:
            return codes, *_nested_parts(blocks)
        scales = Part(
            "weight.absmax", "float32", (blocks,), "the largest magnitude in each block",
            holds="scales", is_scale=True,
        )  # fmt: skip
        return codes, scales

    def decode(self, w: Layer, n: Array, k: Array) -> Terms:
        block = (n * w.shape[1] + k) // self.group_size
        scales = _nested_scale(w, block) if self.nested else w.read("scales", block)
        return Terms(self.table[w.read("codes", n, k)], scales)


def _nested_parts(blocks: int) -> tuple[Part, ...]:
    """Double quantization: the blocks' scales, less their mean, are quantized in their turn."""

    def floats(name: str, shape: tuple[int, ...], meaning: str, holds: str) -> Part:
        return Part(f"weight.nested_{name}", "float32", shape, meaning, holds=holds, is_scale=True)

    return (
        Part("weight.absmax", "uint8", (blocks,), "a code for each block", holds="scale_codes"),
        floats("absmax", (ceil_div(blocks, NESTED_BLOCK),), "one for 256 blocks", "nested_scales"),
        floats("quant_map", (256,), "the value of each such code", "nested_table"),
        floats("offset", (), "the mean of the blocks' scales", "nested_offset"),
    )


def _nested_scale(w: Layer, block: Array) -> Array:
    level = w.read("nested_table", w.read("scale_codes", block))
    centred = level * w.read("nested_scales", block // NESTED_BLOCK)
    return np.asarray(centred + w.read("nested_offset"))


@dataclass(frozen=True, kw_only=True, repr=False)
class BnbInt8(LayerFormat):
    """Signed bytes. `SCB` is not the step between codes, but the value of code 127."""

    family = "bnb_int8"
    page = "bnb"

    @property
    def int8_group(self) -> int:
        return 32

    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        scales = Part(
            "SCB", "float32", (outputs,), "the largest magnitude in each row",
            holds="scales", is_scale=True, neutral=127,
        )  # fmt: skip
        return Part("weight", "int8", (outputs, inputs), "the codes", holds="codes"), scales

    def decode(self, w: Layer, n: Array, k: Array) -> Terms:
        return Terms(w.read("codes", n, k), w.read("scales", n) * _ONE_127TH)

    def values(self, w: Layer, n: Array, k: Array, dtype: DType) -> Array:
        """bitsandbytes multiplies the code by `SCB` first, which rounds otherwise than `decode`."""
        return np.asarray(w.read("codes", n, k) * w.read("scales", n) * _ONE_127TH)


LISTED = (
    Bnb(kind="nf4"),
    Bnb(kind="nf4", nested=True),
    Bnb(kind="fp4", group_size=128),
    BnbInt8(),
)
