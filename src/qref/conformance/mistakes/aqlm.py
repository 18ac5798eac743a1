"""Mistakes with AQLM's weights."""

from qref.conformance.alternatives.misreadings import members, misreading, with_parts
from qref.conformance.case import Mistake
from qref.formats import QTensor
from qref.formats.aqlm import Aqlm


def _offset_by_half(w: QTensor) -> QTensor:
    assert isinstance(w.format, Aqlm)
    return with_parts(w, codes=w.parts["codes"] ^ -(2 ** (w.format.bits - 1)))


MISTAKES = (
    Mistake(
        "aqlm-codes-offset-by-half",
        wrong="Signed codes are made into indices by adding 2^(bits - 1).",
        symptom="Weights have the right distribution, and every entry is from the other half of "
        "its codebook.",
        fix="The index is the code modulo 2^bits: read the same bits as unsigned.",
        source="https://github.com/Vahe1994/AQLM/blob/main/inference_lib/src/aqlm/utils.py",
        subjects=members(Aqlm),
        kernels=misreading(_offset_by_half),
        is_reported=False,
    ),
)
