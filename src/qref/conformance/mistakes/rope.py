"""Mistakes that real runtimes have made in rotary position embedding."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from qref.arguments.rope import plan_rope
from qref.config import Rope
from qref.conformance.alternatives.rope import rescheduled
from qref.conformance.case import Kernel, Misreading, Mistake
from qref.conformance.inputs.conventions import ROPES
from qref.numerics import BFLOAT16, FLOAT32, Array, cast, sincos
from qref.ops.rope import rope as reference
from qref.ops.rows import finished, rounded


def _misreading(change: Callable[[Rope], Rope]) -> dict[str, Kernel]:
    return {"rope": Misreading(reference, "rope", change)}


def _subjects(chosen: Callable[[Rope], object]) -> tuple[str, ...]:
    return tuple(subject for subject, rope in ROPES.items() if chosen(rope))


def _other_pairing(rope: Rope) -> Rope:
    return replace(rope, pairing="adjacent" if rope.pairing == "half" else "half")


def _other_layers_scaling(rope: Rope) -> Rope:
    sliding = rope.schedule == "default"
    return rescheduled(rope, "linear", factor=8) if sliding else rescheduled(rope)


def _angles_in_bfloat16(x: Array, positions: Array, rope: Rope, **options: Any) -> Array:
    plan = plan_rope(x, positions, rope, **options)
    table, pairs = plan.table, plan.width // 2
    places = rounded(np.atleast_2d(positions).T[:, None, table.axes], BFLOAT16)
    sin, cos = sincos(rounded(places * rounded(table.frequencies, BFLOAT16), BFLOAT16))

    halves = plan.start + np.arange(plan.width).reshape(2, pairs)
    neighbours = plan.start + np.arange(plan.width).reshape(pairs, 2).T
    members = cast(x, FLOAT32)[..., halves if rope.pairing == "half" else neighbours]
    partners = members[..., ::-1, :] * np.array([[-1], [1]], np.float32)
    turned = members * (cos * table.cos_scale) + partners * (sin * table.sin_scale)
    out = x.copy()
    out[..., neighbours if rope.pairing == "adjacent" else halves] = finished(turned, x.dtype)
    return out


def _stale_keys(x: Array, positions: Array, rope: Rope, *, sequence_length: int) -> Array:
    """Each token as it was turned when the sequence ended with it."""
    cached = (positions < rope.context)[:, None, None]
    then = reference(x, positions, rope, sequence_length=rope.context)
    return np.where(cached, then, reference(x, positions, rope, sequence_length=sequence_length))


MISTAKES = (
    Mistake(
        "rope-pairing-swapped",
        wrong="Neighbours (2i, 2i + 1) turn together in place of (i, i + d/2), or the reverse.",
        symptom="Position 0 and every head's length are right, and the model writes nonsense.",
        fix="Pair as the weights do: halves in Llama's safetensors, and neighbours in its GGUF.",
        source="https://github.com/kekzl/imp/pull/503",
        subjects=_subjects(lambda rope: rope.pairing != "adjacent_to_half"),
        kernels=_misreading(_other_pairing),
    ),
    Mistake(
        "partial-rotary-ignored",
        wrong="The whole head turns, although only part of it is rotary.",
        symptom="Channels that should be copied change, and the others have the wrong partners.",
        fix="Turn only the rotary channels, with frequencies for their width, and copy the rest.",
        source="https://github.com/vllm-project/vllm/pull/43676",
        subjects=("partial-leading", "partial-trailing"),
        kernels=_misreading(lambda rope: replace(rope, width=None)),
    ),
    Mistake(
        "linear-factor-not-read",
        wrong="The linear factor is not picked up, so positions are unscaled.",
        symptom="Every angle is too large by the factor.",
        fix="Divide the positions, or the frequencies, by the factor.",
        source="https://github.com/turboderp-org/exllamav2/issues/565",
        subjects=("linear",),
        kernels=_misreading(rescheduled),
    ),
    Mistake(
        "llama3-scaling-ignored",
        wrong="Llama 3.1 runs with the plain frequencies.",
        symptom="The fast pairs are right and the slow ones are not. Short prompts barely show it.",
        fix="Keep the pairs that make over high_freq_factor turns in the original context, slow "
        "those under low_freq_factor by the factor, and blend the ones between.",
        source="https://github.com/turboderp-org/exllamav2/issues/565",
        subjects=("llama3", "llama3-step"),
        kernels=_misreading(rescheduled),
    ),
    Mistake(
        "yarn-mscale-pair-ignored",
        wrong="Cos and sin are always multiplied by 0.1 · ln(factor) + 1.",
        symptom="Every output is off by one factor, even at position 0.",
        fix="With g(m) = 0.1 · m · ln(factor) + 1, multiply by g(mscale) / g(mscale_all_dim) "
        "when neither is 0.",
        source="https://github.com/sgl-project/sglang/pull/22711",
        subjects=("yarn-mscale",),
        kernels=_misreading(lambda rope: replace(rope, mscale=0, mscale_all_dim=0)),
    ),
    Mistake(
        "rope-scale-wrong-layers",
        wrong="One scaling serves all Gemma 3 layers: sliding ones get it, or global ones lose it.",
        symptom="One kind of layer has every angle off by a factor of 8.",
        fix="Scale the global layers as configured. Sliding layers have base 10000 and no scaling.",
        source="https://github.com/ollama/ollama/pull/13452",
        subjects=("gemma3-global", "gemma3-sliding"),
        kernels=_misreading(_other_layers_scaling),
    ),
    Mistake(
        "longrope-stale-keys",
        wrong="Past the original context, earlier tokens keep the short factors.",
        symptom="Output falls apart at the first token past the original context.",
        fix="Turn every token of a sequence by one table: rebuild the cache at the switch.",
        source="https://github.com/huggingface/transformers/pull/33129",
        subjects=_subjects(lambda rope: rope.schedule == "longrope"),
        kernels={"rope": _stale_keys},
    ),
    Mistake(
        "rope-angles-in-bf16",
        wrong="Positions, frequencies and angles are bfloat16.",
        symptom="The error grows with the position. From 257 on, positions are not told apart.",
        fix="Work out the angles in float32, and round only the finished cos and sin.",
        source="https://github.com/huggingface/candle/pull/3520",
        subjects=tuple(ROPES),
        kernels={"rope": _angles_in_bfloat16},
    ),
)
