"""How NVIDIA's tensor cores add up products, bit for bit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

import ml_dtypes
import numpy as np

from qref.errors import QrefError
from qref.numerics.casts import cast
from qref.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, Array, DType

_FLOAT8S = (np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2))

# So low that a zero term never decides the alignment, whatever its other factor is.
_EXPONENT_OF_ZERO = -1000


@dataclass(frozen=True)
class TensorCore:
    """A unit that adds `step` exact products to a float32 accumulator at a time.

    The products and the accumulator are aligned to the largest of their exponents, or to
    `lowest_exponent` if that is larger. Each is cut toward zero to `fraction_bits`, and their
    exact sum is cut toward zero to a float32 with `result_bits` of fraction.
    """

    name: str = field(compare=False)
    step: int
    fraction_bits: int
    lowest_exponent: int
    operand_dtypes: tuple[DType, ...]
    result_bits: int = 23

    def __post_init__(self) -> None:
        # Within these limits float64 holds every intermediate value of the model exactly.
        if not (
            1 <= self.step <= 256
            and 0 <= self.result_bits <= min(self.fraction_bits, 23)
            and self.fraction_bits <= 40
            and -300 <= self.lowest_exponent <= -126
            and self.operand_dtypes
            and all(dtype in (FLOAT16, BFLOAT16, *_FLOAT8S) for dtype in self.operand_dtypes)
        ):
            raise QrefError(
                f"tensor core {self.name!r} needs a step of 1 to 256, at most 40 fraction bits, "
                "no more result bits than those or 23, a lowest exponent of -300 to -126 "
                "and 8-bit or 16-bit float operands"
            )

    def __str__(self) -> str:
        return self.name

    def chain(self, a: Array, b: Array, accumulator: Array) -> Array:
        """[M, K], [N, K], float32 [M, N] -> float32 [M, N]. Steps begin at multiples of `step`."""
        a_values, a_exponents = _columns(a)
        b_values, b_exponents = _columns(b)
        for start in range(0, a.shape[1], self.step):
            k = slice(start, start + self.step)
            products = a_values[k, :, None] * b_values[k, None, :]  # [step, M, N], exact
            # Products are not normalised: 1.5 * 1.5 is 2.25 with the exponent of 1.
            exponents = a_exponents[k, :, None] + b_exponents[k, None, :]
            accumulator = self._add(products, exponents.max(axis=0), accumulator)
        return accumulator

    def _add(self, products: Array, product_exponent: Array, accumulator: Array) -> Array:
        largest = np.maximum(product_exponent, _exponents(accumulator, FLOAT32))
        unit = _power_of_two(np.maximum(largest, self.lowest_exponent) - self.fraction_bits)
        # Whole numbers of units, far below 2^53, add exactly. Infinities and NaN pass through
        # as in any IEEE sum.
        units = np.trunc(accumulator / unit)
        for term in np.trunc(products * (1 / unit)):
            units += term
        total = units * unit
        last_place = _power_of_two(np.maximum(_exponents(total, FLOAT32), -126) - self.result_bits)
        # Although it rounds toward zero, a total of 2^128 or more becomes infinity.
        return np.asarray(np.trunc(total / last_place) * last_place).astype(np.float32)


def _columns(operand: Array) -> tuple[Array, Array]:
    """[rows, K] -> its float64 values [K, rows] and their exponents [K, rows]."""
    values = np.ascontiguousarray(cast(operand, FLOAT32).T)
    return values.astype(np.float64), _exponents(values, operand.dtype)


def _exponents(values: Array, dtype: DType) -> Array:
    """The exponents that `dtype` stores: a subnormal has that of the least normal number."""
    stored = np.maximum(np.frexp(values)[1] - 1, ml_dtypes.finfo(dtype).minexp)
    return np.where(values == 0, _EXPONENT_OF_ZERO, stored).astype(np.int16)


def _power_of_two(exponents: Array) -> Array:
    """float64 2^exponent, built from its bits."""
    return ((exponents.astype(np.int64) + 1023) << 52).view(np.float64)


TENSOR_CORES: Mapping[str, TensorCore] = MappingProxyType(
    {
        model.name: model
        for model in (
            TensorCore("sm75", 8, 24, -132, (FLOAT16,)),
            TensorCore("sm80", 8, 24, -132, (FLOAT16, BFLOAT16)),
            TensorCore("sm90", 16, 25, -133, (FLOAT16, BFLOAT16)),
            TensorCore("sm100", 16, 25, -133, (FLOAT16, BFLOAT16)),
            TensorCore("sm90-fp8", 32, 13, -133, _FLOAT8S, result_bits=13),
        )
    }
)
