"""Mistakes that real quantizers have made."""

import numpy as np

from qref.conformance.case import Mistake
from qref.conformance.cases.quantize import packed
from qref.encoders.ggml.arithmetic import ratio
from qref.encoders.ggml.packing import pack
from qref.formats import find_row_format
from qref.numerics import FLOAT32, Array, cast


def _taken_apart(x: Array, format: str, importance: Array | None) -> tuple[Array, Array, Array]:
    """The right bytes, a view of them as records [blocks], and float32 x [blocks, block_size]."""
    data, layout = packed(x, format, importance), find_row_format(format)
    return data, layout.parse(data), cast(x, FLOAT32).reshape(-1, layout.block_size)


def _ties_to_even(x: Array, format: str, importance: Array | None = None) -> Array:
    data, blocks, values = _taken_apart(x, format, importance)
    blocks["qs"] = np.rint(ratio(values, np.abs(values).max(axis=1, keepdims=True) / 127))
    return data


def _adding_a_half(x: Array, format: str, importance: Array | None = None) -> Array:
    values = cast(x, FLOAT32).reshape(-1, find_row_format(format).block_size)
    largest = np.abs(values).max(axis=1, keepdims=True)
    rounded_up = np.abs(values * ratio(1, largest)) + np.float32(0.5) >= 1
    return packed(
        np.where(rounded_up, np.copysign(largest, values), values).reshape(x.shape), format
    )


def _symmetric_range(x: Array, format: str, importance: Array | None = None) -> Array:
    data, blocks, values = _taken_apart(x, format, importance)
    if len(blocks):
        d = np.abs(values).max(axis=1, keepdims=True) / 7
        scaled = (values * ratio(1, d)).astype(np.float64)
        codes = np.trunc(scaled + np.copysign(0.5, scaled)) + 8
        blocks["d"], blocks["qs"] = d, pack(codes, 4, run=16)
    return data


def _nan_for_zeros(x: Array, format: str, importance: Array | None = None) -> Array:
    data, blocks, values = _taken_apart(x, format, importance)
    blocks["d"][~values.any(axis=1)] = np.nan
    return data


def _nan_for_no_importance(x: Array, format: str, importance: Array | None = None) -> Array:
    data, blocks, values = _taken_apart(x, format, importance)
    if importance is not None:
        weights = np.broadcast_to(importance[..., None, :], np.atleast_2d(x).shape)
        unweighted = ~weights.reshape(values.shape).any(axis=1)
        # 0 / 0 is a negative NaN on x86, and a NaN lands on the last level.
        blocks["d"].view(np.uint16)[unweighted], blocks["qs"][unweighted] = 0xFE00, 0xFF
    return data


MISTAKES = (
    Mistake(
        "q8-ties-to-even",
        wrong="Each value is divided by the scale, and ties round to even.",
        symptom="The file is as good, but its checksum is not that of llama-quantize's.",
        fix="Multiply by the float32 reciprocal of the scale, and round halves away from zero.",
        source="https://github.com/ggml-org/llama.cpp/pull/7234",
        subjects=("q8_0",),
        kernels={"quantize": _ties_to_even},
    ),
    Mistake(
        "round-by-adding-half",
        wrong="roundf is written as floor(abs(v) + 0.5), and 0.49999997 + 0.5 is 1 in float32.",
        symptom="A value just under half of the largest becomes the largest, instead of 0.",
        fix="Compare the fraction with 0.5, or add the half in float64.",
        source="https://github.com/ModelCloud/GPTQModel/pull/3058",
        subjects=("q2_0", "tq1_0", "tq2_0"),
        kernels={"quantize": _adding_a_half},
    ),
    Mistake(
        "q4-symmetric-range",
        wrong="The scale is the largest magnitude over 7, so the code -8 is never used.",
        symptom="About a quarter more squared error.",
        fix="Keep the sign of the extreme value, and divide it by -8.",
        source="https://github.com/ggml-org/llama.cpp/pull/729",
        subjects=("q4_0",),
        kernels={"quantize": _symmetric_range},
    ),
    Mistake(
        "zero-block-nan-scale",
        wrong="The fitted scale of a block of zeros is 0 / 0.",
        symptom="NaN logits for any batch that touches an unused row of the embedding table.",
        fix="Give a group whose weighted sum of squared codes is 0 the scale 0.",
        source="https://github.com/intel/auto-round/pull/1909",
        subjects=("q6_k",),
        kernels={"quantize": _nan_for_zeros},
    ),
    Mistake(
        "zero-importance-nan-scale",
        wrong="The fitted scale of a block whose importance is 0 throughout is 0 / 0.",
        symptom="NaN in experts that the calibration text never reached.",
        fix="Give a block whose weighted sum of squared codes is 0 the scale 0.",
        source="https://github.com/ggml-org/llama.cpp/pull/20460",
        subjects=("iq4_nl",),
        kernels={"quantize": _nan_for_no_importance},
    ),
)
