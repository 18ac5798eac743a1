"""The idea, the steps and a small example of a `Norm`."""

from dataclasses import replace
from typing import Any

import numpy as np

from qref.config import Norm
from qref.conformance.inputs.conventions import NormUse
from qref.ops.norm import add_norm, norm
from qref.teach.explain.lesson import Lesson, applying

_MEAN_ROOT = "root = sqrt(mean(x²) + {eps:g})"
_NORMS = {
    "rms": ("RMSNorm scales a row until the mean of its squares is 1.", _MEAN_ROOT),
    "layer": ("LayerNorm shifts and scales a row to a mean of 0 and a variance of 1.", _MEAN_ROOT),
    "l2": ("An L2 norm scales a row to a length of 1.", "root = sqrt(sum(x²) + {eps:g})"),
    "l2_floor": ("An L2 norm scales a row to a length of 1.", "root = max(sqrt(sum(x²)), {eps:g})"),
}
_VARIANTS = (
    "Models differ in where eps, the weight and the roundings go, and in 16 bits each choice shows."
)
_RESIDUALS = {
    "rounded": "Add the residual to x, and round the sum to the residual's type. Keep that sum.",
    "clamped": "Add the residual to x, clamp a float16 sum to its finite range, round and keep it.",
    "unrounded": "Add the residual to x. Keep the rounded sum, but go on with the unrounded one.",
}


def norm_lesson(use: NormUse, adds: bool = False) -> Lesson:
    """With `adds`, of `add_norm`."""
    idea = f"{_NORMS[use.norm.kind][0]} {_VARIANTS}"
    setting = f"A float16 {'group' if use.norm.group_size else 'row'} of four channels."
    return Lesson(repr(use.norm), [idea], _steps(use, adds), setting, _example(use, adds))


def _steps(use: NormUse, adds: bool) -> list[str]:
    n, (_, root) = use.norm, _NORMS[use.norm.kind]
    gain = f"{n.weight_offset:g} + weight" if n.weight_offset else "the weight"
    weigh = f"Multiply by {gain}{', which each head has of its own' * (use.weight_axes == 2)}"

    def rounded(step: str, what: str = "") -> str:
        return f" Round {what or 'that'} to the tensor's type." * (step in n.rounds)

    weigh += "." + rounded("gain", f"{gain} itself, beforehand,")
    gate = f"Multiply by {n.gate}(gate)."
    return applying(
        (adds, _RESIDUALS[n.residual]),
        (True, "Widen to float32."),
        (n.group_size, f"Take each run of {n.group_size} channels by itself."),
        (use.weight_axes and n.weight_first, f"{weigh} Round the product to the tensor's type."),
        (n.gate and n.gate_first, gate),
        (n.kind == "layer", "Subtract the mean."),
        (True, f"Find {root.format(eps=n.eps)}, adding neighbours in pairs."
               + rounded("statistics", "each step under the root")),
        (True, ("Divide by root." if n.divide else "Multiply by 1 / root.")
               + rounded("scale", "root" if n.divide else "1 / root")
               + rounded("normalized", "the result")),
        (use.weight_axes and not n.weight_first, weigh + rounded("weighted", "the product")),
        (use.bias, "Add the bias."),
        (n.gate and not n.gate_first, gate),
        (True, "Round to the tensor's type."),
    )  # fmt: skip


def _example(use: NormUse, adds: bool) -> dict[str, Any]:
    n = use.norm
    offered = {
        "x": (True, [1, -2, 3, 0.5]),
        "residual": (adds, [0.25, 0.5, -1, 2]),
        "weight": (use.weight_axes, [1, 0.5, 0.1, 2]),
        "bias": (use.bias, [0, 0.25, 0, -1]),
        "gate": (n.gate, [2, 1, 0, -1]),
    }
    given: dict[str, Any] = {k: np.array(v, np.float16) for k, (has, v) in offered.items() if has}
    whole, bare = replace(n, group_size=None), Norm(kind=n.kind, eps=n.eps, divide=n.divide)
    table = dict(given)
    if adds:
        result, table["sum"] = add_norm(**given, norm=whole)
    else:
        result = norm(**given, norm=whole)
    if not (n.weight_first or n.gate_first):
        table["normalized"] = norm(table.get("sum", given["x"]), None, bare, dtype=np.float32)
    return table | {"result": result}
