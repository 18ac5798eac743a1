"""What the float32 sums of a dot product may lose, in any order."""

import numpy as np

from qref.arguments.matmul import MatmulPlan
from qref.conformance.bounds.estimate import ROUNDOFF
from qref.numerics import Array, TensorCore
from qref.numerics.dtypes import float_info

LEAST_SUBNORMAL = 2.0**-149  # of float32

# Beside K additions, a term may meet these roundings: its product, three scales, its
# offset, the bias, the weight's own float32 value, and one that covers the float64 evaluation.
_OTHER_ROUNDINGS = 8


def summing_error(x_size: Array, w_size: Array, bias: Array | float, plan: MatmulPlan) -> Array:
    """The operands' largest magnitudes, [M, K] and [N, K] -> float64 [M, N]."""
    roundoff = ROUNDOFF
    if isinstance(model := plan.arithmetic, TensorCore):
        # At worst a product has a step to itself, which cuts it, the accumulator and their sum.
        roundoff = 2 * 2.0**-model.fraction_bits + 2.0**-model.result_bits
        # A subnormal operand is aligned as if it were the least normal number.
        tiny = float(float_info(plan.compute_dtype).tiny)
        x_size, w_size = (np.maximum(size, tiny * (size > 0)) for size in (x_size, w_size))
    roundings = x_size.shape[1] + _OTHER_ROUNDINGS
    growth = np.expm1(roundings * np.log1p(roundoff))
    # In int8, what a product of scales loses by underflow is then multiplied by two codes.
    underflow = 2 * roundings * LEAST_SUBNORMAL * (2**14 if plan.arithmetic == "int8" else 1)
    return np.asarray(growth * (x_size @ w_size.T + np.abs(bias)) + (1 + growth) * underflow)
