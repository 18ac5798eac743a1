"""Mistakes that real runtimes have made with GPTQ and AWQ."""

from qref.conformance.case import Mistake
from qref.conformance.misreadings import members, misreading, with_options
from qref.formats.gptq import Gptq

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
)
