"""AWQ: GPTQ's arithmetic at 4 bits with true zeros, in one layout for each of AutoAWQ's kernels."""

from dataclasses import dataclass

import numpy as np

from qref.formats.gptq import GroupedFormat
from qref.formats.layers import Layer
from qref.formats.options import DTYPE_NAMES, option
from qref.formats.parts import Index, Part, transposed
from qref.formats.terms import Terms
from qref.integers import round_up
from qref.numerics import Array
from qref.numerics.dtypes import DType


def evens_first(position: Array, run: int = 8) -> Array:
    """Where a number goes when each run is stored as 0 2 4 6 1 3 5 7.

    One mask then takes two neighbours out of a word together, as the halves of a float16 pair.
    """
    return np.asarray(position // run * run + position % 2 * (run // 2) + position % run // 2)


@dataclass(frozen=True, kw_only=True, repr=False)
class Awq(GroupedFormat):
    """The GEMM layout, which nearly every checkpoint has. It is input-major."""

    family = "awq"
    page = "awq"

    bits: int = option("{}bit", (4,), default=4)

    @property
    def multiples(self) -> tuple[int, int]:
        return 8, 1

    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        def place(n: Array, input_or_group: Array) -> Index:
            return input_or_group, evens_first(n)

        groups = self.group_count(inputs)
        codes = Part(
            "qweight", "int32", (inputs, outputs // 8), "the codes of 8 outputs, even ones first",
            holds="codes", bits=4, extent=(outputs, inputs), place=place,
        )  # fmt: skip
        zeros = Part(
            "qzeros", "int32", (groups, outputs // 8), "the zeros of 8 outputs, even ones first",
            holds="zeros", bits=4, extent=(outputs, groups), place=place,
        )  # fmt: skip
        return codes, zeros, self.scales_by_group(outputs, groups)


@dataclass(frozen=True, kw_only=True, repr=False)
class AwqGemv(Awq):
    """Output-major and in plain order, with the groups of each output padded."""

    family = "awq_gemv"

    @property
    def multiples(self) -> tuple[int, int]:
        return 1, 8

    def padded_groups(self, inputs: int) -> int:
        """Whole words of 8 zeros, and with small groups enough words for 1024 inputs."""
        multiple = {32: 32, 64: 16}.get(self.group_size or 0, 8)
        return round_up(self.group_count(inputs), multiple)

    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        extent, padded = (outputs, self.group_count(inputs)), self.padded_groups(inputs)
        codes = Part(
            "qweight", "int32", (outputs, inputs // 8), "the codes of 8 inputs",
            holds="codes", bits=4,
        )  # fmt: skip
        zeros = Part(
            "qzeros", "int32", (outputs, padded // 8), "the zeros of 8 groups, then padding",
            holds="zeros", bits=4, extent=extent,
        )  # fmt: skip
        scales = Part(
            "scales", DTYPE_NAMES[self.scale_type], (outputs, padded), "by group, then padding",
            holds="scales", is_scale=True, extent=extent,
        )  # fmt: skip
        return codes, zeros, scales


@dataclass(frozen=True, kw_only=True, repr=False)
class AwqGemvFast(AwqGemv):
    """Four outputs to a row. In place of a zero it stores -zero * scale, already rounded."""

    family = "awq_gemv_fast"

    scale_type: str = option("{}", ("f16",), default="f16")

    @property
    def multiples(self) -> tuple[int, int]:
        return 4, 64

    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        def place(n: Array, k: Array) -> Index:
            # Of 32 inputs, each 8 nibbles hold one pair from every 8: 0 8 16 24 1 9 17 25, 2 10...
            among_32 = k % 8 // 2 * 8 + k % 2 * 4 + k % 32 // 8
            return n // 4, n % 4 * 64 + (k // 64 * 256 + k % 64 // 32 * 32 + among_32)

        def by_group(name: str, holds: str, meaning: str) -> Part:
            return Part(
                name, "float16", (self.padded_groups(inputs), outputs), meaning, holds=holds,
                is_scale=True, extent=(outputs, self.group_count(inputs)), place=transposed,
            )  # fmt: skip

        codes = Part(
            "qweight", "int16", (outputs // 4, inputs), "64 codes of each of 4 outputs in turn",
            holds="codes", bits=4, extent=(outputs, inputs), place=place,
        )  # fmt: skip
        return (
            codes,
            by_group("qzeros", "offsets", "-zero * scale, by group and output, then padding"),
            by_group("scales", "scales", "by group and output, then padding"),
        )

    def decode(self, w: Layer, n: Array, k: Array) -> Terms:
        scales, offsets = (w.read(name, n, self.group_of(k)) for name in ("scales", "offsets"))
        return Terms(w.read("codes", n, k), scales, offsets=offsets)

    def working_dtype(self, dtype: DType) -> DType:
        """Its kernel does one fused multiply-add. float64 holds any such result exactly."""
        return np.dtype(np.float64)


LISTED = (Awq(group_size=128), AwqGemv(group_size=64), AwqGemvFast(group_size=128))
