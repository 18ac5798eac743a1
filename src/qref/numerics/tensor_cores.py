"""How NVIDIA's tensor cores add up products, bit for bit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

import ml_dtypes
import numpy as np

from qref.errors import QrefError
from qref.numerics.casts import cast
from qref.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, Array, DType

_E4M3: DType = np.dtype(ml_dtypes.float8_e4m3fn)
_E5M2: DType = np.dtype(ml_dtypes.float8_e5m2)

# The exponent of each type's least normal number.
_LEAST_EXPONENT = {FLOAT32: -126, BFLOAT16: -126, FLOAT16: -14, _E5M2: -14, _E4M3: -6}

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
            and all(dtype in (FLOAT16, BFLOAT16, _E4M3, _E5M2) for dtype in self.operand_dtypes)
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
        for start in range(0, a.shape[1], self.step):
            k = slice(start, start + self.step)
            accumulator = self._add_step(a[:, k], b[:, k], accumulator)
        return accumulator

    def _add_step(self, a: Array, b: Array, accumulator: Array) -> Array:
        """[M, step], [N, step], float32 [M, N] -> float32 [M, N]."""
        a_values, a_exponents = _columns(a)
        b_values, b_exponents = _columns(b)
        # Products are not normalised: 1.5 * 1.5 is 2.25 with the exponent of 1.
        largest = (a_exponents[:, :, None] + b_exponents[:, None, :]).max(axis=0)
        largest = np.maximum(largest, _exponents(accumulator, FLOAT32))
        scale = _power_of_two(self.fraction_bits - np.maximum(largest, self.lowest_exponent))
        # Scaled so, the bits that are kept make whole numbers far below 2^53, which add exactly.
        # Infinities and NaN pass through as in any IEEE sum.
        total = np.trunc(accumulator * scale)
        for a_column, b_column in zip(a_values, b_values, strict=True):
            total += np.trunc(a_column[:, None] * b_column * scale)
        return self._cut_to_float32(total / scale)

    def _cut_to_float32(self, total: Array) -> Array:
        """Round toward zero, except that 2^128 or more becomes infinity."""
        scale = _power_of_two(self.result_bits - np.maximum(_exponents(total, FLOAT32), -126))
        return np.asarray(np.trunc(total * scale) / scale).astype(np.float32)


def _columns(operand: Array) -> tuple[Array, Array]:
    """[rows, K] -> its float64 values [K, rows] and their exponents [K, rows]."""
    values = cast(np.ascontiguousarray(operand.T), FLOAT32)
    return values.astype(np.float64), _exponents(values, operand.dtype)


def _exponents(values: Array, dtype: DType) -> Array:
    """The exponents that `dtype` stores: a subnormal has that of the least normal number."""
    stored = np.maximum(np.frexp(values)[1] - 1, _LEAST_EXPONENT[dtype])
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
            TensorCore("sm90-fp8", 32, 13, -133, (_E4M3, _E5M2), result_bits=13),
        )
    }
)
