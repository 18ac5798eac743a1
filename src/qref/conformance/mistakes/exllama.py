"""Mistakes that real runtimes have made with EXL2 and EXL3."""

from dataclasses import dataclass

import numpy as np

from qref.conformance.alternatives.misreadings import members, misreading, with_options
from qref.conformance.case import Kernel, Mistake
from qref.formats import QTensor
from qref.formats.exl2 import Exl2, scale_of
from qref.formats.exl3 import Exl3
from qref.formats.layers import Layer
from qref.integers import ceil_div
from qref.numerics import FLOAT32, Array, cast


@dataclass(frozen=True, kw_only=True, repr=False)
class _UnroundedScales(Exl2):
    def scale(self, w: Layer, n: Array, position: Array) -> Array:
        group = self.place(position).group
        squares = ((w.read("scales", n, group) + 1) ** 2).astype(np.float32)
        return np.asarray(squares / 256 * cast(w.read("largest_scales", group), FLOAT32))


@dataclass(frozen=True, kw_only=True, repr=False)
class _OneGroupSize(Exl2):
    def scale(self, w: Layer, n: Array, position: Array) -> Array:
        least_size = ceil_div(w.shape[1], len(w.parts["q_scale_max"]))
        group = position >> (least_size - 1).bit_length()
        return scale_of(w.read("scales", n, group), w.read("largest_scales", group))


def _read_as(wrong: type[Exl2]) -> dict[str, Kernel]:
    def change(w: QTensor) -> QTensor:
        assert isinstance(w.format, Exl2)
        return QTensor(wrong(mix=w.format.mix), w.shape, w.parts)

    return misreading(change)


MISTAKES = (
    Mistake(
        "exl2-scale-not-rounded",
        wrong="The scale is worked out in float32.",
        symptom="Weights are off in their last bits, and by more where the scales are small.",
        fix="Round q_scale_max / 256 to float16, and then its product with (nibble + 1)^2.",
        source="https://github.com/turboderp-org/exllamav2/commit/893e73c360be",
        subjects=members(Exl2),
        kernels=_read_as(_UnroundedScales),
    ),
    Mistake(
        "exl2-one-group-size",
        wrong="Every group is taken to have one size: the least power of two that covers K.",
        symptom="In a layer that mixes group sizes, inputs get another group's scale.",
        fix="Work out each group's size from its own and the next one's first row in q_groups.",
        source="https://github.com/turboderp-org/exllamav2/issues/181",
        subjects=members(Exl2, lambda format: len({run.group_size for run in format.runs}) > 1),
        kernels=_read_as(_OneGroupSize),
    ),
    Mistake(
        "exl3-marker-ignored",
        wrong="Every layer is decoded with 3inst, the only codebook of early ExLlamaV3.",
        symptom="Weights have a plausible distribution and nothing to do with the right ones.",
        fix="A layer with a part named mcg or mul1 uses that codebook.",
        source="https://github.com/turboderp-org/exllamav3/commit/d359bcc0d366",
        subjects=members(Exl3, lambda format: format.codebook != "3inst" and format.bits % 1 == 0),
        kernels=misreading(lambda w: with_options(w, codebook="3inst")),
    ),
)
