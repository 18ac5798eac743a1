"""Mistakes that real runtimes have made with BitNet."""

from qref.conformance.alternatives.misreadings import members, misreading, with_options
from qref.conformance.case import Mistake
from qref.formats.bitnet import BitNet

MISTAKES = (
    Mistake(
        "bitnet-divides-by-the-scale",
        wrong="The codes are divided by weight_scale, whatever the checkpoint's linear_class.",
        symptom="Every weight of a matrix is wrong by one factor, the square of its scale.",
        fix="Multiply for autobitlinear. Only bitlinear stores the reciprocal.",
        source="https://github.com/microsoft/BitNet/pull/616",
        subjects=members(BitNet, lambda format: format.scaling == "mul"),
        kernels=misreading(lambda w: with_options(w, scaling="div")),
    ),
)
