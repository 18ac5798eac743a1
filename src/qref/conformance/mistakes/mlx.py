"""Mistakes that real runtimes have made with MLX's weights."""

from dataclasses import replace

from qref.conformance.alternatives.misreadings import members, misreading, with_layout
from qref.conformance.case import Mistake
from qref.formats.mlx import Mlx
from qref.formats.parts import Index, Part
from qref.numerics import Array


def _whole_codes(part: Part) -> Part:
    """Such a reader runs on into the next row. After the last, it is given the first."""
    (rows, words), per_word = part.shape, 32 // part.bits

    def place(n: Array, k: Array) -> Index:
        return (n + k // (words * per_word)) % rows, k % (words * per_word)

    return replace(part, per_word=per_word, extent=part.slots, place=place)


MISTAKES = (
    Mistake(
        "mlx-whole-codes-per-word",
        wrong="Each word is taken to hold 32 // bits whole codes.",
        symptom="At 3, 5 and 6 bits, only the first word's values of each row are right.",
        fix="A row is one stream of bits with no gaps, and a code may cross into the next word.",
        source="https://github.com/ddalcu/mlx-serve/issues/305",
        subjects=members(Mlx, lambda format: 32 % format.bits),
        kernels=misreading(lambda w: with_layout(w, "codes", _whole_codes)),
    ),
)
