"""Mistakes that real runtimes have made with ONNX Runtime's MatMulNBits."""

from dataclasses import replace

import numpy as np

from qref.conformance.alternatives.misreadings import members, misreading, with_layout
from qref.conformance.case import Mistake
from qref.formats import QTensor
from qref.formats.matmulnbits import MatMulNBits
from qref.formats.parts import Index, Part
from qref.numerics import Array


def _with_zeros_of_0(w: QTensor) -> QTensor:
    assert isinstance(w.format, MatMulNBits)
    parts = {**w.parts, "zero_points": np.zeros_like(w.parts["scales"])}
    return QTensor(replace(w.format, zeros="fzp"), w.shape, parts)


def _without_padding(w: QTensor) -> QTensor:
    def end_to_end(part: Part) -> Part:
        def place(n: Array, k: Array) -> Index:
            return part.slot_of(np.divmod(n * w.width + k, part.slots[1] * part.slots[2]))

        return replace(part, place=place)

    return with_layout(w, "codes", end_to_end)


MISTAKES = (
    Mistake(
        "matmulnbits-default-zero-is-0",
        wrong="Without zero_points, the zero is taken to be 0.",
        symptom="Every weight of a group has the sign of its scale.",
        fix="The default zero is the middle code, 2^(bits - 1).",
        source="https://github.com/ROCm/hip-ep/pull/134",
        subjects=members(MatMulNBits, lambda format: format.zeros is None),
        kernels=misreading(_with_zeros_of_0),
    ),
    Mistake(
        "matmulnbits-rows-not-padded",
        wrong="The rows of B are taken to be K codes apart.",
        symptom="When K is no multiple of the block size, only the first output is right.",
        fix="The last block of each row is padded to its full size.",
        source="https://github.com/ROCm/hip-ep/pull/588",
        subjects=members(MatMulNBits),
        kernels=misreading(_without_padding),
    ),
)
