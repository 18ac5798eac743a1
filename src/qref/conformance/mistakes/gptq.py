"""Mistakes with GPTQ, AWQ and Marlin."""

from dataclasses import replace

import numpy as np

from qref.conformance.alternatives.misreadings import (
    members,
    misreading,
    with_layout,
    with_options,
    with_parts,
)
from qref.conformance.case import Mistake
from qref.formats import QTensor
from qref.formats.awq import Awq, AwqGemvFast, evens_first
from qref.formats.gptq import Gptq
from qref.formats.marlin import Marlin, grouped_place, single_place
from qref.formats.parts import Index, Part, transposed
from qref.numerics import Array

_AUTOAWQ = "https://github.com/casper-hansen/AutoAWQ/blob/main/awq/modules/linear"


def _in_linear_order(w: QTensor) -> QTensor:
    for holds in ("codes", "zeros"):
        w = with_layout(w, holds, lambda part: replace(part, place=transposed))
    return w


def _evens_first(part: Part) -> Part:
    return replace(part, place=lambda n, k: (n, evens_first(k)))


def _groups_end_to_end(w: QTensor) -> QTensor:
    def without_padding(part: Part) -> Part:
        def place(n: Array, group: Array) -> Index:
            return np.divmod(n * part.numbers_shape[1] + group, part.slots[1])

        return replace(part, place=place)

    return with_layout(with_layout(w, "scales", without_padding), "zeros", without_padding)


def _offsets_negated(w: QTensor) -> QTensor:
    return with_parts(w, qzeros=-w.parts["qzeros"])


def _other_shuffle(part: Part) -> Part:
    shuffle = single_place if part.shape[0] > 1 else grouped_place
    return replace(part, place=lambda n, group: (group, shuffle(n)))


MISTAKES = (
    Mistake(
        "gptq-v2-zero-plus-one",
        wrong="1 is added to every stored zero, whatever the checkpoint's format.",
        symptom="Every weight of a gptq_v2 checkpoint is too low by its group's scale.",
        fix="Add 1 in the original format alone. gptq_v2 stores the zero itself.",
        source="https://github.com/vllm-project/vllm/pull/26092",
        subjects=members(Gptq, lambda format: format.version == "v2"),
        kernels=misreading(lambda w: with_options(w, version="v1")),
    ),
    Mistake(
        "awq-packed-in-linear-order",
        wrong="Nibble i of each word is taken for output i.",
        symptom="Outputs 0 and 7 of every 8 are right, and the others have a neighbour's codes.",
        fix="Nibbles 0 to 7 hold outputs 0, 2, 4, 6, 1, 3, 5 and 7, in qweight and in qzeros.",
        source="https://github.com/amd/Quark/pull/30",
        subjects=members(Awq, lambda format: format.family == "awq"),
        kernels=misreading(_in_linear_order),
    ),
    Mistake(
        "awq-gemv-in-gemm-order",
        wrong="The nibbles of a GEMV checkpoint are read as 0, 2, 4, 6, 1, 3, 5, 7, like GEMM's.",
        symptom="Inputs 0 and 7 of every 8 are right, and the others have a neighbour's codes.",
        fix="In the GEMV layout nibble i of a word is input i.",
        source=f"{_AUTOAWQ}/gemv.py",
        subjects=members(Awq, lambda format: format.family == "awq_gemv"),
        kernels=misreading(lambda w: with_layout(w, "codes", _evens_first)),
        is_reported=False,
    ),
    Mistake(
        "awq-gemv-groups-not-padded",
        wrong="The rows of scales and of qzeros are taken to be K / group_size numbers apart.",
        symptom="Only the first output is right, unless the groups happen to need no padding.",
        fix="Each output's groups are padded to a multiple of 8, or of 16 or 32 for group sizes "
        "of 64 or 32.",
        source=f"{_AUTOAWQ}/gemv.py",
        subjects=members(Awq, lambda format: format.family == "awq_gemv"),
        kernels=misreading(_groups_end_to_end),
        is_reported=False,
    ),
    Mistake(
        "awq-gemv-fast-offset-subtracted",
        wrong="The scaled zero is subtracted from code * scale.",
        symptom="Every weight is too high by twice its group's zero times its scale.",
        fix="Add it: what is stored is -zero * scale.",
        source=f"{_AUTOAWQ}/gemv_fast.py",
        subjects=members(AwqGemvFast),
        kernels=misreading(_offsets_negated),
        is_reported=False,
    ),
    Mistake(
        # The source mixes up the two shuffles in writing Marlin's 2:4 sparse variant.
        "marlin-scales-other-shuffle",
        wrong="Scales by group are shuffled as those of a single group are, or the reverse.",
        symptom="The codes are right, and most outputs have the scales of another among their 64.",
        fix="With several groups, transpose each 64 outputs as a square of 8 × 8. With one, "
        "shuffle each 32 outputs in pairs.",
        source="https://github.com/vllm-project/compressed-tensors/pull/203",
        subjects=members(Marlin),
        kernels=misreading(lambda w: with_layout(w, "scales", _other_shuffle)),
    ),
)
