"""Mistakes that real runtimes have made with bitsandbytes."""

from dataclasses import replace

import numpy as np

from qref.conformance.case import Mistake
from qref.conformance.misreadings import members, misreading
from qref.formats import QTensor
from qref.formats.bnb import Bnb


def _codes_as_scales(w: QTensor) -> QTensor:
    assert isinstance(w.format, Bnb)
    scales = w.parts["weight.absmax"].astype(np.float32)
    parts = {"weight": w.parts["weight"], "weight.absmax": scales}
    return QTensor(replace(w.format, nested=False), w.shape, parts)


MISTAKES = (
    Mistake(
        "bnb-nested-scale-not-decoded",
        wrong="absmax is used as it is stored, though double quantization has made it 8-bit codes.",
        symptom="Each block is wrong by a factor of its own, and only with double quantization.",
        fix="The scale is nested_quant_map[absmax] * nested_absmax + nested_offset.",
        source="https://github.com/bitsandbytes-foundation/bitsandbytes/pull/1549",
        subjects=members(Bnb, lambda format: format.nested),
        kernels=misreading(_codes_as_scales),
    ),
)
