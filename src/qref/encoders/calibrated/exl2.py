"""EXL2: GPTQ with act-order, in which the inputs that come first get the most bits."""

from itertools import pairwise

import numpy as np

from qref.encoders.calibrated.feedback import feedback_matrix, on_grid, round_in_turn
from qref.encoders.calibrated.hessian import by_importance
from qref.encoders.calibrated.scales import stored_scales
from qref.formats.exl2 import OUTPUT_PADDING, Exl2, scale_of
from qref.numerics import Array

# ExLlamaV2's search. The power punishes clipping an outlier more than a square would.
_FACTORS = np.linspace(0.7, 1.2, 97)
_ERROR_POWER = 3.5
_LEAST_LARGEST_SCALE = 2.0**-16  # below it, a 256th is zero in float16


def encode_exl2(
    weights: Array, format: Exl2, hessian: Array, damping: float = 0.12
) -> dict[str, Array]:
    """[K, N], [K, K] -> the numbers for `pack`."""
    (inputs, outputs), order = weights.shape, by_importance(hessian)
    weights = np.pad(weights[order], ((0, 0), (0, -outputs % OUTPUT_PADDING)))
    feedback = feedback_matrix(hessian[np.ix_(order, order)], damping)
    codes, nibbles, largest_scales = [], [], []
    for start, stop in pairwise([*format.group_starts(inputs).tolist(), inputs]):
        bits = int(format.place(start).width)
        own_nibbles, largest = group_scales(weights[start:stop], bits)
        grid = on_grid(scale_of(own_nibbles, largest), 2 ** (bits - 1), bits)
        codes.append(round_in_turn(weights, feedback, range(start, stop), grid))
        nibbles.append(own_nibbles)
        largest_scales.append(largest)
    return {
        "codes": np.vstack(codes).T,
        "scales": np.stack(nibbles, axis=1),
        "largest_scales": np.stack(largest_scales),
        "groups": format.group_table(inputs),
        "positions": np.argsort(order),
    }


def group_scales(group: Array, bits: int) -> tuple[Array, Array]:
    """[size, N] -> each output's nibble [N], and the float16 scale that nibble 15 stands for."""
    wanted = np.abs(group).max(axis=0) / ((2**bits - 1) / 2)
    largest = max(wanted.max(), _LEAST_LARGEST_SCALE)
    roots = np.clip(np.rint(16 * np.sqrt(wanted / largest)), 1, 16)

    def loss(factor: float) -> float:
        _, values = on_grid((roots / 16) ** 2 * largest * factor, 2 ** (bits - 1), bits)(group)
        return float((np.abs(values - group) ** _ERROR_POWER).sum())

    largest = max(largest * min(_FACTORS, key=loss), _LEAST_LARGEST_SCALE)
    return roots.astype(np.int64) - 1, stored_scales(largest)
