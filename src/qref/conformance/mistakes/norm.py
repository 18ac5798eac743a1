"""Mistakes that real runtimes have made in norms, and in the residual add before one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from qref.config import Norm
from qref.conformance.case import Kernel, Misreading, Mistake
from qref.conformance.inputs.conventions import ADD_NORMS, NORMS
from qref.numerics import FLOAT16, FLOAT32, Array, cast, pairwise_sum
from qref.ops import norm as reference
from qref.ops.rows import finished, rounded


def _misreading(change: Callable[[Norm], Norm]) -> dict[str, Kernel]:
    operations = (reference.norm, reference.add_norm)
    return {each.__name__: Misreading(each, "norm", change) for each in operations}


def _subjects(chosen: Callable[[Norm, bool], object]) -> tuple[str, ...]:
    """Those for which `chosen(norm, whether there is a weight)` holds."""
    uses = (NORMS | ADD_NORMS).items()
    return tuple(subject for subject, use in uses if chosen(use.norm, use.weight_axes > 0))


def _dividing_by(root: Callable[[Array, float], Array]) -> dict[str, Kernel]:
    """An RMS or layer norm whose root is `root(squares, eps)`: [..., width] -> [...]."""

    def kernel(
        x: Array, weight: Array | None, norm: Norm, *, bias: Any = None, dtype: object = None
    ) -> Array:
        result_dtype, wide = x.dtype if dtype is None else dtype, cast(x, FLOAT32)
        if norm.kind == "layer":
            wide = wide - pairwise_sum(wide)[..., None] / x.shape[-1]
        normalized = wide * (1 / root(wide * wide, norm.eps))[..., None]
        if "normalized" in norm.rounds:
            normalized = cast(cast(normalized, result_dtype), FLOAT32)
        if weight is not None:
            normalized = normalized * (cast(weight, FLOAT32) + norm.weight_offset)
        out = normalized if bias is None else normalized + cast(bias, FLOAT32)
        return cast(finished(out, FLOAT32), result_dtype)

    return {"norm": kernel}


def _squares_in_float16(squares: Array, eps: float) -> Array:
    total = rounded(pairwise_sum(rounded(squares, FLOAT16)), FLOAT16)
    return np.asarray(np.sqrt(total / squares.shape[-1] + eps))


def _eps_outside(squares: Array, eps: float) -> Array:
    return np.asarray(np.sqrt(pairwise_sum(squares) / squares.shape[-1]) + eps)


def _sample_variance(squares: Array, eps: float) -> Array:
    return np.asarray(np.sqrt(pairwise_sum(squares) / max(squares.shape[-1] - 1, 1) + eps))


def _on_two_ranks(x: Array, weight: Array | None, norm: Norm, **options: Any) -> Array:
    half, odd = divmod(x.shape[-1], 2)
    shards = replace(norm, group_size=half) if half and not odd else norm
    return reference.norm(x, weight, shards, **options)


def _sum_in_float16(
    x: Array, residual: Array, weight: Array | None, norm: Norm, **options: Any
) -> tuple[Array, Array]:
    narrow = cast(residual, FLOAT16) if x.dtype == FLOAT16 else residual
    normed, total = reference.add_norm(x, narrow, weight, norm, **options)
    return normed, cast(total, residual.dtype)


_PLAIN_RMS = ("rms", "llama", "gemma", "weightless")
_PLAIN_LAYER = ("layer", "layer-unbiased", "layer-weightless")

MISTAKES = (
    Mistake(
        "norm-offset-missing",
        wrong="A weight stored for the 1+w convention is used as the gain itself.",
        symptom="Outputs are far too small, because such weights lie near 0.",
        fix="Multiply by 1 + w.",
        source="https://github.com/FlashML-org/FreeToken/pull/131",
        subjects=_subjects(lambda norm, weighted: norm.weight_offset),
        kernels=_misreading(lambda norm: replace(norm, weight_offset=0)),
    ),
    Mistake(
        "norm-offset-twice",
        wrong="1 is added to a weight that is the gain already, as every norm weight in a GGUF is.",
        symptom="Outputs are about twice too large, because such weights lie near 1.",
        fix="Use the weight as it is stored: the converter has added the 1.",
        source="https://github.com/FlashML-org/FreeToken/pull/131",
        subjects=_subjects(lambda norm, weighted: weighted and not norm.weight_offset),
        kernels=_misreading(lambda norm: replace(norm, weight_offset=1)),
    ),
    Mistake(
        "norm-rounds-before-weight",
        wrong="The normalized value is rounded to 16 bits before the gain, as only Llama's is.",
        symptom="About a quarter of the outputs are one place off.",
        fix="Multiply by the gain in float32, and round once.",
        source="https://github.com/huggingface/text-generation-inference/pull/1658",
        subjects=("rms", "gemma", "grouped", "float32-residual"),
        kernels=_misreading(lambda norm: replace(norm, rounds=("normalized",))),
        is_rounding=True,
    ),
    Mistake(
        "norm-eps-hardcoded",
        wrong="Eps is always 1e-6.",
        symptom="Small inputs come out too large. Inputs near 1 barely differ.",
        fix="Use the model's eps.",
        source="https://github.com/apache/tvm/pull/15856",
        subjects=_subjects(lambda norm, weighted: norm.eps != 1e-6),
        kernels=_misreading(lambda norm: replace(norm, eps=1e-6)),
    ),
    Mistake(
        "norm-squares-in-f16",
        wrong="The squares and their sum are float16.",
        symptom="A row comes out as zeros once its squares add up to 65,520.",
        fix="Square and sum in float32.",
        source="https://github.com/xlite-dev/LeetCUDA/pull/335",
        subjects=_PLAIN_RMS,
        kernels=_dividing_by(_squares_in_float16),
    ),
    Mistake(
        "norm-eps-outside-root",
        wrong="Eps is added to the root, not under it.",
        symptom="Small inputs come out too large. Inputs near 1 barely differ.",
        fix="Divide by √(mean square + eps).",
        source="https://github.com/EleutherAI/gpt-neox/pull/1342",
        subjects=(*_PLAIN_RMS, *_PLAIN_LAYER),
        kernels=_dividing_by(_eps_outside),
    ),
    Mistake(
        "norm-sample-variance",
        wrong="The variance is divided by width - 1, as torch.var does by default.",
        symptom="Outputs are too small, by about one part in twice the width.",
        fix="Divide the sum of squares by the width.",
        source="https://github.com/LBANN/lbann/pull/2024",
        subjects=_PLAIN_LAYER,
        kernels=_dividing_by(_sample_variance),
    ),
    Mistake(
        "qk-norm-per-shard",
        wrong="A norm over all heads takes its mean square from one rank's half of them.",
        symptom="Each half of a row is off by a factor of its own.",
        fix="Add up the squares over all ranks, and divide by the full width.",
        source="https://github.com/turboderp-org/exllamav3/pull/141",
        subjects=_PLAIN_RMS,
        kernels={"norm": _on_two_ranks},
    ),
    Mistake(
        "fused-add-norm-f16",
        wrong="The fused add forms x + residual in float16, although the residual is float32.",
        symptom="Zeros and NaN from finite inputs, once a sum reaches 65,520.",
        fix="Add in float32, and hand on a float32 residual.",
        source="https://github.com/vllm-project/vllm/pull/17364",
        subjects=("float32-residual",),
        kernels={"add_norm": _sum_in_float16},
    ),
)
