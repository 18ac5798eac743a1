"""Mistakes that real runtimes have made in choosing and weighting experts."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from qref.config import Router
from qref.conformance.alternatives.routing import unnormalized
from qref.conformance.case import Kernel, Misreading, Mistake
from qref.conformance.inputs.conventions import ROUTERS
from qref.numerics import BFLOAT16, FLOAT32, Array, cast, pairwise_sum
from qref.ops.routing import route
from qref.ops.rows import finished, rounded


def _misreading(change: Callable[[Router], Router]) -> dict[str, Kernel]:
    return {"route": Misreading(route, "router", change)}


def _subjects(chosen: Callable[[Router, bool], object]) -> tuple[str, ...]:
    """Those for which `chosen(router, whether there is a bias)` holds."""
    return tuple(subject for subject, use in ROUTERS.items() if chosen(use.router, use.bias))


def _through_bfloat16(table: Array) -> Array:
    """An entry that rounds past the last expert stays, since nothing says what that would read."""
    entries = rounded(table.astype(FLOAT32), BFLOAT16).astype(table.dtype)
    return np.where(entries > table.max(), table, entries)


def _weights_from_keys(
    logits: Array, router: Router, bias: Array, **options: Any
) -> tuple[Array, Array]:
    ids, scores = route(logits, replace(unnormalized(router), scale=1), bias)
    keys = scores + cast(bias, FLOAT32)[ids]
    keys = keys / (pairwise_sum(keys)[..., None] + np.float32(router.eps))
    return ids, finished(keys * np.float32(router.scale), options.get("dtype", FLOAT32))


MISTAKES = (
    Mistake(
        "routing-table-through-float",
        wrong="The table of each token's experts is read as bfloat16, like a weight.",
        symptom="Odd experts above 256 are never chosen: 257 becomes 256.",
        fix="Read the table as integers.",
        source="https://github.com/FlashML-org/FreeToken/pull/131",
        subjects=_subjects(lambda router, biased: router.hashed),
        kernels={"route": Misreading(route, "table", _through_bfloat16)},
    ),
    Mistake(
        "selection-bias-in-weights",
        wrong="The weights are taken from score + bias.",
        symptom="The right experts, with weights that are a little off. No bias, no error.",
        fix="Let the bias choose, and then read the weights from the plain scores.",
        source="https://github.com/vllm-project/vllm/pull/12002",
        subjects=_subjects(lambda router, biased: biased and not router.choose_first),
        kernels={"route": _weights_from_keys},
    ),
    Mistake(
        "dropped-groups-masked-with-zero",
        wrong="The experts of dropped groups compete with a key of 0.",
        symptom="Experts come from dropped groups, but only once biased scores are negative.",
        fix="Mask them with -inf.",
        source="https://github.com/vllm-project/vllm/pull/13474",
        subjects=("deepseek-v3",),
        kernels=_misreading(lambda router: replace(router, zero_dropped=True)),
    ),
    Mistake(
        "group-ranked-by-max",
        wrong="Groups are ranked by their best key, as in DeepSeek-V2.",
        symptom="Many tokens get a few other experts, and the weights still add up.",
        fix="Rank each group by the sum of its two best keys.",
        source="https://github.com/vllm-project/vllm/pull/13474",
        subjects=("deepseek-v3", "zero-masked"),
        kernels=_misreading(lambda router: replace(router, group_rank="max")),
    ),
    Mistake(
        "topk-renorm-default",
        wrong="The weights are not divided by their sum, as if norm_topk_prob were false.",
        symptom="The right experts, with each token's weights off by a factor. A norm hides it.",
        fix="Take a missing norm_topk_prob from the model's family, as Router.from_config does.",
        source="https://github.com/sawfwair/mere-run/pull/136",
        subjects=_subjects(lambda router, biased: router.normalize),
        kernels=_misreading(unnormalized),
    ),
    Mistake(
        "routed-scale-twice",
        wrong="The routed scaling factor is applied twice.",
        symptom="The routed experts drown the shared one: 6.25 times for a factor of 2.5.",
        fix="Apply it once, in the weights or after the layer.",
        source="https://github.com/vllm-project/vllm/pull/24119",
        subjects=_subjects(lambda router, biased: router.scale != 1),
        kernels=_misreading(lambda router: replace(router, scale=router.scale**2)),
    ),
)
