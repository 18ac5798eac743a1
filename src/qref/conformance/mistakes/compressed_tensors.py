"""Mistakes with compressed-tensors' bytes and look-up tables. Its floats are in `minifloats.py`."""

from dataclasses import replace

import numpy as np

from qref.conformance.alternatives.misreadings import members, misreading, with_layout, with_options
from qref.conformance.case import Mistake
from qref.formats.compressed_tensors import CtInt8, CtLut
from qref.formats.parts import Index, Part
from qref.numerics import Array

_UPSTREAM = (
    "https://github.com/vllm-project/compressed-tensors/blob/main/src/compressed_tensors"
    "/quantization"
)


def _by_rows(part: Part) -> Part:
    def place(n: Array, k: Array) -> Index:
        return np.unravel_index(n * part.numbers_shape[1] + k, part.slots)

    return replace(part, place=place)


MISTAKES = (
    Mistake(
        "ct-int8-zero-point-ignored",
        wrong="Signed bytes are taken to be symmetric, and weight_zero_point is never read.",
        symptom="In an asymmetric checkpoint, each tile of weights is shifted by its own amount.",
        fix="The value is (code - zero) * scale, and the difference may not fit a byte.",
        source=f"{_UPSTREAM}/lifecycle/forward_helpers.py",
        subjects=members(CtInt8, lambda format: format.has_zeros),
        kernels=misreading(lambda w: with_options(w, has_zeros=False)),
        is_reported=False,
    ),
    Mistake(
        "ct-lut-codes-by-rows",
        wrong="The 3-bit codes are read as whole rows of the weight.",
        symptom="A weight of 64 inputs is right. In a wider one, most codes are from elsewhere.",
        fix="Each 192 bytes hold one tile of 8 outputs × 64 inputs, row by row.",
        source=f"{_UPSTREAM}/utils/lut_b.py",
        subjects=members(CtLut),
        kernels=misreading(lambda w: with_layout(w, "codes", _by_rows)),
        is_reported=False,
    ),
)
