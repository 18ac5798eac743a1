"""Other readings of ik_llama.cpp's types, each found in some of its own code."""

from dataclasses import replace

import numpy as np

from qref.conformance.case import Mistake
from qref.conformance.mistakes.decoding import decoding_kernels, kernels_around
from qref.formats import QTensor, ScaledCodes
from qref.formats.bits import unpack, widen
from qref.formats.ik.k import IQ6_K, iq6_k_indices
from qref.numerics import Array, cast, unify_nans

_UPSTREAM = (
    "https://github.com/ikawrakow/ik_llama.cpp/blob/8337e4cd3861406fc04e0854b1409cd1b027fbc9"
)


def _with_gain(blocks: Array, right: ScaledCodes) -> ScaledCodes:
    is_iq3_kt = "qh" in (blocks.dtype.names or ())
    return replace(right, scales=right.scales * np.float32(1.01 if is_iq3_kt else 1.05))


def _by_cubic(w: QTensor, dtype: object) -> Array:
    blocks = IQ6_K.parse(w.parts["data"])
    index, shifts = widen(iq6_k_indices(blocks)), widen(unpack(blocks["extra"], 1))
    cubic = -127 + index * (6.2568 + index * (-0.11218 + index * 0.0011972))
    with np.errstate(over="ignore", invalid="ignore"):
        scales = IQ6_K.decode(blocks).scales.repeat(16, axis=1)
        values = scales * (cubic + shifts.repeat(16, axis=1))
    return unify_nans(cast(values, dtype)).reshape(w.shape)


MISTAKES = (
    Mistake(
        "ik-kt-gain",
        wrong="Scales are multiplied by 1.05 in IQ2_KT and by 1.01 in IQ3_KT, as in ik_llama.cpp's "
        "CUDA decoders and matmul kernels but not in its row decoders.",
        symptom="Every weight is 5% or 1% too large, and cosine similarity is 1.",
        fix="To match dequantize_row_iq2_kt and dequantize_row_iq3_kt, leave the factor out.",
        source=f"{_UPSTREAM}/ggml/src/ggml-cuda/convert.cu",
        subjects=("ik.iq2_kt", "ik.iq3_kt"),
        kernels=decoding_kernels(_with_gain),
    ),
    Mistake(
        "ik-iq6k-cubic",
        wrong="Levels come from a cubic in the index, as in ik_llama.cpp's row decoder but not in "
        "its encoder, its matmul kernels or its CUDA decoder.",
        symptom="Each weight is off by up to half of its group's scale.",
        fix="Look the level up in iq6nl_values, which is the cubic rounded to integers.",
        source=f"{_UPSTREAM}/ggml/src/iqk/iqk_quantize.cpp",
        subjects=("ik.iq6_k",),
        kernels=kernels_around(_by_cubic),
    ),
)
