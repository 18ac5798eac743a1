"""Mistakes with bitsandbytes' weights."""

from dataclasses import replace

import numpy as np

from qref.conformance.alternatives.misreadings import members, misreading
from qref.conformance.case import Mistake
from qref.formats import QTensor
from qref.formats.bnb import Bnb, BnbInt8
from qref.formats.compressed_tensors import CtInt8


def _codes_as_scales(w: QTensor) -> QTensor:
    assert isinstance(w.format, Bnb)
    scales = w.parts["weight.absmax"].astype(np.float32)
    parts = {"weight": w.parts["weight"], "weight.absmax": scales}
    return QTensor(replace(w.format, nested=False), w.shape, parts)


def _largest_as_step(w: QTensor) -> QTensor:
    parts = {"weight": w.parts["weight"], "weight_scale": w.parts["SCB"][..., None]}
    return QTensor(CtInt8(tile="channel", scale_type="f32"), w.shape, parts)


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
    Mistake(
        "bnb-int8-scb-as-step",
        wrong="The codes are multiplied by SCB, as if it were the step between two of them.",
        symptom="Every weight is 127 times too large, and cosine similarity is 1.",
        fix="SCB is the value of code 127: multiply by it, and then by 1 / 127.",
        source="https://github.com/bitsandbytes-foundation/bitsandbytes/blob/main/bitsandbytes/_ops.py",
        subjects=members(BnbInt8),
        kernels=misreading(_largest_as_step),
        is_reported=False,
    ),
)
