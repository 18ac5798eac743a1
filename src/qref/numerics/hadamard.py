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
    columns = values.T.copy()  # NumPy is slow along a short last axis
    for stride in strides:
        columns = _stage(columns, stride)
    return columns.T.copy()


@np.errstate(over="ignore", invalid="ignore")
def float16_butterflies(values: Array, strides: Iterable[int]) -> Array:
    """`butterflies` of float16 values, sooner: NumPy adds that type in software."""
    columns = cast(values, FLOAT32).T.copy()
    for stride in strides:
        columns = _stage(columns, stride)
        # Where float16 is subnormal a sum is exact, so only its last 13 bits ever have to go.
        bits = bits_of(columns)
        bits += 0xFFF + ((bits >> 13) & 1)  # just under half a step, or all of it on an odd one
        bits &= 0xFFFF_E000
        columns *= np.float32(2**112)  # from 2^16 on this overflows, as float16 does
        columns *= np.float32(2**-112)
    return cast(columns.T.copy(), FLOAT16)


def _stage(columns: Array, stride: int) -> Array:
    """[n, ...]: the sums and differences of the pairs that are `stride` apart."""
    width, *rows = columns.shape
    pairs = columns.reshape(width // (2 * stride), 2, stride, *rows)
    low, high = pairs[:, 0], pairs[:, 1]
    return np.stack([low + high, low - high], axis=1).reshape(columns.shape)
