"""Marlin: GPTQ's numbers, shuffled so that each thread loads its tensor-core operands at once.

A row of `B` holds 16 inputs. Each 64 outputs of it are 1024 codes, 32 for each thread of a warp.
"""

from dataclasses import dataclass, replace

import numpy as np

from qref.errors import QrefError
from qref.formats.awq import evens_first
from qref.formats.gptq import GroupedFormat
from qref.formats.layers import Layer
from qref.formats.options import option
from qref.formats.parts import Index, Part
from qref.formats.terms import Terms
from qref.numerics import Array

_ORDER = "g_idx_sort_indices"


def grouped_place(n: Array) -> Array:
    """Each 64 outputs as a transposed square, so that a thread's 8 are neighbours."""
    return np.asarray(n // 64 * 64 + n % 8 * 8 + n % 64 // 8)


def single_place(n: Array) -> Array:
    """With one group the scale is applied to the result, where a thread holds pairs of outputs."""
    return np.asarray(n // 32 * 32 + n % 8 // 2 * 8 + n % 32 // 8 * 2 + n % 2)


@dataclass(frozen=True, kw_only=True, repr=False)
class Marlin(GroupedFormat):
    family = "marlin"
    page = "marlin"

    bits: int = option("{}bit", (4, 8))
    has_zeros: bool = option("zp", default=False)  # without them, every zero is 2^(bits - 1)
    act_order: bool = option("act", default=False)

    @property
    def multiples(self) -> tuple[int, int]:
        return 64, 16

    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        bits, groups, per_word = self.bits, self.group_count(inputs), 32 // self.bits

        def code_place(n: Array, k: Array) -> Index:
            # Thread n % 8 * 4 + k % 8 // 2 has 32 codes. n and k give separate bits of the place.
            by_output = n // 64 * 1024 + n % 8 * 128 + evens_first(n % 64 // 8 * 4, per_word)
            by_input = k % 8 // 2 * 32 + evens_first(k % 16 // 8 * 2 + k % 2, per_word)
            return k // 16, by_output + by_input

        def scale_place(n: Array, group: Array) -> Index:
            return group, grouped_place(n) if groups > 1 else single_place(n)

        codes = Part(
            "B", "int32", (inputs // 16, outputs * bits // 2), "codes, in the order of the threads",
            holds="codes", bits=bits, extent=(outputs, inputs), place=code_place,
        )  # fmt: skip
        scales = replace(
            self.scales_by_group(outputs, groups),
            name="s", meaning="scales by group, with the outputs shuffled", place=scale_place,
        )  # fmt: skip
        zeros = Part(
            "zp", "int32", (groups, outputs // per_word), "zeros by group, shuffled too",
            holds="zeros", bits=bits, extent=(outputs, groups),
            place=lambda n, group: (group, evens_first(grouped_place(n), per_word)),
        )  # fmt: skip
        order = Part(
            _ORDER, "int32", (inputs,), "the input that each stored position holds",
            holds="order", example=lambda random: random.permutations(inputs),
        )  # fmt: skip
        parts = (codes, scales, zeros) if self.has_zeros else (codes, scales)
        return (*parts, order) if self.act_order else parts

    def decode(self, w: Layer, n: Array, k: Array) -> Terms:
        """With act-order the inputs are stored sorted by group, so k's position is looked up."""
        position = np.argsort(w.parts[_ORDER])[k] if self.act_order else k
        return super().decode(w, n, position)

    def order(self, w: Layer) -> Array | None:
        return w.parts.get(_ORDER)

    def check(self, w: Layer) -> None:
        if self.act_order and not np.array_equal(np.sort(w.parts[_ORDER]), np.arange(w.shape[1])):
            raise QrefError(f"{_ORDER} does not name each of the {w.shape[1]} inputs once")


LISTED = (
    Marlin(bits=4, group_size=128),
    Marlin(bits=4, group_size=32, has_zeros=True, act_order=True),
    Marlin(bits=8, has_zeros=True),
)
