"""GPTQ: unsigned codes, with an integer zero and a float scale for each group of inputs.

    value = (code - zero) * scale

Everything is stored input-major. Codes run down the columns of `qweight` and zeros along the rows
of `qzeros`, each as a stream of bits. With act-order, `g_idx` names the group of each input.
"""

import math
from dataclasses import dataclass

import numpy as np

from qref.errors import QrefError
from qref.formats.layers import Layer, LayerFormat, int8_group_of
from qref.formats.options import DTYPE_NAMES, option
from qref.formats.parts import Part, transposed
from qref.formats.terms import Terms, centre_for
from qref.integers import ceil_div
from qref.numerics import Array


@dataclass(frozen=True, kw_only=True, repr=False)
class GroupedFormat(LayerFormat):
    """What GPTQ shares with AWQ, Marlin and compressed-tensors, which lay it out differently.

    Its parts hold "codes" [N, K] and "scales" [N, G], and may hold "zeros" [N, G] and "groups" [K].
    """

    bits: int = option("{}bit", (2, 3, 4, 8))
    group_size: int | None = option("g{}", int, default=None)  # None is the whole row
    scale_type: str = option("{}", tuple(DTYPE_NAMES), default="f16")

    @property
    def int8_group(self) -> int | None:
        return int8_group_of(self.group_size)

    def group_count(self, inputs: int) -> int:
        """The last group may be short."""
        return ceil_div(inputs, self.group_size) if self.group_size else 1

    def group_of(self, position: Array) -> Array:
        """The group of an input, when inputs are in plain order."""
        return position // self.group_size if self.group_size else np.zeros_like(position)

    def scales_by_group(self, outputs: int, groups: int) -> Part:
        return Part(
            "scales", DTYPE_NAMES[self.scale_type], (groups, outputs), "by group and output",
            holds="scales", is_scale=True, extent=(outputs, groups), place=transposed,
        )  # fmt: skip

    def group_ids(self, name: str, inputs: int) -> Part:
        """The part that act-order adds."""
        return Part(
            name, "int32", (inputs,), "the group of each input",
            holds="groups", example=lambda random: self.group_of(random.permutations(inputs)),
        )  # fmt: skip

    def decode(self, w: Layer, n: Array, k: Array) -> Terms:
        group = w.read("groups", k) if "groups" in w.declared else self.group_of(k)
        codes, zeros = w.read("codes", n, k), self.zero(w, n, group)
        return Terms(codes, w.read("scales", n, group), zeros, centre=centre_for(self.bits))

    def zero(self, w: Layer, n: Array, group: Array) -> Array | int:
        """The code that stands for 0. Where none is stored, it is the middle one."""
        return w.read("zeros", n, group) if "zeros" in w.declared else 1 << (self.bits - 1)

    def order(self, w: Layer) -> Array | None:
        """With act-order, matmul takes the inputs a group at a time."""
        ids = w.declared.get("groups")
        return None if ids is None else np.argsort(w.parts[ids.name], kind="stable")

    def check(self, w: Layer) -> None:
        ids, inputs = w.declared.get("groups"), w.shape[1]
        if ids and not np.array_equal(np.sort(w.parts[ids.name]), self.group_of(np.arange(inputs))):
            raise QrefError(
                f"{ids.name} does not deal the {inputs} inputs into "
                f"groups of {self.group_size or inputs}, numbered from 0"
            )


@dataclass(frozen=True, kw_only=True, repr=False)
class Gptq(GroupedFormat):
    family = "gptq"
    page = "gptq"

    # Version 2 stores the zero, and version 1 stores zero - 1. Readers differ over adding 1 to a
    # number that is all ones: it may give 2^bits, wrap to 0, or also carry into the next zero.
    version: str = option("{}", ("v1", "v1wrap", "v1carry", "v2"), default="v1", convention=True)
    act_order: bool = option("act", default=False)

    @property
    def multiples(self) -> tuple[int, int]:
        whole_words = 32 // math.gcd(32, self.bits)  # the fewest numbers that end with a word
        return whole_words, whole_words

    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        bits, groups = self.bits, self.group_count(inputs)
        codes = Part(
            "qweight", "int32", (inputs * bits // 32, outputs), "a stream of codes for each output",
            holds="codes", bits=bits, axis=0, extent=(outputs, inputs), place=transposed,
        )  # fmt: skip
        zeros = Part(
            "qzeros", "int32", (groups, outputs * bits // 32), "a stream of zeros for each group",
            holds="zeros", bits=bits, extent=(outputs, groups), place=transposed,
        )  # fmt: skip
        parts = codes, zeros, self.scales_by_group(outputs, groups)
        return (*parts, self.group_ids("g_idx", inputs)) if self.act_order else parts

    def zero(self, w: Layer, n: Array, group: Array) -> Array:
        if self.version == "v1carry":
            return self._zero_with_carry(w, n, group)
        stored = w.read("zeros", n, group)
        if self.version == "v2":
            return stored
        return (stored + 1) % 2**self.bits if self.version == "v1wrap" else stored + 1

    def _zero_with_carry(self, w: Layer, n: Array, group: Array) -> Array:
        """GPTQModel adds 1 to every zero of a word at once, so all ones carry into the next."""
        if self.bits == 3:
            return np.asarray((w.read("zeros", n, group) + 1) % 8)
        first_bit, ones = n * self.bits, (2**32 - 1) // (2**self.bits - 1)  # 0x11111111 at 4 bits
        word = w.read_bits("zeros", (group, first_bit // 32 * 32), 32)
        return np.asarray(((word + ones) >> (first_bit % 32)) & (2**self.bits - 1))


LISTED = (
    Gptq(bits=4, group_size=128),
    Gptq(bits=4, group_size=32, act_order=True),
    Gptq(bits=4, group_size=128, version="v2"),
    Gptq(bits=4, group_size=64, version="v1carry"),
    Gptq(bits=2, group_size=16, version="v1wrap"),
    Gptq(bits=3, group_size=128, act_order=True),
    Gptq(bits=8, scale_type="bf16"),
)
