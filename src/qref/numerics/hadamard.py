"""The Hadamard transform as butterflies, whose order decides the bits."""

from collections.abc import Iterable

import numpy as np

from qref.numerics.casts import cast
from qref.numerics.dtypes import FLOAT16, FLOAT32, Array, bits_of


@np.errstate(over="ignore", invalid="ignore")
def butterflies(values: Array, strides: Iterable[int]) -> Array:
    """[..., n]: for each stride in turn, pairs that far apart become their sum and difference.

    Each is rounded to the dtype of `values`. Strides 1, 2, 4 up to s multiply every run of 2s
    values by Sylvester's Hadamard matrix of ±1.
    """
    is_half = values.dtype == FLOAT16  # NumPy adds these in software, which is slow
    columns = (cast(values, FLOAT32) if is_half else values).T.copy()  # for a long last axis
    width, *rows = shape = columns.shape
    for stride in strides:
        pairs = columns.reshape(width // (2 * stride), 2, stride, *rows)
        low, high = pairs[:, 0], pairs[:, 1]
        columns = np.stack([low + high, low - high], axis=1).reshape(shape)
        if is_half:
            _round_sums_to_float16(columns)
    return cast(columns.T.copy(), values.dtype)


def _round_sums_to_float16(sums: Array) -> None:
    """In place: float32 sums of two float16 values become what float16 addition gives.

    Where float16 is subnormal such a sum is exact, so only its last 13 bits ever have to go.
    """
    bits = bits_of(sums)
    bits += 0xFFF + ((bits >> 13) & 1)  # just under half a step, or all of it on an odd one
    bits &= 0xFFFF_E000
    sums *= np.float32(2**112)  # from 2^16 on this overflows, as float16 does
    sums *= np.float32(2**-112)
