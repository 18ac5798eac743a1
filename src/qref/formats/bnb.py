"""bitsandbytes: NF4 and FP4, with or without double quantization, and LLM.int8()'s weights.

    value = table[code] * absmax

The 4-bit formats flatten the matrix first, so a block may run from one row into the next.
"""

from dataclasses import dataclass

import numpy as np

from qref.errors import QrefError
from qref.formats.codebooks import float_codebook
from qref.formats.grouping import in_groups
from qref.formats.layers import Layer, LayerFormat
from qref.formats.options import option
from qref.formats.parts import Index, Part
from qref.formats.terms import Terms
from qref.numerics import FLOAT16, FLOAT32, Array, cast, pairwise_sum
from qref.numerics.dtypes import DType

NESTED_BLOCK = 256
_LEAST_ABSMAX = np.float32(1e-38)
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
            return (n * inputs + k) ^ 1, 0

        count = outputs * inputs
        blocks = -(-count // self.group_size)
        codes = Part(
            "weight", "uint8", (-(-count // 2), 1), "two codes, the first in the high nibble",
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

    def encode(self, values: Array) -> dict[str, Array]:
        codes, absmax = _encode_blocks(values.reshape(-1), self.group_size, self.table)
        scales = encode_nested(absmax, _mean(absmax)) if self.nested else {"scales": absmax}
        return {"codes": codes.reshape(values.shape), **scales}


def _nested_parts(blocks: int) -> tuple[Part, ...]:
    """Double quantization: the blocks' scales, less their mean, are quantized in their turn."""

    def floats(name: str, shape: tuple[int, ...], meaning: str, holds: str) -> Part:
        return Part(f"weight.nested_{name}", "float32", shape, meaning, holds=holds, is_scale=True)

    return (
        Part("weight.absmax", "uint8", (blocks,), "a code for each block", holds="scale_codes"),
        floats("absmax", (-(-blocks // NESTED_BLOCK),), "one for 256 blocks", "nested_scales"),
        floats("quant_map", (256,), "the value of each such code", "nested_table"),
        floats("offset", (), "the mean of the blocks' scales", "nested_offset"),
    )


def _nested_scale(w: Layer, block: Array) -> Array:
    level = w.read("nested_table", w.read("scale_codes", block))
    centred = level * w.read("nested_scales", block // NESTED_BLOCK)
    return np.asarray(centred + w.read("nested_offset"))


def _mean(values: Array) -> Array:
    return np.asarray(pairwise_sum(values) / np.float32(len(values)))


def encode_nested(absmax: Array, offset: Array) -> dict[str, Array]:
    """The numbers of `_nested_parts`, from float32 [blocks] and their mean."""
    table = float_codebook("bnb_dynamic")[:, 0]
    codes, scales = _encode_blocks(absmax - offset, NESTED_BLOCK, table)
    nested = {"nested_scales": scales, "nested_table": table, "nested_offset": offset}
    return {"scale_codes": codes, **nested}


def _encode_blocks(values: Array, size: int, table: Array) -> tuple[Array, Array]:
    """float32 [count] -> uint8 [count], the nearest entries, and float32 [blocks], the absmax."""
    blocks = in_groups(values, size)
    absmax = np.abs(blocks).max(axis=1)
    divisors = np.maximum(absmax, _LEAST_ABSMAX)
    scaled = blocks * (1 / divisors[:, None])
    if len(values) % size:  # upstream takes a short last block apart, and there it divides
        scaled[-1], absmax[-1] = blocks[-1] / divisors[-1], divisors[-1]
    rising = np.argsort(table, kind="stable").astype(np.uint8)
    midpoints = (table[rising[:-1]] + table[rising[1:]]) / 2
    return rising[np.searchsorted(midpoints, scaled.reshape(-1)[: len(values)])], absmax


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
        return np.asarray(w.read("codes", n, k) * w.read("scales", n) * _ONE_127TH)

    def encode(self, values: Array) -> dict[str, Array]:
        given, values = values, cast(cast(values, FLOAT16), FLOAT32)  # as Linear8bitLt does
        if not np.isfinite(values).all():
            largest = np.abs(given).max()
            raise QrefError(f"{self} rounds weights to float16, which {largest!s} overflows")
        absmax = np.abs(values).max(axis=1, keepdims=True)
        codes = np.rint(values * np.where(absmax == 0, 0, 1 / absmax * 127))
        return {"codes": codes.astype(np.int8), "scales": absmax[:, 0]}


LISTED = (
    Bnb(kind="nf4"),
    Bnb(kind="nf4", nested=True),
    Bnb(kind="fp4", group_size=128),
    BnbInt8(),
)
