"""Mistakes with HQQ's weights."""

from dataclasses import replace

import numpy as np

from qref.conformance.alternatives.misreadings import members, misreading, with_layout
from qref.conformance.case import Mistake
from qref.formats.hqq import Hqq
from qref.formats.parts import Index, Part
from qref.numerics import Array


def _neighbours_together(part: Part) -> Part:
    per_word = part.per_word or 8 // part.bits

    def place(n: Array, k: Array) -> Index:
        word, position = np.divmod(n * part.numbers_shape[1] + k, per_word)
        return word // part.shape[1], word % part.shape[1] * per_word + per_word - 1 - position

    return replace(part, place=place)


MISTAKES = (
    Mistake(
        "hqq-neighbours-in-one-word",
        wrong="A word of W_q is taken to hold neighbouring weights, as in other formats.",
        symptom="The first weight is right, and the others have codes from elsewhere.",
        fix="Cut the matrix of groups into slabs of rows. A word holds the same element of each "
        "slab, the first in its highest bits.",
        source="https://github.com/mobiusml/hqq/blob/master/hqq/core/bitpack.py",
        subjects=members(Hqq),
        kernels=misreading(lambda w: with_layout(w, "codes", _neighbours_together)),
        is_reported=False,
    ),
)
