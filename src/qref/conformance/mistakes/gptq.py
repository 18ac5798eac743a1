"""Mistakes that real runtimes have made with GPTQ and AWQ."""

from dataclasses import replace

from qref.conformance.case import Mistake
from qref.conformance.misreadings import members, misreading, with_layout, with_options
from qref.formats import QTensor
from qref.formats.awq import Awq
from qref.formats.gptq import Gptq
from qref.formats.parts import transposed


def _in_linear_order(w: QTensor) -> QTensor:
    for holds in ("codes", "zeros"):
        w = with_layout(w, holds, lambda part: replace(part, place=transposed))
    return w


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
)
